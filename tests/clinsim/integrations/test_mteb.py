"""MTEB's own `evaluate`, on local data under the names of its tasks."""

import json
import shutil
from pathlib import Path

import pytest

import clinsim
from clinsim.data import sample_pairs
from tests.stored import kinds

PAIRS = sample_pairs().take(range(0, 900, 30))
LOCAL_COPY = Path("mteb/biosses-sts/test.jsonl")  # datasets takes a folder before a hub id of the same name


@pytest.fixture
def mteb(example, tmp_path, monkeypatch):
    import datasets
    import mteb

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setitem(mteb.evaluate.__kwdefaults__, "cache", mteb.ResultCache(tmp_path / "results"))
    rows = [
        {"sentence1": a, "sentence2": b, "score": score}
        for (a, b), score in zip(PAIRS.texts, PAIRS.scores, strict=True)
    ]
    LOCAL_COPY.parent.mkdir(parents=True)
    LOCAL_COPY.write_text("\n".join(map(json.dumps, rows)))
    return mteb


@pytest.fixture
def ours(command):
    def evaluate(bundle):
        done = command(f"distill evaluate {bundle} --data {LOCAL_COPY} --json")
        return {name: pytest.approx(json.loads(done.stdout)[name], abs=1e-4) for name in ("pearson", "spearman")}

    return evaluate


def test_the_manuals_example_agrees_with_distill_evaluate(mteb, example, ours, samples):
    Path("encoder").unlink()
    Path("encoder").symlink_to(samples / "minilm-onnx")
    found = example("MTEB")
    assert (found["by_vectors"], found["by_scores"]) == (ours("encoder")["spearman"], ours("reranker")["spearman"])


def test_every_kind_of_bundle_agrees_and_none_gets_the_result_kept_for_another(mteb, ours, stored):
    from clinsim.integrations.mteb import CrossEncoder, with_pair_scores

    task = mteb.get_task("BIOSSES")
    task.load_data()
    for kind, bundle in kinds(stored).items():
        shutil.rmtree("bundle", ignore_errors=True)
        (result,) = mteb.evaluate(CrossEncoder(shutil.copytree(bundle, "bundle")), with_pair_scores(task))
        (scores,) = result.scores["test"]
        assert {name: scores[name] for name in ("pearson", "spearman")} == ours(bundle), kind


def test_a_reranking_task_gets_the_order_of_rerank(mteb, stored, samples, tmp_path):
    from datasets import Dataset

    from clinsim.integrations.mteb import CrossEncoder, Encoder

    texts, ids = list(PAIRS.sentences())[:12], [f"d{place}" for place in range(12)]
    queries = {"q0": "No chest pain.", "q1": "Knee swollen."}
    task = mteb.get_task("AskUbuntuDupQuestions")
    split = {
        "corpus": Dataset.from_dict({"id": ids, "text": texts}),
        "queries": Dataset.from_dict({"id": list(queries), "text": list(queries.values())}),
        "relevant_docs": {query: {"d0": 1} for query in queries},
        "top_ranked": dict.fromkeys(queries, ids),
    }
    for wrapper in (CrossEncoder(kinds(stored)["cascade"]), Encoder(samples / "retriever-onnx")):
        task.dataset, task.data_loaded = {"default": {"test": split}}, True
        folder = tmp_path / type(wrapper).__name__
        mteb.evaluate(wrapper, task, prediction_folder=folder)
        predicted = json.loads(next(folder.glob("*.json")).read_text())["default"]["test"]
        for name, query in queries.items():
            ranking = wrapper.model.rerank(query, texts)
            assert sorted(ids, key=predicted[name].get, reverse=True) == [ids[hit.index] for hit in ranking]
    with pytest.raises(clinsim.ClinsimError, match="no vector for one text"):
        Encoder("reranker")
