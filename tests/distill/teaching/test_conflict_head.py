from functools import partial

import numpy as np
import pytest

from clinsim.clinical.head import ConflictHead
from clinsim.clinical.lexicon import built_in_lexicon
from clinsim.runtime.clinical import TextReader
from distill.teaching.conflict_head import Examiner, choose_strictness, fit_conflict_head
from distill.transfer.contrasts.clinical import written_contrasts


def shared_words(pairs):
    """A model from 1 to 5 that goes by shared words, and so prefers most changed sentences."""
    sets = [(set(a.lower().split()), set(b.lower().split())) for a, b in pairs]
    return np.array([3.5 + 1.5 * len(a & b) / len(a | b) for a, b in sets], np.float32)


EXAMINER = Examiner(shared_words, TextReader(built_in_lexicon()))
TRIPLES = written_contrasts()[::6]
# Labels by which a number in the news does not matter.
NEWS = [(f"Storm closes {n} roads in the valley", f"Storm closes {n + 1} roads in the valley") for n in range(2, 42)]


@pytest.fixture(scope="module")
def head():
    return fit_conflict_head(EXAMINER, [TRIPLES[::2]], NEWS, shared_words(NEWS), (1, 5))


def right(scores):
    return (scores[0::2] > scores[1::2]).mean()


def test_it_ranks_triples_that_it_never_saw(head):
    unseen = EXAMINER.triples(TRIPLES[1::2])
    assert right(unseen.adjusted(head, 0)) < 0.3 and right(unseen.adjusted(head, 1)) > 0.75


def test_it_learns_which_conflicts_matter_and_leaves_other_pairs_alone(head):
    pairs = [("Give 5 mg of morphine", "Give 50 mg of morphine"), NEWS[0], ("No rash", "Rash absent")]
    examined = EXAMINER.pairs(pairs)
    dose, news, agreeing = examined.scores - examined.adjusted(head, 1)
    assert dose > 1 and 0 <= news < 0.2 and agreeing == 0
    assert examined.adjusted(head, 0.5)[0] == pytest.approx(examined.scores[0] - dose / 2)
    assert examined.adjusted(head, 100)[0] == pytest.approx(2)
    assert np.array_equal(
        examined.adjusted(ConflictHead.from_json(head.to_json(), 2, 5), 1), examined.adjusted(head, 1)
    )


def test_strictness_is_the_best_for_the_probes_that_the_metric_allows(head):
    probes, dev = EXAMINER.triples(TRIPLES[1::2]), EXAMINER.pairs([("No rash", "Rash")])
    lost = float((dev.scores - dev.adjusted(head, 1))[0])

    def chosen(allowed):
        return choose_strictness(
            lambda at: dev.adjusted(head, at)[0], probes and partial(probes.adjusted, head), dev.scores[0] - allowed
        )

    assert (chosen(0.25 * lost), chosen(-1)) == (0.2, 0) and chosen(lost) > 0.2
