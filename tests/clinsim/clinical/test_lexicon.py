import pytest

from clinsim import ClinsimError, conflicts
from clinsim.clinical.lexicon import Lexicon, built_in_lexicon
from clinsim.clinical.word_lists import built_in_lists, parse, read_user_lists, with_built_in


@pytest.mark.parametrize(
    ("text", "expanded"),
    [
        ("h/o MI, on Lasix 20mg PO BID.", "history of myocardial infarction, on furosemide 20mg by mouth twice daily."),
        ("TYLENOL w/food; two UTIs", "acetaminophen with food; two urinary tract infections"),
        ("Toprol XL, Solu-Medrol", "metoprolol succinate extended-release, methylprednisolone sodium succinate"),
        ("MS and PE", "MS and PE"),
        ("Do re mi: she let out a sob and a bid", "Do re mi: she let out a sob and a bid"),
        ("", ""),
    ],
)
def test_only_unambiguous_names_are_spelled_out(text, expanded):
    assert built_in_lexicon().expander.spell(text).expanded == expanded


def test_no_built_in_name_has_two_expansions():
    meanings = {}
    for section, head, (names, *_) in parse(built_in_lists()):
        if head and section in ("abbreviations", "drugs", "products"):
            for name in names:
                assert meanings.setdefault(name.lower(), head) == head


def test_a_users_lexicon_adds_and_overrides(tmp_path):
    path = tmp_path / "ward.txt"
    path.write_text(
        "\ufeff# Ours\n[Drugs]\nzorbex: Zorbol, ZX-9  # trial\nquillon\n[abbreviations]\nmitral insufficiency: MI\n"
        "[findings]\nfever: the shivery hots\n[opposites]\nflorid | dormant\n",
        encoding="utf-8",
    )
    for a, b, kinds in [
        ("On Zorbol", "On quillon", ["drug"]),
        ("No fever", "Has the shivery hots", ["negation"]),
        ("Florid colitis", "Dormant colitis", ["opposite"]),
    ]:
        assert conflicts(a, b) == []
        assert [one.kind for one in conflicts(a, b, lexicon=path)] == kinds
    own = read_user_lists([path])
    assert "trial" not in own
    assert Lexicon(with_built_in(own)).expander.spell("MI on ZX-9").expanded == "mitral insufficiency on zorbex"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"furosemide: Lasix", "Line 1 .* before any heading"),
        (b"[brands]\na: b", "Line 1 .* not a known heading.*drugs"),
        (b"[abbreviations]\n\nCHF", "Line 3 .* needs the meaning, a colon"),
        (b"[drugs]\nfurosemide:", "Line 2 .* needs the meaning, a colon"),
        (b"[drugs]\nfurosemide\tLasix", "Line 2 .* a tab and no colon"),
        (b"[opposites]\nup | down | level", "exactly two"),
        (b"[synonyms]\npain: ???", "no word"),
        (b"[drugs]\n# none yet", "no entries"),
        (b"[drugs]\ncaf\xe9ine", "not UTF-8"),
        (None, "Cannot read the lexicon"),
    ],
)
def test_a_faulty_lexicon_names_the_line_and_the_fix(tmp_path, content, message):
    if content:
        (tmp_path / "own.txt").write_bytes(content)
    with pytest.raises(ClinsimError, match=message):
        conflicts("a", "b", lexicon=[tmp_path / "own.txt"])
