from clinsim.data import sample_pairs, sentence_key
from distill.transfer.transfer_set import TransferSet, TransferSettings, build_transfer_set

TRAIN = sample_pairs().texts[:80]
SETTINGS = TransferSettings(edits_per_sentence=5, pairs_per_gold=4)


def everything(transfer):
    return {*transfer.sentences, *(sentence for group in transfer.pairs + transfer.contrasts for sentence in group)}


def test_a_held_out_sentence_is_not_even_edited():
    train = [("Zyxomma wing, noted!", TRAIN[0][1]), *TRAIN[1:]]
    held_out = {sentence_key("zyxomma WING noted"), sentence_key("Quokka bite.")}
    transfer = build_transfer_set(train, ["Quokka bite", "Wombat scratch."], held_out, SETTINGS)
    words = " ".join(everything(transfer))
    assert ("Zyxomma" in words, "Quokka" in words, "Wombat" in words) == (False, False, True)
    assert transfer.gold_rows == list(range(1, 80))
    assert transfer.pairs[:79] == train[1:]


def test_an_edit_that_happens_to_be_a_held_out_sentence_is_dropped():
    originals = {sentence_key(sentence) for pair in TRAIN for sentence in pair}
    edits = {
        sentence_key(sentence) for sentence in everything(build_transfer_set(TRAIN, [], set(), SETTINGS))
    } - originals
    assert len(edits) > 500
    assert {
        sentence_key(sentence) for sentence in everything(build_transfer_set(TRAIN, [], edits, SETTINGS))
    } == originals


def test_the_set_is_repeatable_and_has_a_sentence_for_every_pair(tmp_path):
    transfer = build_transfer_set(TRAIN, [], set(), SETTINGS)
    transfer.save(tmp_path)
    assert TransferSet.load(tmp_path) == build_transfer_set(TRAIN, [], set(), SETTINGS)
    assert {sentence for pair in transfer.pairs for sentence in pair} <= set(transfer.sentences)
    assert 80 + 250 < len(set(transfer.pairs)) == len(transfer.pairs) <= 80 + 320
