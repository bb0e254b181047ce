import numpy as np
import pytest
import pytrec_eval

from clinsim.evaluation.ranking import query_metrics, reranked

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


def test_a_query_with_no_hits_counts_as_zero():
    assert [values.tolist() for values in query_metrics([[]], [{3: 1}]).values()] == [[0]] * 4


def test_hits_that_were_not_reached_keep_their_order():
    assert reranked([10, 11, 12, 13, 14], [2, 0, 1]) == [12, 10, 11, 13, 14]
