import numpy as np

from clinsim.data import sample_pairs, sentence_key
from distill.transfer.mining import PairMiner
from distill.transfer.neighbours import Neighbours

GOLD = sample_pairs().texts[:300]
SENTENCES = list(dict.fromkeys(sentence for pair in GOLD for sentence in pair))
NOTHING = ([], np.empty(0))


def miner():
    return PairMiner(SENTENCES, SENTENCES, GOLD, None)


def test_neighbours_come_nearest_first_and_never_the_sentence_itself():
    sentences = ["left knee pain today", "left knee pain", "left arm", "no fever"]
    assert Neighbours(sentences).of(sentences[:1], 9).tolist() == [[1, 2, 3]]


def test_a_draw_is_repeatable_new_and_clear_of_held_out_sentences():
    first = miner().draw(200, 0, set(), set(), NOTHING)
    held_out = {sentence_key(pair[0]) for pair in first[:50]}
    second = miner().draw(200, 1, held_out, set(first), NOTHING)
    assert first == miner().draw(200, 0, set(), set(), NOTHING) and len({*first, *second}) == 400
    assert held_out.isdisjoint(sentence_key(sentence) for pair in second for sentence in pair)


def test_draws_favour_the_pairs_that_word_overlap_cannot_score():
    def is_long(pairs):
        return np.array([len(first) > 80 for first, _ in pairs])

    pilot = miner().draw(800, 0, set(), set(), NOTHING)
    noise = np.random.default_rng(0).normal(0, 0.3, len(pilot))
    scores = Neighbours(SENTENCES).overlaps(pilot)[:, 0] + noise * is_long(pilot)
    steered, blind = (miner().draw(500, 1, set(), set(pilot), scored) for scored in ((pilot, scores), NOTHING))
    assert is_long(steered).mean() > 1.3 * is_long(blind).mean()
