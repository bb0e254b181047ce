"""What a study plans and forecasts follows the lengths of its texts and the numbers that it was given."""

from dataclasses import replace

import pytest

from distill import StudyConfig
from distill.entry import check_study
from distill.study.planning.plan import plan_study
from distill.study.steps.labelling import MinePairs
from distill.study.steps.step import CostModel
from distill.study.steps.transfer import MakeTransferSet
from tests.lookalikes import RERANKER

SENTENCE = "The wound edges are clean and dry today. "


def pace_of(sentences, text=()):
    measured = CostModel.measure([("wound care", SENTENCE * sentences)], text, "cpu")
    return replace(measured, cpu=1e10, device=1e10, mixed=1e10)


def steps_of(kind, **values):
    config = StudyConfig(**values)
    return [step for step in plan_study(config, check_study(config)).steps if isinstance(step, kind)]


@pytest.fixture
def search(tiny):
    return tiny | {"data": None, "search": "sample", "trained_teacher": RERANKER, "prune": "none"}


def test_a_pair_counts_all_of_its_tokens():
    assert pace_of(100).pair_tokens == pytest.approx(len(SENTENCE) * 100 / 4.2, rel=0.01)


def test_long_unlabelled_text_lengthens_only_the_pairs_that_teach():
    plain, mixed = pace_of(1), pace_of(1, [SENTENCE * 20] * 50)
    assert mixed.pair_tokens == plain.pair_tokens == plain.transfer_tokens
    assert mixed.transfer_tokens == pytest.approx(len(SENTENCE) * 20 / 4.2, rel=0.1)


def test_a_paragraph_costs_more_than_its_sentences_would(search):
    config = StudyConfig(**search)
    teacher, matcher = (series.seeds[0] for series in plan_study(config, check_study(config)).series)
    short, long = pace_of(3), pace_of(36)
    tokens = long.pair_tokens / short.pair_tokens
    assert teacher.pair_flops(long) > 1.5 * tokens * teacher.pair_flops(short)
    assert matcher.pair_flops(long) > 5 * tokens * matcher.pair_flops(short)


@pytest.mark.parametrize(("asked", "sizes"), [(7, [7]), (30, [30]), (73, [30, 30, 13])])
def test_the_teacher_scores_as_many_pairs_as_are_asked(tiny, search, asked, sizes):
    assert [step.size for step in steps_of(MinePairs, **tiny, student="tinybert", teacher_pairs=asked)] == sizes
    assert [len(step.pairs) for step in steps_of(MinePairs, **search, teacher_pairs=asked)] == sizes


def test_paragraphs_shrink_the_default_limits_and_never_a_given_one(tiny, tmp_path):
    (tmp_path / "long.txt").write_text("".join(f"Day {day}. {SENTENCE * 60}\n" for day in range(2000)))
    values = tiny | {"student": "tinybert", "effort": "quick", "text": tmp_path / "long.txt"}
    values["settings"] = {"transfer": {"max_pairs": 1500}}
    (transfer,) = steps_of(MakeTransferSet, **values)
    assert transfer.settings.max_pairs == 1500 and transfer.settings.max_edits < 40_000 / 7
    assert [step.size for step in steps_of(MinePairs, **values)] == [4000]
