"""What a search study's report says: whether to rerank, with what, and what its figures rest on."""

import shlex
from pathlib import Path

from clinsim.report.formatting import counted, milliseconds, one_line, score
from clinsim.report.ladders import find
from clinsim.results import FirstStageResult, Gain, Point, Results

UNTESTED = "This bundle is untested for search, where a model of similarity can make BM25's ranking worse. To test it:"


def search_command(bundle: Path, program: str = "distill") -> str:
    return f"{shlex.quote(program)} evaluate {shlex.quote(str(bundle))} --search DIR"


def figure_name(first_stage: FirstStageResult, split: str) -> str:
    """Agreement with a teacher is never called by the name of a judged figure alone."""
    return f"{split} nDCG@10" + ("" if getattr(first_stage, split).judged else " against the teacher")


def _change(gain: Gain) -> str:
    return f"{gain.ndcg10:+.3f}; 95% interval {gain.interval[0]:+.3f} to {gain.interval[1]:+.3f}"


def reach(point: Point) -> str:
    return " then ".join(f"{depth:,}" for depth in point.depths or ())


def search_verdict(results: Results, first_stage: FirstStageResult) -> tuple[str, str, Point | None]:
    """The verdict, its grounds, and the point to deploy."""
    budget, chosen = milliseconds(results.budget_ms), find(results, results.recommended)
    if chosen:
        grounds = (
            f"{one_line(chosen.label)} has a {_against(chosen, first_stage, 'test')}. It reranks {reach(chosen)} "
            f"candidates with a p95 of {chosen.p95_ms:.0f} ms, within {budget}."
        )
        return f"Deploy {one_line(chosen.id)}", grounds, chosen
    grounds = f"nothing that fits {budget} clearly beats {first_stage.name} on {first_stage.dev.queries:,} dev queries."
    if nearest := max((one for one in results.points if one.fits), key=lambda one: one.dev.ndcg10 or 0, default=None):
        grounds += f" The nearest is {one_line(nearest.id)}, with a {_against(nearest, first_stage, 'dev')}."
    return "Do not rerank", grounds, None


def _against(point: Point, first_stage: FirstStageResult, split: str) -> str:
    return f"{figure_name(first_stage, split)} of {_figures(point, first_stage, split)}"


def _figures(point: Point, first_stage: FirstStageResult, split: str) -> str:
    assert point.from_first_stage is not None
    own, theirs = (score(getattr(one, split).ndcg10) for one in (point, first_stage))
    return f"{own}, where {first_stage.name} alone has {theirs} ({_change(point.from_first_stage[split])})"


def search_cautions(results: Results, first_stage: FirstStageResult) -> list[str]:
    lines, chosen = [], find(results, results.recommended)
    if results.core_shared:
        lines.append("Where the core was shared, p95 is in CPU time, and the clock would show more.")
    if not first_stage.dev.judged:
        lines.append(
            "Chosen by agreement with the teacher: dev has no judgments, so the teacher's own top ten stand for them. "
            f"That cannot show whether the teacher itself beats {first_stage.name}."
        )
    if not first_stage.test.judged:
        lines.append("Test has no judgments either, so no figure here is evidence of a better search.")
    if chosen and chosen.depths and chosen.depths[0] < results.candidates:
        lines.append(f"It cannot afford every candidate: pass budget_ms, or only the first {chosen.depths[0]:,}.")
    if (
        chosen
        and chosen.from_first_stage
        and first_stage.test.judged
        and chosen.from_first_stage["test"].interval[0] <= 0
    ):
        lines.append(f"Test does not confirm that it beats {first_stage.name}.")
    return lines


def search_method(results: Results, first_stage: FirstStageResult) -> list[str]:
    budget = milliseconds(results.budget_ms)
    return [
        f"Each model reranks as many of {first_stage.name}'s top {results.candidates:,} as it can afford in {budget}, "
        "and the rest keep their places. In a cascade, a slower model then reranks the best of those.",
        "p95 is by the clock, from raw text to ranking on one thread, over 20 dev queries that span the range of "
        "lengths. Depths leave a twentieth of the budget spare, and hold for this machine only. Given budget_ms, a "
        "bundle goes deeper on the queries that leave it time.",
        f"The recommendation is the best on dev among those whose gain over {first_stage.name} there is clearly above "
        "zero. Test judgments choose nothing, and no model learns from any judgment.",
        "nDCG@10, MRR and recall are trec_eval's. Intervals are 95%, by bootstrap over queries, and paired. Of "
        "several seeds, only the one that was kept is ranked.",
        f"The fingerprint of the pairs that checked the models against the teacher is {results.data.fingerprint}.",
    ]


def search_sizes(first_stage: FirstStageResult) -> str:
    return (
        f"{counted(first_stage.documents, 'document')}; {first_stage.dev.queries:,} dev and "
        f"{first_stage.test.queries:,} test queries"
    )


def card_figures(point: Point, results: Results) -> dict[str, str]:
    first_stage = results.first_stage
    assert first_stage is not None
    figures = {
        f"{figure_name(first_stage, split)} on {results.data.name}": _figures(point, first_stage, split)
        for split in ("dev", "test")
    }
    timed = {"Candidates reranked": reach(point), "p95 for one query": f"{point.p95_ms:.0f} ms"}
    return (
        {"Made for": "search: the query is the first text of a pair"}
        | figures
        | timed
        | {"Timed on": f"one core of {results.machine.cpu}"}
    )
