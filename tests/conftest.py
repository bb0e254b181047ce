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

ROOT = Path(__file__).parents[1]
GUARDED_PATH = os.pathsep.join(filter(None, [str(ROOT / "tests/network_guard"), str(ROOT), os.getenv("PYTHONPATH")]))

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
    """`once(name, build)` fills a folder once for all of pytest's workers, and keeps it in $CLINSIM_FIXTURES if set."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base
    shared = Path(os.environ.get("CLINSIM_FIXTURES", shared))
    shared.mkdir(exist_ok=True)

    def folder_for(name, build):
        folder = shared / name
        with FileLock(shared / f"{name}.lock"):
            if not (shared / f"{name}.done").exists():
                shutil.rmtree(folder, ignore_errors=True)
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
def command():
    """Runs one `distill` command in this process, and answers as the `distill` fixture does."""
    from tests.commands import run

    return run


@pytest.fixture
def quickly():
    """Studies in this test get set speeds and blank figures."""
    from tests.shortcuts import blank_figures, set_timer

    with set_timer(), blank_figures():
        yield


@pytest.fixture(scope="session")
def models(once):
    from tests.lookalikes import write_models

    return once("models", write_models)


@pytest.fixture(scope="session")
def checkpoints(models):
    from clinsim_torch.checkpoints.catalog import CHECKPOINTS
    from clinsim_torch.checkpoints.hub import fetched_folder

    return {name: fetched_folder(models, named.hub_id) for name, named in CHECKPOINTS.items()}


def _write_pairs(path, texts, scores):
    rows = [f"{first}\t{second}\t{score}\n" for (first, second), score in zip(texts, scores, strict=True)]
    path.write_text("sentence1\tsentence2\tscore\n" + "".join(rows))


@pytest.fixture(scope="session")
def tiny(once, models):
    """The values of a config whose study takes seconds."""
    from clinsim.data import sample_pairs

    def write_pairs(folder):
        pairs = sample_pairs().take(range(0, 900, 6))
        _write_pairs(folder / "notes.tsv", pairs.texts, pairs.scores)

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


def _guarded_study(root, values, program, distill):
    (root / "study.yaml").write_text(yaml.safe_dump(values))
    # With an empty cache, the hub's own offline switch off, and any connection fatal.
    guarded = {"HF_HOME": root / "empty", "HF_HUB_OFFLINE": 0, "PYTHONPATH": GUARDED_PATH}
    if shutil.which("strace"):  # the guard sees only Python's sockets, and a native library can open its own
        program = f"strace -f -qq --seccomp-bpf -e trace=connect -e signal=none -o connections {program}"
    line = f"env -u ORT_DISABLE_TELEMETRY {program} run --config study.yaml --out run >stdout 2>stderr"
    done = distill(line, root, CLINSIM_STORE=root / "store", **guarded)
    assert done.returncode == 0, (root / "stderr").read_text()


@pytest.fixture(scope="session")
def cross_study(once, distill, tiny):
    """The one study that takes no shortcut: the installed command, the real timer, and every figure."""
    values = tiny | {"teacher": "clinicalbert"}
    return Study(once("cross", lambda root: _guarded_study(root, values, "distill", distill)))


@pytest.fixture(scope="session")
def towers_study(once, distill, tiny):
    """Every student, with set speeds and blank figures."""
    values = tiny | {"teacher": "minilm", "student": "all", "model_seeds": {"bilstm": 2}}
    return Study(once("all-students", lambda root: _guarded_study(root, values, "python -m tests.commands", distill)))


@pytest.fixture(scope="session")
def small_study(once, command, tiny):
    """One student, with set speeds and blank figures, for the tests that run a whole study again."""
    from clinsim.data import sample_pairs
    from tests.shortcuts import blank_figures, set_timer

    def run(root):
        # A random cross-encoder learns no meaning in a few steps, but it learns to count marks. A verdict needs a
        # model that is better than a guess on dev, whatever the CPU.
        pairs = sample_pairs().texts[::9]
        scores = [row % 6 for row in range(len(pairs))]
        texts = [(first, second + " + +" * score) for (first, second), score in zip(pairs, scores, strict=True)]
        _write_pairs(root / "marked.tsv", texts, scores)
        own = {"data": str(root / "marked.tsv"), "teacher": "clinicalbert", "student": "tinybert", "teacher_pairs": 0}
        (root / "study.yaml").write_text(yaml.safe_dump(tiny | own))
        with set_timer(), blank_figures():
            done = command("distill run --config study.yaml --out run", root, CLINSIM_STORE=root / "store")
        assert done.returncode == 0, done.stderr
        (root / "stdout").write_text(done.stdout)
        (root / "stderr").write_text(done.stderr)

    return Study(once("one-student", run))


@pytest.fixture(scope="session")
def bundles(cross_study, towers_study):
    """A float and an int8 bundle of every family, by point id."""
    found = {}
    for study, prefix in ((towers_study, ""), (cross_study, "cross-")):
        for name, point in study.points.items():
            if point["bundle"] and point["role"] != "control" and not (prefix and point["model"] == "bilstm"):
                found[prefix + name if name in found else name] = study.out / point["bundle"]
    return found


@pytest.fixture(scope="session")
def stored(tmp_path_factory):
    """The stored samples' bundles, as in `stored / "v3/run/bundles/minilm-onnx"`."""
    from tests.stored import unpack

    folder = tmp_path_factory.mktemp("samples")
    unpack(folder)
    return folder
