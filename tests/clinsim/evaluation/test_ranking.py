import numpy as np
import pytest
import pytrec_eval

from clinsim.evaluation.ranking import query_metrics, reranked
from clinsim.search.collection import FirstStage
from clinsim.search.loading import load_collection

TREC_NAMES = {"ndcg10": "ndcg_cut_10", "mrr": "recip_rank", "recall10": "recall_10", "recall100": "recall_100"}


def test_every_metric_is_trec_evals():
    generator = np.random.default_rng(0)
    rankings = [generator.permutation(200)[: generator.integers(1, 150)].tolist() for _ in range(200)]
    judgments = [
        {int(document): int(generator.integers(-1, 4)) for document in generator.permutation(200)[: 1 + query % 40]}
        for query in range(200)
    ]
    qrels = {str(query): {str(key): grade for key, grade in grades.items()} for query, grades in enumerate(judgments)}
    run = {str(query): {str(key): -rank for rank, key in enumerate(keys)} for query, keys in enumerate(rankings)}
    expected = pytrec_eval.RelevanceEvaluator(qrels, set(TREC_NAMES.values())).evaluate(run)
    for name, values in query_metrics(rankings, judgments).items():
        assert values == pytest.approx([expected[str(query)][TREC_NAMES[name]] for query in range(200)])


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("engine", [True, False])
def test_the_figures_from_a_collections_files_are_trec_evals(seed, engine, tmp_path):
    """With tied scores, graded and negative judgments, unjudged hits, and documents that the corpus lacks."""
    generator = np.random.default_rng(seed)
    names = [f"{generator.choice(['d', 'D', 'é', ''])}{number}" for number in generator.permutation(160)]
    words = ["pain", "rash", "gout", "b", "fever"]
    corpus = {name: " ".join(generator.choice(words, generator.integers(1, 4))) for name in names[:140]}
    queries = {f"q{number}": " ".join(generator.choice(words, 2)) for number in range(8)}

    def some(most, values):
        chosen = generator.permutation(names)[: generator.integers(1, most)].tolist()
        return {name: generator.choice(values).item() for name in chosen}

    qrels = {query: some(60, [-1, 0, 1, 2, 3]) for query in queries}
    run = {query: some(160, [-2.5, 0, 1, 1 + 1e-9, 1.001, 17]) for query in queries}  # 1e-9 is lost in single precision
    files = {
        "corpus.tsv": [f"{name}\t{text}" for name, text in corpus.items()],
        "queries.tsv": [f"{name}\t{text}" for name, text in queries.items()],
        "qrels.txt": [f"{query} 0 {name} {grade}" for query in qrels for name, grade in qrels[query].items()],
        "run.trec": [f"{query} Q0 {name} 1 {score} es" for query in run for name, score in run[query].items()],
    }
    for name, lines in files.items():
        (tmp_path / name).write_text("\n".join(lines), "utf-8")
    collection = load_collection(str(tmp_path), tmp_path / "run.trec" if engine else None, skip_bad_rows=True)
    first_stage = FirstStage(collection)
    if not engine:
        scores = {query: first_stage.bm25.scores(text).tolist() for query, text in queries.items()}
        run = {query: {name: one for name, one in zip(corpus, scores[query], strict=True) if one} for query in queries}

    expected = pytrec_eval.RelevanceEvaluator(qrels, set(TREC_NAMES.values())).evaluate(run)
    judged = collection.judgments["test"]
    ours = query_metrics([first_stage.hits(query, 160) for query in judged], list(judged.values()))
    for name, values in ours.items():
        assert values == pytest.approx([expected[query][TREC_NAMES[name]] for query in queries])


def test_a_query_with_no_hits_counts_as_zero():
    assert [values.tolist() for values in query_metrics([[]], [{3: 1}]).values()] == [[0]] * 4


def test_hits_that_were_not_reached_keep_their_order():
    assert reranked([10, 11, 12, 13, 14], [2, 0, 1]) == [12, 10, 11, 13, 14]
