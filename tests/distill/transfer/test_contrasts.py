import re

import pytest

from clinsim import conflicts
from clinsim.data import sample_pairs, sentence_key
from clinsim.evaluation.probes import NOTES, PLAIN, load_probes
from distill import StudyConfig
from distill.entry import check_study
from distill.transfer.contrasts import make_contrasts
from distill.transfer.contrasts.clinical import rule_made_contrasts, written_contrasts
from distill.transfer.transfer_set import TransferSettings, build_contrasts, build_transfer_set


@pytest.mark.parametrize(
    ("sentence", "meaning"),
    [
        ("Swelling over left tibia.", r"left|right|bilateral|both"),
        ("Wheezing not audible.", r"\bnot\b"),
        ("Urine output 910 overnight.", r"\d+"),
    ],
)
def test_a_rewording_keeps_what_a_change_alters(sentence, meaning):
    contrasts = make_contrasts([sentence], 60)
    assert contrasts
    for contrast in contrasts:
        own, kept, changed = (re.findall(meaning, text) for text in contrast)
        assert own == kept != changed


def test_a_change_of_order_keeps_the_words_and_swaps_their_roles():
    def direction(text):
        return re.search(r"from (\w+)", text.lower())[1]

    contrasts = make_contrasts(["Moved from ward to theatre."], 60)
    assert contrasts and all(direction(own) == direction(kept) != direction(other) for own, kept, other in contrasts)


def test_contrasts_are_repeatable_and_distinct():
    sentences = list(sample_pairs().sentences())
    contrasts = make_contrasts(sentences, 500)
    assert contrasts == make_contrasts(sentences, 500)
    assert len(set(contrasts)) == 500 and all(len(set(one)) == 3 for one in contrasts)


@pytest.mark.parametrize("sentences", [[], [""], ["患者否认胸痛"]])
def test_text_that_no_rule_fits_gives_none(sentences):
    assert make_contrasts(sentences, 20) == []


def test_no_probe_reaches_the_transfer_set_even_as_text(tiny, tmp_path):
    probes = load_probes()
    (tmp_path / "text.txt").write_text("".join(f"{probe.sentence}\n{probe.changed}\n" for probe in probes))
    inputs = check_study(StudyConfig(**tiny, text=tmp_path / "text.txt"))
    transfer = build_transfer_set(inputs.dataset.train.texts, inputs.text, inputs.held_out, TransferSettings())
    contrasts = build_contrasts(inputs.text + tuple(inputs.dataset.train.sentences()), inputs.held_out, 2000)
    used = {sentence_key(text) for group in (transfer.sentences, *contrasts) for text in group}
    assert contrasts and used.isdisjoint(key for probe in probes for key in probe.keys)


def test_the_written_triples_share_no_sentence_with_any_probe():
    probes = {key for name in (PLAIN, NOTES) for probe in load_probes(name=name) for key in probe.keys}
    # Only counts are compared, so that a failure prints no probe.
    written, unshared = len(written_contrasts()), len(written_contrasts(probes))
    assert unshared == written > 2900
    assert len(written_contrasts({sentence_key(written_contrasts()[0].changed)})) < written


@pytest.mark.parametrize(
    ("sentence", "kinds"),
    [
        ("She has asthma.", {"person", "time", "certainty", "negation"}),
        ("Give furosemide 40 mg.", {"route", "drug", "quantity"}),
    ],
)
def test_a_heads_contrasts_change_context_route_and_drug(sentence, kinds):
    contrasts = rule_made_contrasts([sentence], 80)
    assert kinds <= {one.kind for own, _, changed in contrasts for one in conflicts(own, changed)}
    assert [(own, kept) for own, kept, _ in contrasts if conflicts(own, kept)] == []


def test_a_heads_contrasts_never_negate_twice_or_reverse_a_range():
    changed = [one.changed for one in rule_made_contrasts(["He had no fits.", "Sugars range from 90 to 140."], 80)]
    assert changed and not [text for text in changed if re.search(r"\bno no\b|from 140|to 90", text)]
