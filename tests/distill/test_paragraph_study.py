"""One tiny search study on paragraphs, and the choice of the cheapest depth."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import clinsim
from clinsim.evaluation.ranking import ndcg10, reranked
from clinsim.runtime.plain_text import PlainText
from clinsim.search.collection import FirstStage
from clinsim.search.loading import load_collection
from clinsim.timing.capacity import Trials
from distill import StudyConfig
from distill.entry import check_study
from distill.exporting import export_model
from distill.results import read_results
from distill.study.running.runner import Runner
from distill.study.steps import depths
from distill.study.steps.depths import Route
from distill.study.steps.labelling import LabelShard, QueryPairs
from distill.study.steps.pruning import RankParts
from distill.tasks.search_routes import cheapest_depths, explored, heeding_first_stage
from tests.searches import TEACHER, run_by_set_clock, search_values
from tests.shortcuts import SMALL_PRUNING, run_under

SELECTING, PRUNED = (TEACHER.replace("int8", f"passages40{end}-int8") for end in ("", "-pruned3"))


@pytest.fixture(scope="module")
def values(once, tiny):
    short = search_values(once, tiny)

    def join(folder):
        """Each document becomes the middle sentence of a paragraph."""
        corpus = shutil.copytree(short["search"], folder / "paragraphs") / "corpus.tsv"
        header, *rows = corpus.read_text().splitlines()
        cells = [row.rpartition("\t") for row in rows]
        rows = [f"{name}\t{cells[at - 7][2]} {text} {cells[at - 50][2]}" for at, (name, _, text) in enumerate(cells)]
        corpus.write_text("\n".join([header, *rows]) + "\n")

    settings = short["settings"] | SMALL_PRUNING | {"passages": {"budgets": [40, 5000]}}
    return short | {"search": str(once("paragraphs", join) / "paragraphs"), "prune": None, "settings": settings}


@pytest.fixture(scope="module")
def study(once, values):
    return once("paragraph-search", lambda root: run_by_set_clock(root, values))


def ndcg_of(model, values):
    corpus, each = load_collection(values["search"]), []
    first_stage = FirstStage(corpus)
    for name, grades in corpus.judgments["test"].items():
        found = first_stage.hits(name, 20)
        ranking = model.rerank(corpus.queries[name], [corpus.texts[at] for at in found])
        each.append(ndcg10(reranked(found, [hit.index for hit in ranking]), grades))
    return np.mean(each)


def test_paragraphs_get_a_token_budget_which_is_then_pruned_and_can_end_a_cascade(study, values):
    results = read_results(study / "run")
    assert [(one.id, one.role, one.made_from, one.max_tokens_per_doc) for one in results.points[1:3]] == [
        (SELECTING, "passages", TEACHER, 40),
        (PRUNED, "pruned", SELECTING, 40),
    ]
    cascade = results.point("matcher-passages40-pruned3-cascade")
    assert cascade.members == ["matcher-int8", PRUNED] and len(results.points) == 7
    folder = study / "run" / cascade.bundle
    assert "up to 40 tokens" in (folder / "slow/README.md").read_text()
    assert "Scores the relevance" in (folder / "fast/README.md").read_text()
    assert cascade.test.ndcg10 == pytest.approx(ndcg_of(clinsim.load(folder), values), abs=0.005)


def test_pruning_reads_what_the_bundle_will_and_the_student_whole_documents(study, values, monkeypatch):
    monkeypatch.setenv("CLINSIM_STORE", str(study / "store"))
    config = StudyConfig(**values)
    steps, documents = Runner(config, check_study(config)).steps, set(load_collection(config.search).texts)
    (ranking,) = (step for step in steps if isinstance(step, RankParts))
    teacher = clinsim.load(study / "run/bundles" / TEACHER)
    read = [text for _, text in ranking.pairs.texts[:50]]
    assert [teacher.truncate(text, 40) for text in read] == read and len(set(read) - documents) > 25
    assert {text for step in steps if isinstance(step, QueryPairs) for _, text in step.pairs} <= documents
    assert {step.bundle.max_tokens for step in steps if isinstance(step, LabelShard)} == {40}


def test_a_cascades_models_tokenize_a_long_text_once(study, values, monkeypatch):
    folder, corpus = study / "run/bundles/matcher-passages40-cascade", load_collection(values["search"]).texts
    model, fast = clinsim.load(folder, exact=True), clinsim.load(folder / "fast", exact=True)
    texts = [" ".join(corpus[at : at + 3]) for at in range(0, 18, 3)]
    whole = [hit for hit in fast.rerank("chest pain", texts) if not hit.spans]
    texts = [texts[hit.index] for hit in whole]
    assert len(whole) > 2 and [hit.score for hit in whole] == list(fast.score(("chest pain", one) for one in texts))
    seen, ids = [], PlainText.ids
    monkeypatch.setattr(PlainText, "ids", lambda plain, text: seen.append(text) or ids(plain, text))
    ranking = model.rerank("chest pain", texts, depth=1)
    assert [bool(hit.spans) for hit in ranking] == [True] + [False] * (len(texts) - 1)
    assert sum(map(len, seen)) < sum(map(len, texts)) + 300  # and again, the one selection


def test_the_line_to_reach_is_the_teacher_on_every_candidate(study, values):
    teacher = clinsim.load(study / "run/bundles" / TEACHER, windows=True)
    assert read_results(study / "run").full_depth.ndcg10 == pytest.approx(ndcg_of(teacher, values))
    assert "teacher on all 20" in (study / "run/report.html").read_text()


def test_compress_tries_token_budgets_and_refuses_one_that_loses_the_order(study, values, tmp_path, quickly):
    shutil.copytree(study / "store", tmp_path / "store")
    settings = values["settings"] | {"compress": {"hits": 4, "fewest_queries": 6, "most_queries": 6}}
    run_under(tmp_path, **values | {"compress": True, "student": (), "prune": 3, "keep": 0.999, "settings": settings})
    results = read_results(tmp_path / "run")
    made = {(point.role, point.max_tokens_per_doc) for point in results.points}
    assert made == {("teacher", None), ("pruned", None), ("passages", 40), ("pruned", 40)}
    assert results.point(results.recommended).max_tokens_per_doc is None
    assert "best 40 tokens, pruned to 1/3" in (tmp_path / "run/report.md").read_text()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLINSIM_STORE", str(tmp_path / "store"))
        export_model(f"{tmp_path / 'run'}:{SELECTING}", tmp_path / "float", activation=None, scale=None, offline=True)
    assert clinsim.load(tmp_path / "float").max_tokens_per_doc == 40


def test_each_route_stops_at_the_least_depth_that_is_as_good_on_dev():
    curves = {0: {10: 0.50, 12: 0.56, 15: 0.597, 20: 0.59, 25: 0.6}, 1: {10: 0.5, 12: 0.52, 15: 0.521}, 2: {4: 0.3}}
    routes = [Route(models=(model,), depths=(max(curve),)) for model, curve in curves.items()]
    chosen, good = cheapest_depths(routes, lambda route: curves[route.models[0]][route.depths[0]])
    assert [(route.depths[0], route.enough) for route in chosen] == [(15, True), (12, True), (4, False)]
    assert good == pytest.approx(0.595)


@pytest.mark.parametrize(("alone", "weight"), [(0.9, None), (0.7, 2)])
def test_only_a_fast_model_that_is_behind_the_first_stage_joins_its_order(alone, weight):
    def quality(route):
        return {None: alone, 2: 0.95}.get(route.first_stage_weight, 0.85) if route.models else 0.8

    cascade = Route(models=(1, 0), depths=(100, 10), share=0.5)
    assert heeding_first_stage(cascade, quality).first_stage_weight == weight


def test_a_route_is_read_no_deeper_once_doubling_its_depth_gains_nothing():
    read, routes = {}, [Route(models=(model,), depths=(90,)) for model in (0, 1)]

    def fill(trials):
        read.update({trial.models[0]: trial.depths[0] for trial in trials})

    found = explored(routes, fill, lambda route: min(route.depths[0], (15, 1000)[route.models[0]]))
    assert [(route.depths[0], route.enough) for route in found] == [(30, True), (90, False)] and read == {0: 30, 1: 90}


def test_a_slow_spell_of_the_machine_falls_on_every_route(tmp_path, monkeypatch):
    spent = []  # seconds for each query

    def rerank(query, candidates):
        spent.append(len(candidates) * (0.011 if len(spent) < 20 else 0.022))

    class SetTrials(Trials):
        core_shared = False

    monkeypatch.setattr(depths, "Model", lambda folder: SimpleNamespace(rerank=rerank))
    monkeypatch.setattr(depths, "Trials", lambda budget: SetTrials(budget, clock=lambda: sum(spent)))
    latency = SimpleNamespace(models=("one", "its twin"), requests=(("query", ("text",) * 100),) * 20, budget_ms=300)
    routes = tuple(Route(models=(model,), depths=(25,)) for model in (0, 1))
    depths.FitDepths(latency, routes, 100, title="").run(SimpleNamespace(folder=str, out=tmp_path))
    timed = depths.Timed.model_validate_json((tmp_path / "depths.json").read_bytes())
    assert [(route.depths, round(route.p95_ms)) for route in timed.routes] == [((12,), 264)] * 2
