"""One tiny search study on the sample without its dev judgments, so that the teacher chooses and judgments report."""

import re
import shutil
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

import clinsim
from clinsim import ClinsimError
from clinsim.data import sentence_key
from clinsim.evaluation.ranking import ndcg10, reranked
from clinsim.search.collection import FirstStage
from clinsim.search.loading import load_collection
from distill import StudyConfig, run_study
from distill.analysis.statistics import Resamples
from distill.config import students_of
from distill.entry import check_study
from distill.points import Gain
from distill.report import print_summary, write_report
from distill.results import read_results
from distill.settings import SearchSettings
from distill.study.measuring.two_runs import compare_runs
from distill.study.running.runner import Runner
from distill.study.steps.bundles import Export
from distill.study.steps.labelling import QueryPairs
from distill.tasks.search import split_queries
from distill.tasks.search_evaluator import choose_reranker
from distill.tasks.search_routes import plan_routes
from tests.lookalikes import RERANKER
from tests.searches import TEACHER, run_by_set_clock, search_values


@pytest.fixture(scope="module")
def values(once, tiny):
    return search_values(once, tiny)


@pytest.fixture(scope="module")
def study(once, values):
    return once("search", lambda root: run_by_set_clock(root, values))


def test_progress_counts_one_list_to_its_end(study, values, tmp_path, quickly, capsys):
    shutil.copytree(study / "store", tmp_path / "store")
    capsys.readouterr()
    run_by_set_clock(tmp_path, values | {"candidates": values["candidates"] - 1})  # new hits to score, after timing
    printed = capsys.readouterr().err
    places, totals = zip(*re.findall(r"^\[(\d+)/(\d+)\]", printed, re.MULTILINE), strict=True)
    assert set(totals) == {places[-1]} and list(places) == sorted(set(places), key=int)
    assert "left of this scoring" in printed


def test_each_bundle_ranks_as_its_point_says(study, values):
    results, corpus = read_results(study / "run"), load_collection(values["search"])
    assert [(point.id, point.role) for point in results.points] == [
        (TEACHER, "teacher"),
        ("matcher-int8", "student"),
        ("matcher-cascade", "cascade"),
    ]
    judged, first_stage = corpus.judgments["test"], FirstStage(corpus)
    hits = {name: first_stage.hits(name, 100) for name in judged}
    assert results.first_stage.test.ndcg10 == pytest.approx(np.mean([ndcg10(hits[q], judged[q]) for q in judged]))
    for point in results.points:
        model, each = clinsim.load(study / "run" / point.bundle), []
        for name, found in hits.items():
            ranking = model.rerank(corpus.queries[name], [corpus.texts[at] for at in found[: point.depths[0]]])
            each.append(ndcg10(reranked(found, [hit.index for hit in ranking]), judged[name]))
        assert point.test.ndcg10 == pytest.approx(np.mean(each), abs=0.005) == point.by_depth[-1].test
        gain = point.from_first_stage["test"]
        assert gain.ndcg10 == pytest.approx(point.test.ndcg10 - results.first_stage.test.ndcg10)
    assert [point.depths for point in results.points] == [[4], [20], [20, 4]]
    _, matcher, cascade = results.points
    assert matcher.pairs_in_budget / cascade.pairs_in_budget == pytest.approx(cascade.p95_ms / matcher.p95_ms)


def test_a_choice_by_agreement_is_marked_and_the_report_is_rebuilt_alike(study, tmp_path):
    results = read_results(study / "run")
    assert (results.first_stage.dev.judged, results.first_stage.test.judged) == (False, True)
    write_report(results, tmp_path)
    for name in ("report.md", "report.html", "pareto.svg", "depth.svg", "tables/search-test.csv"):
        assert (tmp_path / name).read_bytes() == (study / "run" / name).read_bytes()
    report = (tmp_path / "report.md").read_text()
    assert "Chosen by agreement with the teacher" in report and "untested for search" not in report


def test_two_search_runs_are_compared_by_query(study):
    results, resamples = read_results(study / "run"), Resamples.read(study / "run")
    assert compare_runs(study / "run", study / "run").figure == "test nDCG@10"
    for point in results.points:
        assert resamples.figures[point.id].mean() == pytest.approx(point.test.ndcg10, abs=0.01)


def test_no_query_of_dev_or_test_teaches(study, values, monkeypatch):
    monkeypatch.setenv("CLINSIM_STORE", str(study / "store"))
    config = StudyConfig(**values)
    runner = Runner(config, check_study(config))
    assert not runner.pending  # planned again, it finds the same queries
    taught = [pair for step in runner.steps if isinstance(step, QueryPairs) for pair in step.pairs]
    held_out = [query.text for split in runner.inputs.task.queries.held_out.values() for query in split]
    assert len(taught) > 30 and len(held_out) == 32
    firsts = {sentence_key(query) for query, _ in (*taught, *runner.inputs.dataset.train.texts)}
    assert firsts.isdisjoint(map(sentence_key, held_out))


