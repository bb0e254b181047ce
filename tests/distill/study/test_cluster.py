"""Studies on real Ray clusters, all on loopback."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from distill import StudyConfig
from distill.entry import check_study
from distill.study.planning.plan import plan_study
from distill.study.running.ray_start import private_cluster_variables
from distill.study.running.runner import Forecast
from distill.study.steps.step import Needs
from tests.distill.study.test_faults import finished

TESTS = Path(__file__).parents[2]
DISTILL = Path(sys.executable).with_name("distill")


@pytest.fixture
def cluster(monkeypatch):
    with tempfile.TemporaryDirectory(prefix="ray") as home:  # short, since it holds sockets
        for name, value in (private_cluster_variables(Path(home)) | {"RAY_TMPDIR": home}).items():
            monkeypatch.setenv(name, value)
        command = [sys.executable, "-P", TESTS / "ray_nodes.py"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=home) as nodes:
            yield next(line.split()[1] for line in nodes.stdout if line.startswith("address "))


def kill_a_training_worker(store):
    """The key of the step that it was in the middle of, or None if there was none just now."""
    for saved in store.glob("partial/*/work/*.safetensors"):
        key = saved.parents[1].name
        inode = f":{(store / 'locks' / key).stat().st_ino} "
        for line in Path("/proc/locks").read_text().splitlines():
            if inode in line and "->" not in line:
                worker = int(line.split()[4])
                os.kill(worker, signal.SIGSTOP)
                unfinished = key not in finished(store)
                os.kill(worker, signal.SIGKILL if unfinished else signal.SIGCONT)
                return key if unfinished else None
    return None


@pytest.mark.slow
def test_two_nodes_give_the_local_records_though_a_worker_is_killed(small_study, cluster, distill, own_store, tmp_path):
    # The same path, but another folder for each process: what a disk that is not shared looks like.
    line = f"distill run --config {small_study.config} --ray {cluster} --out run"
    (tmp_path / "apart").mkdir()
    refused = distill(line, tmp_path / "apart", CLINSIM_STORE="/proc/self/cwd/store")
    assert refused.returncode == 2 and "every node mounts" in refused.stderr, refused.stderr
    assert not finished(tmp_path / "apart" / "store")

    with (tmp_path / "log").open("w") as log:
        run = subprocess.Popen([DISTILL, *line.split()[1:]], cwd=tmp_path, stdout=log, stderr=log)
    while not ((before := finished(own_store)) and (killed := kill_a_training_worker(own_store))):
        assert run.poll() is None, (tmp_path / "log").read_text()
        time.sleep(0.002)
    assert run.wait() == 0, (tmp_path / "log").read_text()
    assert "Ray: 2 node(s), with 2 CPU(s) and 1 GPU(s)" in (tmp_path / "log").read_text()
    assert before.items() <= finished(own_store).items() and killed in finished(own_store)
    points = {point["id"]: point for point in json.loads((tmp_path / "run" / "results.json").read_text())["points"]}
    assert list(points) == list(small_study.points)
    for name, local in small_study.points.items():
        assert points[name]["trained_key"] == local["trained_key"]
        for split in ("dev", "test"):
            assert points[name][split]["pearson"] == pytest.approx(local[split]["pearson"], abs=0.005)


@pytest.mark.slow
def test_a_local_cluster_listens_on_loopback_reports_a_failure_and_is_gone_before_timing(tiny, tmp_path):
    wild = {"cross-encoder": {"schedule": {"learning_rate": 1e30}}}
    values = tiny | {"teacher": ["minilm", "biobert"], "student": "none", "settings": tiny["settings"] | wild}
    (tmp_path / "study.yaml").write_text(json.dumps(values).replace("1e+30", "1.0e+30"))
    command = [DISTILL, "run", "--config", "study.yaml", "--ray", "local", "--out", "run"]
    ray_processes, addresses = [], set()
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as run:
        for line in run.stderr:
            if "Ended:" in line and not ray_processes:
                ray_processes = psutil.Process(run.pid).children(recursive=True)
                owners = {run.pid, *(process.pid for process in ray_processes)}
                addresses = {c.laddr.ip for c in psutil.net_connections() if c.pid in owners and c.status == "LISTEN"}
            if "keep the machine idle" in line:
                assert psutil.wait_procs(ray_processes, timeout=5)[1] == []
    assert addresses and addresses <= {"127.0.0.1", "::ffff:127.0.0.1"}
    results = json.loads((tmp_path / "run" / "results.json").read_text())
    assert (run.returncode, {point["series"] for point in results["points"]}) == (1, {"minilm"})
    assert [(failure["model"], "diverged" in failure["reason"]) for failure in results["failures"]] == [
        ("biobert", True)
    ]


@pytest.fixture
def steps(tiny):
    config = StudyConfig(**tiny, student="tinybert", teacher_pairs=0, baseline="forest", stand_in=True)
    return {step.title: step for step in plan_study(config, check_study(config)).steps}


def test_only_steps_that_gain_from_a_gpu_ask_for_one(steps):
    assert {title for title, step in steps.items() if step.needs().gpu} == {
        "Train clinicalbert, seed 0",
        "Score the transfer set with clinicalbert, part 1 of 1",
        "Train tinybert, seed 0",
        "Train tinybert-control, seed 0",
    }


def test_a_request_is_held_to_what_one_node_has():
    from distill.study.running.cluster import resources

    nodes = [{"Resources": {"CPU": 2.0, "memory": 8e9}}, {"Resources": {"CPU": 8.0, "GPU": 1.0, "memory": 4e9}}]
    needs = Needs(cpus=4, memory_bytes=6 * 10**9, gpu=True)
    assert resources(needs, nodes, use_gpus=False) == {"num_cpus": 2, "num_gpus": 0, "memory": 6e9}
    assert resources(needs, nodes, use_gpus=True) == {"num_cpus": 1, "num_gpus": 1, "memory": 4e9}


def test_a_dry_run_gives_the_total_work_and_the_longest_chain_of_what_is_left(steps):
    costs = {"Train forest, seed 0": 500, "Train tinybert, seed 0": 600, "Quantize tinybert, seed 0": 120}
    costs["Train tinybert-control, seed 0"] = 220
    forecast = Forecast(list(steps.values()), {steps[title].key: cost for title, cost in costs.items()}, 30, cores=2)
    assert list(forecast.lines())[-4:-1] == [
        "Total work before timing: about 24 min of one core.",
        "Longest chain: about 12 min: Train tinybert, seed 0 > Quantize tinybert, seed 0.",
        "More than about 2 steps at once would end no sooner.",
    ]


def test_without_the_extra_a_study_is_planned_and_only_the_flag_is_refused(
    tiny, distill, command, tmp_path, monkeypatch
):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['ray'] = None")
    (tmp_path / "study.yaml").write_text(json.dumps(tiny | {"student": "none"}))
    line = "distill run --config study.yaml --dry-run"
    assert "Longest chain" in distill(line, tmp_path, PYTHONPATH=tmp_path).stdout
    monkeypatch.setitem(sys.modules, "ray", None)
    refused = command(f"{line} --ray local", tmp_path)
    assert refused.returncode == 2 and "needs the ray extra" in refused.stderr


@pytest.mark.slow
def test_one_program_can_start_a_local_cluster_twice_under_a_long_tmpdir(distill, tmp_path):
    (long := tmp_path / ("long" * 15)).mkdir()
    (tmp_path / "twice.py").write_text("""
