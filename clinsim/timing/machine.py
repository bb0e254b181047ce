"""Which machine a timing belongs to, and keeping a process on part of it."""

import os
import platform
from importlib import metadata
from pathlib import Path

from clinsim.data.pairs import fingerprint
from clinsim.records import Record

# Libraries size their pools from these when they load, so they go into a timing process's environment.
ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
}


class Machine(Record):
    cpu: str
    cores: int
    vnni: bool | None
    system: str
    versions: dict[str, str]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def pin(cores: int = 1) -> None:
    """Takes the last cores, since the first serves most interrupts. Only Linux lets a process choose."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-cores:])


def host_key() -> str:
    """Two machines can describe themselves alike."""
    return fingerprint(os.uname().nodename)


def describe_machine() -> Machine:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    fields = {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    installed = {name: found.version for name in _LIBRARIES for found in metadata.distributions(name=name)}
    return Machine(
        cpu=fields.get("model name") or platform.processor() or platform.machine(),
        cores=usable_cores(),
        vnni="vnni" in fields["flags"] if "flags" in fields else None,
        system=f"{platform.system()} {platform.machine()}",
        versions={"python": platform.python_version(), **installed},
    )


_LIBRARIES = ("onnxruntime", "tokenizers", "torch", "transformers")