def test_only_a_clear_gain_on_dev_is_deployed(study, capsys):
    results = read_results(study / "run")

    def verdict(*lows, queries=50):
        gains = [{"dev": Gain(ndcg10=0.1, interval=(low, 1)), "test": Gain(ndcg10=0, interval=(-1, 1))} for low in lows]
        points = [
            point.model_copy(update={"fits": True, "from_first_stage": gain})
            for point, gain in zip(results.points, gains, strict=True)
        ]
        dev = {point.id: np.full(queries, 0.1 * place) for place, point in enumerate(points)}
        return choose_reranker(points, dev, results.first_stage.test.model_copy(update={"queries": queries}))

    assert verdict(0.01, 0.01, 0.01).recommended == "matcher-cascade"
    assert verdict(0.01, -0.01, 0).recommended == TEACHER
    assert verdict(0, -0.01, -0.2) is None
    assert verdict(0.01, 0.01, 0.01, queries=5) is None
    print_summary(results.model_copy(update={"recommended": None, "best_fitting": None}), study / "run")
    assert "Nothing that fits follows the teacher" in capsys.readouterr().out


def test_a_teacher_that_will_not_export_still_teaches_and_stands_for_judgments(values, tmp_path, monkeypatch, quickly):
    export = Export.run

    def fail_for_the_teacher(step, context):
        if step.training.family != "matcher":
            raise ClinsimError("It has an operator that cannot be exported.")
        export(step, context)

    monkeypatch.setattr(Export, "run", fail_for_the_teacher)
    assert len(run_study(StudyConfig(**values, out=tmp_path / "run")).failures) == 1
    results = read_results(tmp_path / "run")
    assert [point.id for point in results.points] == ["matcher-int8"]
    assert not results.first_stage.dev.judged and results.points[0].dev.ndcg10 > 0


def test_the_budget_is_split_in_as_many_ways_as_differ():
    alone, (cascade,) = plan_routes([10, 0.1], ["teacher", "student"], 300, 100)
    assert [route.depths for route in alone] == [(30,), (100,)] and cascade.models == (1, 0)
    deep = plan_routes([10, 0.25], ["teacher", "student"], 300, 1000)[1]
    assert [(route.share, route.depths) for route in deep] == [(0.5, (600, 15)), (0.75, (900, 7)), (0.25, (300, 22))]
    assert [route.depths for route in plan_routes([1, 0.1], ["teacher", "student"], 300, 100)[1]] == [(100, 100)]
    assert plan_routes([0.15, 0.1], ["teacher", "student"], 300, 100)[1] == []


def test_the_users_unjudged_queries_choose_and_teach_before_made_ones():
    sample = load_collection("sample")
    queries = {f"u{at}": f"pain {text}" for at, text in enumerate(sample.texts[:60])}
    splits = split_queries(replace(sample, queries=queries, judgments={}), 100, SearchSettings())
    dev, test = splits.held_out.values()
    training = list(islice(splits.training, 31))
    assert (len(dev), len(test), [query.made for query in training]) == (15, 15, [False] * 30 + [True])
    assert {query.text for query in (*dev, *test, *training[:30])} == set(queries.values())


def test_a_corpus_alone_will_do_unless_it_is_tiny():
    sample = replace(load_collection("sample"), queries={}, judgments={})
    assert all(query.made for query in split_queries(sample, 100, SearchSettings()).held_out["dev"])
    with pytest.raises(ClinsimError, match="nothing to rerank"):
        split_queries(replace(sample, texts=["No fever.", "Knee pain."]), 100, SearchSettings())


def test_the_matcher_is_the_usual_student_of_search_alone(values):
    assert list(students_of(StudyConfig(**values))) == ["matcher"]
    assert "matcher" not in students_of(StudyConfig(student="all")) | students_of(StudyConfig())
    assert "matcher" in students_of(StudyConfig(student=["all", "matcher"]))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"search": "sample"}, "needs a reranker"),
        ({"search": "sample", "trained_teacher": RERANKER, "data": "stsb"}, "takes no --data"),
        ({"first_stage": "run.trec"}, "needs --search"),
    ],
)
def test_flags_that_do_not_go_together_are_refused(given, message):
    with pytest.raises(ClinsimError, match=message):
        StudyConfig(**given)


def test_a_study_of_pairs_says_that_it_is_untested_for_search(cross_study):
    report = (cross_study.out / "report.md").read_text()
    assert "untested for search" in report and "--search DIR" in report and "--search DIR" in cross_study.stdout
