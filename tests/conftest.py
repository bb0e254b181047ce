"""Tests share a few tiny studies, run for real on look-alike checkpoints with no network."""

import gc
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from filelock import FileLock

# Tiny models gain nothing from threads, and the tests run in parallel.
os.environ.setdefault("OMP_NUM_THREADS", "1")
gc.set_threshold(50_000)  # as `distill run` does
os.environ["HF_HUB_OFFLINE"] = os.environ["ORT_DISABLE_TELEMETRY"] = "1"

GUARDED_PATH = os.pathsep.join(filter(None, [str(Path(__file__).parent / "network_guard"), os.getenv("PYTHONPATH")]))

_FAST = {"epochs": 2, "min_steps": 0, "learning_rate": 1e-3}
_CONTROL = _FAST | {"patience": None}
_TEACHING = {"imitation": {"epochs": 2}, "scores": _FAST}
TINY_SETTINGS = {
    "cross-encoder": {"schedule": _FAST},
    "towers": {"schedule": _FAST},
    "bilstm": {"hidden": 16, "control": _CONTROL, "teaching": _TEACHING},
    "tinybert": {"layers": 2, "control": _CONTROL, "teaching": _TEACHING},
    "tower": {"layers": 2, "heads": 1, "feed_forward": 48, "control": _CONTROL, "teaching": _TEACHING},
    "static": {"token_width": 24, "control": _CONTROL, "teaching": _TEACHING},
    "assistant": {"teaching": {"scores": _FAST}},
    "transfer": {"edits_per_sentence": 1, "pairs_per_gold": 1},
    "mining": {"max_pairs": 60, "shard": 30},
    "agreement": {"queries": 12, "candidates": 4, "training_pairs": 80},
    "probes": {"most": 4},
    "clinical": {"written_triples": 200, "rule_made_triples": 50},
    "substitution": {"copies": 0.5},
    "timing": {"rounds": 1, "round_seconds": 0.01, "fewest_pairs": 8},
}


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """`once(name, build)` fills a folder once for all of pytest's workers."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base

    def folder_for(name, build):
        folder = shared / name
        with FileLock(shared / f"{name}.lock"):
            if not (shared / f"{name}.done").exists():
                folder.mkdir()
                build(folder)
                (shared / f"{name}.done").touch()
        return folder

    return folder_for


@pytest.fixture(autouse=True)
def own_store(tmp_path, monkeypatch):
    monkeypatch.setenv("CLINSIM_STORE", str(tmp_path / "store"))
    return tmp_path / "store"


@pytest.fixture(scope="session")
def distill():
    """Runs a command line as a user's shell would. Keywords other than `cwd` become environment variables."""

    def run(line, cwd=None, **variables):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | {"PATH": path} | {name: str(value) for name, value in variables.items()}
        return subprocess.run(["bash", "-c", line], cwd=cwd, env=environment, capture_output=True, text=True)

    return run


@pytest.fixture(scope="session")
def models(once):
    from tests.lookalikes import write_models

    return once("models", write_models)


@pytest.fixture(scope="session")
def checkpoints(models):
    from baselines.checkpoints.catalog import CHECKPOINTS
    from baselines.checkpoints.hub import fetched_folder

    return {name: fetched_folder(models, named.hub_id) for name, named in CHECKPOINTS.items()}


@pytest.fixture(scope="session")
def tiny(once, models):
    """The values of a config whose study takes seconds."""
    from clinsim.data import sample_pairs

    def write_pairs(folder):
        pairs = sample_pairs().take(range(0, 900, 6))
        rows = [
            f"{first}\t{second}\t{score}\n" for (first, second), score in zip(pairs.texts, pairs.scores, strict=True)
        ]
        (folder / "notes.tsv").write_text("sentence1\tsentence2\tscore\n" + "".join(rows))

    return {
        "data": str(once("data", write_pairs) / "notes.tsv"),
        "effort": "quick",
        "models": str(models),
        "offline": True,
        "budget_ms": 25,
        "candidates": 2,
        "clinical": False,
        "settings": TINY_SETTINGS,
    }


class Study:
    """A finished `distill run`, with its config, store and run folder under one root."""

    def __init__(self, root):
        self.config, self.store, self.out = root / "study.yaml", root / "store", root / "run"
        self.results = json.loads((self.out / "results.json").read_text())
        self.points = {point["id"]: point for point in self.results["points"]}
        self.stdout, self.stderr = ((root / name).read_text() for name in ("stdout", "stderr"))


def _study(name, values, once, distill):
    def run(root):
        (root / "study.yaml").write_text(yaml.safe_dump(values))
        # With an empty cache, the hub's own offline switch off, and any connection fatal.
        guarded = {"HF_HOME": root / "empty", "HF_HUB_OFFLINE": 0, "PYTHONPATH": GUARDED_PATH}
        # The guard sees only Python's sockets, and a native library can open its own.
        tracer = "strace -f -qq --seccomp-bpf -e trace=connect -e signal=none -o connections" * bool(
            shutil.which("strace")
        )
        line = f"env -u ORT_DISABLE_TELEMETRY {tracer} distill run --config study.yaml --out run >stdout 2>stderr"
        done = distill(line, root, CLINSIM_STORE=root / "store", **guarded)
        assert done.returncode == 0, (root / "stderr").read_text()

    return Study(once(name, run))


@pytest.fixture(scope="session")
def cross_study(once, distill, tiny):
    return _study("cross", tiny | {"teacher": "clinicalbert"}, once, distill)


@pytest.fixture(scope="session")
def small_study(once, distill, tiny):
    """One student, for the tests that run a whole study again."""
    return _study("small", tiny | {"teacher": "clinicalbert", "student": "tinybert", "teacher_pairs": 0}, once, distill)


@pytest.fixture(scope="session")
def towers_study(once, distill, tiny):
    return _study("towers", tiny | {"teacher": "minilm", "student": "all", "model_seeds": {"bilstm": 2}}, once, distill)


@pytest.fixture(scope="session")
def bundles(cross_study, towers_study):
    """A float and an int8 bundle of every family, by point id."""
    found = {}
    for study, prefix in ((towers_study, ""), (cross_study, "cross-")):
        for name, point in study.points.items():
            if point["bundle"] and point["role"] != "control" and not (prefix and point["model"] == "bilstm"):
                found[prefix + name if name in found else name] = study.out / point["bundle"]
    return found
