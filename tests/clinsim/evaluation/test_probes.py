from collections import Counter

import numpy as np
import pytest

from clinsim import ClinsimError
from clinsim.data import sample_pairs, sentence_key
from clinsim.evaluation.probes import NOTES, Probe, load_probes, probe_pairs, read_probes, summarize_probes, thinned
from distill.analysis.statistics import probe_drops
from distill.report import write_report
from tests.distill.report import studies

PROBES = load_probes()


def scores(wrong=()):
    """One seed of a model that is right except on the rows in `wrong`, where it ties."""
    triples = np.tile([4.5, 2.0, 4.25], (len(PROBES), 1))
    triples[list(wrong), 1] = 4.5
    return triples.reshape(1, -1)


def rows(kind, split="test"):
    return [row for row, probe in enumerate(PROBES) if (probe.kind, probe.split) == (kind, split)]


def test_there_are_equal_halves_of_five_kinds_that_share_no_sentence_with_the_sample():
    counts = Counter((probe.kind, probe.split) for probe in PROBES)
    assert counts == {(k, s): 24 for k in ("negation", "order", "dose", "side", "drug") for s in ("dev", "test")}
    assert len(set().union(*(probe.keys for probe in PROBES))) == 3 * len(PROBES)
    assert load_probes(set(map(sentence_key, sample_pairs().sentences()))) == PROBES


def test_thinning_keeps_every_kind_and_half():
    assert list(Counter((probe.kind, probe.split) for probe in thinned(PROBES, 5)).values()) == [5] * 10
    assert len(thinned(PROBES, 99)) == len(thinned(PROBES, None)) == 240


def test_a_probe_seen_in_training_is_left_out():
    assert load_probes({sentence_key(PROBES[0].changed.upper())}) == PROBES[1:]


def test_a_tie_is_wrong_and_the_bundles_own_failures_are_counted():
    first = PROBES[0]
    assert probe_pairs(PROBES)[:3] == (
        (first.sentence, first.same),
        (first.sentence, first.changed),
        (first.same, first.sentence),
    )
    both = np.concatenate([scores(), scores(rows("dose")[:6])])
    found = {(one.kind, one.split): one for one in summarize_probes(PROBES, both, kept=1, scale=(0, 5))}
    dose, overall = found["dose", "test"], found["all", "test"]
    assert (dose.right, dose.same_gap, dose.swap_shift, dose.bundle_wrong) == pytest.approx((0.875, 0.5, 0.25, 6))
    assert (overall.count, overall.worst.sentences[0]) == (120, PROBES[rows("dose")[0]].sentence)
    assert found["dose", "dev"].right == 1


@pytest.mark.parametrize(("lost", "won", "flagged"), [(5, 0, True), (4, 0, False), (6, 5, False), (0, 9, False)])
def test_only_a_clear_drop_is_flagged(lost, won, flagged):
    side = rows("side")
    drops = probe_drops(PROBES, scores(side[:lost] + rows("drug", "dev")), scores(side[lost : lost + won]), "before")
    assert [(drop.kind, drop.p) for drop in drops] == [("side", pytest.approx(1 / 32))] * flagged


def test_the_failures_stand_beside_the_recommendation_and_a_drop_has_a_table(tmp_path):
    after = scores(rows("negation")[:7])
    changes = {
        "probes": summarize_probes(PROBES, after, 0, (0, 5)),
        "probe_drops": probe_drops(PROBES, after, scores(), "tinybert-onnx"),
    }
    write_report(studies.edited(studies.typical(), "tinybert-int8", **changes), tmp_path)
    warning = "It ranks 7 of 120 model-written clinical probes wrongly: negation 7 of 24."
    page = (tmp_path / "report.html").read_text()
    assert warning in page[page.rindex("<header") : page.index("</header>")]
    text = (tmp_path / "report.md").read_text()
    assert warning in text[: text.index("##")]
    assert "| onnx → int8 | negation | 100% | 71% | 0.008 |" in text
    assert "measured on other data (ClinicalSTS) and other hardware" in text


def test_the_notes_set_has_equal_halves_of_six_kinds():
    # Only counts are compared, so that a failure prints no probe.
    counts = Counter((probe.kind, probe.split) for probe in load_probes(name=NOTES))
    kinds = ("negation", "order", "dose", "side", "drug", "context")
    assert counts == {(kind, split): 32 for kind in kinds for split in ("dev", "test")}


def test_a_users_probes_are_read_by_column_name_and_quoted_only_on_request(tmp_path):
    path = tmp_path / "own.tsv"
    path.write_bytes(
        '\ufeffSentence\tid\tkind\tchanged\tsame\r\n"Na" 140\t7\tlabs\tNa 104\tsodium 140\r\n\r\n'.encode()
    )
    probes = read_probes(path)
    assert probes == (Probe("labs", "test", '"Na" 140', "sodium 140", "Na 104"),)
    summary = summarize_probes(probes, np.array([[1.0, 2.0, 1.0]]), 0, (0, 5), quote=False)
    assert [(one.kind, one.right, one.worst) for one in summary] == [("all", 0, None), ("labs", 0, None)]


def test_probes_that_a_spreadsheet_quoted_lose_its_quotes(tmp_path):
    path = tmp_path / "own.txt"
    path.write_text('kind\tsentence\tsame\tchanged\nside\t"Left, sore"\t"Sore,\nleft"\t"Right, sore"\n', "utf-16")
    assert read_probes(path) == (Probe("side", "test", "Left, sore", "Sore,\nleft", "Right, sore"),)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"kind,sentence,same", "a header that names"),
        (b"kind\tsentence\tsame\tchanged\n", "no probes"),
        (b"kind\tsentence\tsame\tchanged\nx\tsecret\tb", "line 2: has 3 cells"),
        (b"kind\tsentence\tsame\tchanged\nx\tsecret\t \tc", "line 2: has an empty cell"),
        (b"kind\tsentence\tsame\tchanged\nall\tsecret\tb\tc", "names the total"),
        (b"kind\nsecret\x92", "line 2: is not valid utf-8"),
        (None, "cannot read"),
    ],
)
def test_faulty_probes_are_refused_without_their_text(tmp_path, content, message):
    if content:
        (tmp_path / "own.tsv").write_bytes(content)
    with pytest.raises(ClinsimError, match=message) as caught:
        read_probes(tmp_path / "own.tsv")
    assert "secret" not in str(caught.value)
