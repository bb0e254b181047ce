import os
import random
import re
import textwrap
from pathlib import Path

import pytest

from clinsim import conflicts
from clinsim.evaluation.probes import NOTES, PLAIN, load_probes

SENTENCES = [
    text
    for name in (PLAIN, NOTES)
    for probe in load_probes(name=name)
    if probe.split == "dev"
    for text in (probe.sentence, probe.same, probe.changed)
]


def respellings(text, chance):
    yield from (text, text.upper(), text.lower(), text.title(), text.swapcase())
    yield "".join(chance.choice((letter.lower(), letter.upper())) for letter in text)
    yield re.sub(r"\s+", lambda _: chance.choice((" ", "  ", "\t", "\n", "\r\n", "\u00a0")), text)
    yield textwrap.fill(text, 50, break_on_hyphens=False, break_long_words=False)
    yield re.sub(r"([,;:]) (?=\D)", r"\1", text)
    yield re.sub(r"([,;:/()]|\.(?=\s))(?=\D)", r" \1 ", text)
    yield re.sub(r"(?<=\d) (?=[a-z])", "", text)


def check_agrees_with_itself(sentences, chance):
    note = " ".join(sentences)
    for other in respellings(note, chance):
        assert conflicts(note, other) == []
    # With a word added, no sentence is shared, so each term must find its own among its other mentions.
    assert conflicts(note, " ".join(re.sub(r"[.?]?$", r" also\g<0>", one, count=1) for one in sentences)) == []


@pytest.mark.parametrize("length", [1, 3, 80])
def test_a_text_agrees_with_itself_in_any_case_and_spacing(length):
    chance = random.Random(length)
    for _ in range(max(2, 60 // length)):
        check_agrees_with_itself(chance.sample(SENTENCES, length), chance)


@pytest.mark.parametrize("name", ["mts_dialog", "aci_bench", "pubmedqa"])
def test_so_does_a_real_note(name):
    path = Path(os.environ.get("CLINSIM_DATA", "absent")) / "text" / f"{name}.txt"
    if not path.exists():
        pytest.skip("CLINSIM_DATA has no such text")
    lines, chance = path.read_text(encoding="utf-8").splitlines(), random.Random(0)
    for start in (0, chance.randrange(len(lines) - 60)):
        check_agrees_with_itself(lines[start : start + 60], chance)


@pytest.mark.parametrize("joiner", [" ", "\n"])
@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("Takes warfarin 5 mg.", "Takes warfarin 50 mg.", ("quantity", "5 mg", "50 mg")),
        ("No fever.", "Has a fever.", ("negation", "No fever", "fever")),
        ("Left knee pain.", "Right knee pain.", ("side", "Left", "Right")),
    ],
)
def test_one_edit_in_a_long_note_is_its_only_conflict(before, after, expected, joiner):
    sentences = random.Random(0).sample([one for one in SENTENCES if one.endswith(".")], 150)
    for place in (0, 75, 150):
        a, b = (joiner.join([*sentences[:place], one, *sentences[place:]]) for one in (before, after))
        assert [(one.kind, a[slice(*one.first)], b[slice(*one.second)]) for one in conflicts(a, b)] == [expected]


def test_the_last_of_many_reworded_doses_is_compared():
    a = ", ".join(f"drug{n}x {n + 1} g" for n in range(40)) + ", warfarin 0.005 g"
    b = "; ".join(f"drug{n}x {n + 1}000 mg orally" for n in range(40)) + "; warfarin 50 mg"
    assert [b[slice(*one.second)] for one in conflicts(a, b)] == ["50 mg"]


def test_a_query_meets_its_own_drug_at_the_end_of_a_note():
    note = "".join(f"Lab{n}x {n + 100} mg. " for n in range(40)) + "Amlodipine 5 mg. Warfarin 7 mg."
    assert [note[slice(*one.second)] for one in conflicts("warfarin 5 mg", note)] == ["7 mg"]
