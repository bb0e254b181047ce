from itertools import islice

import numpy as np

from distill.transfer.queries import made_queries, sampled_hits

LONG = " ".join(f"w{n}" for n in range(40))


def test_queries_are_short_and_made_of_one_documents_words():
    texts = [LONG, "", "No chest pain today."]
    made = list(made_queries(texts, np.random.default_rng(0)))
    assert len({query.text for query in made}) > 8
    for text, trivial in made:
        assert 0 < len(text.split()) <= 21 and any(set(text.split()) <= set(one.split()) for one in texts)
        assert trivial == (2 if text == texts[2] else None)


def test_a_large_corpus_is_drawn_from_throughout():
    made = islice(made_queries([f"note {n}" for n in range(10_000)], np.random.default_rng(0)), 200)
    assert max(query.trivial_hit or 0 for query in made) > 9000


def test_sampled_hits_keep_the_top_and_favour_what_is_near_it():
    generator = np.random.default_rng(0)
    draws = np.array([sampled_hits(range(100), 10, generator) for _ in range(200)])
    assert (draws[:, :3] == [0, 1, 2]).all() and (np.diff(draws) > 0).all()
    assert np.median(draws[:, 3:]) < 30 and draws.max() > 90
    assert sampled_hits([7, 8], 10, generator) == [7, 8]
