"""A loaded model in other processes."""

import copy
import multiprocessing
import pickle
import shutil
import threading
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir

import cloudpickle
import numpy as np
import pytest

import clinsim
from clinsim.runtime import session
from tests.stored import kinds


@pytest.fixture
def samples(stored):
    return stored / "v3/run/bundles"


@pytest.mark.parametrize("pickler", [pickle, cloudpickle])  # Ray and Spark use the second
def test_every_kind_of_bundle_pickles_by_its_path(stored, pairs, pickler):
    for kind, bundle in kinds(stored).items():
        model = clinsim.load(bundle)
        pickled = pickler.dumps(model)
        again = pickle.loads(pickled)
        assert len(pickled) < 600 and again is not model, kind
        assert np.array_equal(again.score(pairs[:4]), model.score(pairs[:4])), kind


def test_a_pickle_keeps_the_settings_and_outlives_a_change_of_folder(samples, pairs):
    with chdir(samples):
        model = clinsim.load("own-bilstm-clinical-int8", 2, exact=True, windows=False, strictness=0.9, max_length=8)
    again = pickle.loads(pickle.dumps(model))
    assert (again.windows, again.strictness, again.max_length) == (False, 0.9, 8)
    assert np.array_equal(again.score_counted(pairs).scores, model.score_counted(pairs).scores)


def test_a_worker_opens_a_model_once_however_often_it_is_sent(samples):
    model = clinsim.load(samples / "minilm-int8")
    assert pickle.loads(pickle.dumps(model)) is pickle.loads(pickle.dumps(model))
    assert copy.deepcopy(model) is copy.copy(model) is model


def test_a_pickle_refuses_a_bundle_that_is_gone_or_replaced(samples, tmp_path):
    bundle = shutil.copytree(samples / "minilm-int8", tmp_path / "bundle")
    pickled = pickle.dumps(clinsim.load(bundle))
    pickle.loads(pickled)
    shutil.rmtree(bundle)
    with pytest.raises(clinsim.ClinsimError, match="bundle is missing"):
        pickle.loads(pickled)
    shutil.copytree(samples / "minilm-onnx", bundle)
    with pytest.raises(clinsim.ClinsimError, match="bundle has changed"):
        pickle.loads(pickled)


def test_a_pool_of_new_processes_scores_as_this_one(samples, pairs):
    model = clinsim.load(samples / "clinicalbert-int8", exact=True)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        halves = list(pool.map(model.score, [pairs[:5], pairs[5:10]], timeout=120))
    assert np.array_equal(np.concatenate(halves), model.score(pairs[:10]))


def in_a_fork(work):
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=lambda: theirs.send(work()))
    child.start()
    try:
        assert ours.poll(60), "the child hangs"
        return ours.recv()
    finally:
        child.kill()
        child.join()


def test_a_model_whose_threads_have_run_works_after_a_fork(stored, pairs):
    for kind, bundle in kinds(stored).items():
        model = clinsim.load(bundle, threads=2, exact=True)

        def work(model=model):
            ranking = model.rerank("pain", [pair[1] for pair in pairs[:6]], budget_ms=60_000)
            return model.score(pairs[:6]).tolist(), ranking.hits

        expected = work()
        assert in_a_fork(work) == expected, kind


def test_a_fork_waits_for_a_call_that_another_thread_is_in(samples, monkeypatch):
    model, real = clinsim.load(samples / "minilm-int8"), session.onnxruntime.InferenceSession.run
    entered, lock = threading.Event(), threading.Lock()

    def holding_a_lock(*arguments):
        with lock:
            entered.set()
            threading.Event().wait(0.1)
            return real(*arguments)

    monkeypatch.setattr(session.onnxruntime.InferenceSession, "run", holding_a_lock)
    caller = threading.Thread(target=model.encode, args=(["pain"],))
    caller.start()
    assert entered.wait(60)
    assert np.array_equal(in_a_fork(lambda: model.encode(["fever"])), model.encode(["fever"]))
    caller.join()


def test_max_length_lowers_the_limit_of_every_family_and_never_raises_it(samples):
    long = "no pain in the left knee " * 3
    for bundle in samples.glob("*-onnx"):
        model, own = clinsim.load(bundle, windows=False, max_length=8), clinsim.load(bundle).max_length
        scores, truncated = model.score_counted([("pain", long), ("pain", long + "today")])
        assert truncated == 2 and scores[0] == pytest.approx(scores[1], abs=1e-5), bundle.name
        assert clinsim.load(bundle, max_length=own + 1).max_length == own
    with pytest.raises(clinsim.ClinsimError, match="max_length must be a whole number from 8"):
        clinsim.load(bundle, max_length=2)
