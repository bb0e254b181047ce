"""Joining a Ray cluster, or starting one that listens on loopback only and reports to no one."""

import logging
import os
import site
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from clinsim.errors import ClinsimError

LOCAL = "local"
# A head made by `ray start` reports even that its statistics are off, unless it has no address to report to.
_QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "off"}
# Ray reads this once, as it is imported. Despite its name, it keeps a cluster on loopback under Linux too.
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_LONGEST_SCRATCH = 30  # bytes; Ray adds about 70
_OBJECT_STORE_BYTES = 500_000_000  # it holds only steps; their results go to our own store


def require_ray() -> None:
    if find_spec("ray") is None:
        raise ClinsimError('--ray needs the ray extra. In the clinsim folder, run: pip install ".[ray]"')


def private_cluster_variables(home: Path) -> dict[str, str]:
    """The environment for the processes of a cluster on this machine alone."""
    # Unless it finds this file, a head node calls cloud metadata addresses, even with usage statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return _QUIET | _LOOPBACK | {"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}


@contextmanager
def connected(address: str) -> Iterator[None]:
    """A cluster that this starts is gone on return, so that timing has the machine alone."""
    with ExitStack() as stack:
        if "ray" in sys.modules and sys.modules["ray"].is_initialized():
            if address == LOCAL:
                raise ClinsimError("This process has already joined a Ray cluster. Use ray='auto' to run on it.")
        elif address == LOCAL:
            _start(_scratch(stack), stack)
        else:
            _join(address, stack)
        yield


def _scratch(stack: ExitStack) -> Path:
    """A private folder under TMPDIR, by a path so short that Ray's sockets in it stay within the system's 103 bytes."""
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="clinsim-"))
    if len(os.fsencode(folder)) <= _LONGEST_SCRATCH:
        return Path(folder)
    link = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="clinsim-", dir="/tmp")), "r")
    link.symlink_to(folder)
    return link


@cache
def _home() -> tempfile.TemporaryDirectory[str]:
    """One for the whole process: Ray saves a token there, and expects it again for a later cluster."""
    return tempfile.TemporaryDirectory(prefix="clinsim-")


def _start(scratch: Path, stack: ExitStack) -> None:
    with _variables(private_cluster_variables(Path(_home().name))):
        import joblib
        import ray

        if ray.util.get_node_ip_address() != "127.0.0.1":
            raise ClinsimError(
                "Ray was imported before this study, and would listen beyond this machine. Import it later, or set "
                "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 first."
            )
        stack.callback(ray.shutdown)
        ray.init(
            LOCAL,
            num_cpus=joblib.cpu_count(),  # it heeds both a container's quota and this process's affinity
            include_dashboard=False,
            object_store_memory=_OBJECT_STORE_BYTES,
            log_to_driver=False,
            logging_level=logging.ERROR,
            _temp_dir=str(scratch),  # private, and removed: steps that spill there hold sentences
        )


def _join(address: str, stack: ExitStack) -> None:
    with _variables(_QUIET):
        import ray

        stack.callback(ray.shutdown)
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, ValueError, RuntimeError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise ClinsimError(
                f"The Ray cluster {address} cannot be joined: {reason}\nRun this on one of its nodes, with the "
                "address that `ray start --head` printed, or use --ray local."
            ) from None


@contextmanager
def _variables(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
