"""The plots of a search study: quality against latency, and quality against depth."""

from collections.abc import Collection
from dataclasses import replace

from clinsim.report import formatting as fmt
from clinsim.report.chart import Chart, Line, Mark, Rule, notice_of, source_line, starred
from clinsim.report.search_advice import figure_name, reach
from clinsim.results import FirstStageResult, Point, Results


def search_charts(results: Results, first_stage: FirstStageResult, only: Collection[str] | None = None) -> list[Chart]:
    marks = [_mark(point, first_stage) for point in results.points if only is None or point.id in only]
    latency = Chart(
        name="pareto",
        title="Quality against latency",
        caption="Up and to the left is better. Each point is at the depth that it can afford. Bars are 95% intervals "
        "of its change from the first stage.",
        x_title="p95 for one query on one core, ms (log scale)",
        y_title=figure_name(first_stage, "test").replace("test", "Test", 1),
        source=source_line(results),
        marks=marks,
        lines=[],
        upright=Rule(results.budget_ms, f"budget, {fmt.milliseconds(results.budget_ms)}"),
        level=Rule(first_stage.test.ndcg10, f"{fmt.one_line(first_stage.name)} alone"),
        recommended=results.recommended,
        notice=notice_of(results),
    )
    curves = [Line([(at.depth, at.test) for at in mark.point.by_depth or ()], mark.look.colour) for mark in marks]
    depth = replace(
        latency,
        name="depth",
        title="Quality against depth",
        caption="Each line ends at the depth that fits the budget. A cascade's depth is that of its slow model.",
        x_title="Candidates that the last model reranks (log scale)",
        marks=[replace(mark, at=line.places[-1], y_interval=None) for mark, line in zip(marks, curves, strict=True)],
        lines=curves,
        upright=None,
    )
    return [latency, depth]


def _mark(point: Point, first_stage: FirstStageResult) -> Mark:
    assert point.p95_ms and point.from_first_stage and point.test.ndcg10 is not None
    low, high = (first_stage.test.ndcg10 + end for end in point.from_first_stage["test"].interval)
    tip = (
        f"{fmt.one_line(point.id)}: {fmt.one_line(point.label)}\nnDCG@10: {fmt.score(point.test.ndcg10)}\n"
        f"Candidates: {reach(point)}\np95: {point.p95_ms:.0f} ms"
    )
    return Mark(point, (point.p95_ms, point.test.ndcg10), tip, starred(point, point.series), y_interval=(low, high))