from distill.study.running.ray_start import connected
for number in (1, 2):
    with connected("local"):
        import ray
        print(ray.get(ray.remote(lambda value: value).remote(number)))
""")
    assert distill("python twice.py", tmp_path, TMPDIR=long).stdout.split()[-2:] == ["1", "2"]


STEPS = """
import os, sys
from pathlib import Path

from distill.study.store import Store
from distill.study.running.ray_start import connected
from distill.study.steps.step import Needs

class Stub:
    def __init__(self, key, *inputs):
        self.key, self.title, self.inputs, self.required = key, key, inputs, inputs

    def needs(self):
        return Needs(cpus=1, memory_bytes=1, gpu=False)

def run(*steps):
    from distill.study.running import cluster

    Path("store/locks").mkdir(parents=True, exist_ok=True)
    return list(cluster.run_on_cluster(steps, Store(Path("store").absolute()), "cpu"))
"""


@pytest.mark.slow
def test_a_step_whose_worker_is_always_killed_is_tried_four_times_and_only_its_dependents_are_lost(distill, tmp_path):
    (tmp_path / "hungry.py").write_text(f"""{STEPS}
def work(step, root, cpus, gpu):
    with (root / "tries").open("a") as tries:
        print(step.key, file=tries)
    if step.key == "hungry":
        os.kill(os.getpid(), 9)

with connected("local"):
    from distill.study.running import cluster

    cluster._work = work
    hungry, fine = Stub("hungry"), Stub("fine")
    child = Stub("child", hungry, fine)
    for step, outcome in run(hungry, fine, child, Stub("grandchild", child), Stub("other", fine)):
        print("ended", step.key, "whole" if outcome is None else "failed" if outcome.failure else "lacking")
""")
    done = distill("python hungry.py", tmp_path)
    ended = dict(line.split()[1:] for line in done.stdout.splitlines() if line.startswith("ended "))
    lost = {"hungry": "failed", "child": "lacking", "grandchild": "lacking"}
    assert ended == lost | {"fine": "whole", "other": "whole"}, done.stderr
    assert sorted((tmp_path / "store" / "tries").read_text().split()) == ["fine", *["hungry"] * 4, "other"]


@pytest.mark.slow
def test_a_node_with_other_code_at_the_same_version_is_refused(distill, tmp_path):
    shutil.copytree(TESTS.parent / "baselines", tmp_path / "here" / "baselines")
    (tmp_path / "differ.py").write_text(f"""{STEPS}
with connected("local"):
    sys.path.insert(0, os.path.abspath("here"))  # the run's own copy, which the node does not have
    for name in [name for name in sys.modules if name.partition(".")[0] == "baselines"]:
        del sys.modules[name]
    print("copied:", run())
    with Path("here/baselines/__init__.py").open("a") as source:
        print("PATCHED = True", file=source)
    run()
""")
    done = distill("python differ.py", tmp_path)
    assert "copied: []" in done.stdout and "has other clinsim code than this machine" in done.stderr, done.stderr


@pytest.mark.slow
def test_a_local_cluster_has_only_the_cores_of_its_containers_quota(distill, tmp_path):
    (tmp_path / "quota.py").write_text("""
import builtins, io, os
from distill.study.running.ray_start import connected

QUOTA, real_open, exists = "/sys/fs/cgroup/cpu.max", open, os.path.exists
builtins.open = lambda path, *a, **k: io.StringIO("100000 100000") if path == QUOTA else real_open(path, *a, **k)
os.path.exists = lambda path: path == QUOTA or exists(path)
with connected("local"):
    import ray
    print(ray.cluster_resources()["CPU"])
""")
    assert distill("python quota.py", tmp_path).stdout.split()[-1:] == ["1.0"]
