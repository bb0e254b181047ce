"""`--workers`: one queue and one set of metrics in front of several processes."""

import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import psutil
import pytest

import clinsim
from clinsim.serve.limits import Limits
from clinsim.serve.workers import LocalWorker
from tests.clinsim.serve.held import PAIRS, RERANK, HeldModel, metric, wait_for_requests, wait_until


def client(address):
    return httpx.Client(base_url=address, trust_env=False, timeout=60)


def workers_of(process):
    workers = []
    for child in psutil.Process(process.pid).children():
        with suppress(psutil.NoSuchProcess):
            if "spawn_main" in " ".join(child.cmdline()):
                workers.append(child)
    return workers


@contextmanager
def three_held(http, workers):
    """Pauses the workers, and yields the replies to come of three requests that wait for them."""
    for worker in workers:
        worker.suspend()
    with ThreadPoolExecutor(3) as pool:
        replies = [pool.submit(http.post, "/score", json=PAIRS) for _ in range(3)]
        wait_for_requests(http, 3)
        yield replies


def ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_each_request_takes_a_free_worker_and_the_queue_is_shared(serve):
    models = [HeldModel(), HeldModel()]
    models[0].released = models[1].released = released = threading.Event()
    http = serve([LocalWorker(model) for model in models], limits=Limits(queue=1))
    with ThreadPoolExecutor(3) as pool:
        held = [pool.submit(http.post, "/score", json=PAIRS) for _ in range(3)]
        wait_for_requests(http, 3)
        wait_until(lambda: [model.calls for model in models] == [1, 1])
        assert http.post("/score", json=PAIRS).status_code == 503
        released.set()
    assert [reply.result().status_code for reply in held] == [200] * 3


def test_a_deadline_prefers_the_worker_with_nothing_else_to_do(serve):
    busy, idle = HeldModel(), HeldModel()
    busy.released.clear()
    http = serve([LocalWorker(busy), LocalWorker(idle)], budget_ms=60_000)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(http.post, "/score", json=PAIRS)
        wait_until(lambda: busy.calls)
        http.post("/v2/rerank", json=RERANK)
        busy.released.set()
    assert (len(busy.budgets), len(idle.budgets)) == (0, 1)


def test_workers_give_the_models_answers_count_as_one_and_stop_quietly(command_server, bundles):
    model = clinsim.load(bundles["bilstm-int8"])
    pairs = [[["No chest pain.", "knee " * count]] for count in range(20)]
    flags = ("--workers", "2", "--budget-ms", "60000")
    with command_server(*flags) as (address, process), client(address) as http:
        with ThreadPoolExecutor(4) as pool:
            replies = list(pool.map(lambda sent: http.post("/score", json={"pairs": sent}).json(), pairs))
        assert [reply["scores"] for reply in replies] == [model.score_counted(sent).scores.tolist() for sent in pairs]
        assert metric(http, "clinsim_requests_total", route="/score") == 20
        assert http.post("/v2/rerank", json=RERANK).json()["meta"]["scored"] == 4
        assert len(http.post("/v2/rerank", json=RERANK | {"budget_ms": 1e-6}).json()["results"]) == 4
        assert http.post("/rerank", json={"query": "a", "texts": ["b"]}).headers["X-Scored"] == "1"
        assert http.post("/v1/embeddings", json={"input": "a", "dimensions": 3}).status_code == 422
        health = http.get("/health").json()
        assert (health["workers"], health["bundle"]["identity"]) == (2, model.identity)
        workers = workers_of(process)
        for member in (*workers, process):  # as a terminal sends Ctrl-C
            member.send_signal(signal.SIGINT)
        assert process.communicate(timeout=30)[0].strip() == ""
    assert len(workers) == 2
    wait_until(lambda: all(map(ended, workers)))


def test_a_dead_worker_is_replaced_and_none_outlives_a_killed_server(command_server):
    with command_server("--workers", "2") as (address, process), client(address) as http:
        first = workers_of(process)
        first[0].kill()
        assert "A worker ended with status -9" in process.stdout.readline()
        assert http.post("/score", json=PAIRS).status_code == 200
        wait_until(lambda: http.get("/health").json()["workers"] == 2)
        first[1].kill()
        process.stdout.readline()
        assert http.post("/score", json=PAIRS).status_code == 200  # by the replacement
        workers = workers_of(process)
    wait_until(lambda: all(map(ended, workers)))


def test_a_replacement_never_serves_another_bundle(command_server, bundles, tmp_path):
    bundle = shutil.copytree(bundles["bilstm-int8"], tmp_path / "bundle")
    with command_server("--workers", "2", bundle=bundle) as (_, process):
        shutil.copytree(bundles["bilstm-onnx"], bundle, dirs_exist_ok=True)
        workers_of(process)[0].kill()
        assert "The bundle has changed on disk" in process.communicate(timeout=60)[0]
        assert process.returncode == 2


def test_a_queued_request_is_refused_and_the_server_exits_when_no_worker_can_be_replaced(
    command_server, bundles, tmp_path
):
    bundle = shutil.copytree(bundles["bilstm-int8"], tmp_path / "bundle")
    with command_server("--workers", "2", bundle=bundle) as (address, process), client(address) as http:
        workers = workers_of(process)
        with three_held(http, workers) as held:
            shutil.copytree(bundles["bilstm-onnx"], bundle, dirs_exist_ok=True)
            for worker in workers:
                worker.kill()
        assert sorted(reply.result().status_code for reply in held) == [500, 500, 503]
        assert "The bundle has changed on disk" in process.communicate(timeout=60)[0]
        assert process.returncode == 2


@pytest.mark.parametrize("replacing", [False, True], ids=["running", "starting"])
def test_sigterm_to_the_whole_group_lets_held_requests_finish(command_server, replacing):
    with command_server("--workers", "2") as (address, process), client(address) as http:
        workers = workers_of(process)
        if replacing:
            for worker in workers:
                worker.kill()
            wait_until(lambda: len(set(workers_of(process)) - set(workers)) == 2)
            workers = workers_of(process)
        with three_held(http, workers) as held:
            os.killpg(process.pid, signal.SIGTERM)
            for worker in workers:
                worker.resume()
        assert [reply.result().status_code for reply in held] == [200] * 3
        assert process.wait(30) == -signal.SIGTERM
    wait_until(lambda: all(map(ended, workers)))


def test_health_fails_while_no_worker_is_ready(serve):
    workers = [LocalWorker(HeldModel()), LocalWorker(HeldModel())]
    http, seen = serve(workers), []
    for worker in workers:
        worker.ready = False
        reply = http.get("/health")
        seen.append((reply.status_code, reply.json()["status"], reply.json()["workers"]))
    assert seen == [(200, "ok", 1), (503, "unavailable", 0)]


@pytest.mark.parametrize("workers", [1, 2])
def test_a_folder_that_is_no_bundle_gets_one_message(distill, tmp_path, workers):
    done = distill(f"distill serve {tmp_path} --port 0 --workers {workers}")
    assert done.returncode == 2 and done.stderr.count("\n") == 1 and "is not a bundle" in done.stderr
