"""The plots of a search study: quality against latency, and quality against depth."""

import io
import textwrap
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from clinsim.report.advice import MODEL_LABELLED
from clinsim.report.chart import COLOURS, GRID, HALO, INK, MUTED, WARNING
from clinsim.report.formatting import milliseconds, one_line
from clinsim.report.print_figure import UNDATED, figure_style
from clinsim.report.search_advice import figure_name, reach
from clinsim.results import FirstStageResult, Point, Results

_MARKERS = {"teacher": "s", "cascade": "D"}


@dataclass(frozen=True)
class Picture:
    name: str  # of its files
    title: str
    caption: str
    files: dict[str, bytes]  # by extension


def search_pictures(results: Results, first_stage: FirstStageResult) -> list[Picture]:
    plots = (
        (
            *("pareto", "Quality against latency", _draw_latency),
            "Each point is at the depth that it can afford. Bars are 95% intervals of its change from the first stage.",
        ),
        (
            *("depth", "Quality against depth", _draw_depth),
            "Each line ends at the depth that fits the budget. A cascade's depth is that of its slow model.",
        ),
    )
    pictures = []
    with figure_style():
        for name, title, draw, caption in plots:
            figure = Figure((9, 4.6 + 0.22 * len(results.points)), layout="constrained")
            figure.get_layout_engine().set(w_pad=0.15, h_pad=0.08)  # type: ignore[union-attr,call-arg]
            axes = figure.add_subplot(xscale="log")
            draw(axes, results, first_stage)
            _finish(figure, axes, title, results, first_stage)
            files = {}
            for extension, metadata in UNDATED.items():
                figure.savefig(content := io.BytesIO(), format=extension, dpi=180, metadata=metadata)
                files[extension] = content.getvalue()
            pictures.append(Picture(name, title, caption, files))
    return pictures


def _styled(results: Results) -> list[tuple[Point, dict[str, str]]]:
    return [
        (
            point,
            {
                "color": COLOURS[place % len(COLOURS)],
                "marker": _MARKERS.get(point.role, "o"),
                "label": textwrap.fill(f"{one_line(point.label).lstrip('_')}: {reach(point)} candidates", 110),
            },
        )
        for place, point in enumerate(results.points)
    ]


def _draw_latency(axes: Axes, results: Results, first_stage: FirstStageResult) -> None:
    for point, style in _styled(results):
        assert point.p95_ms and point.from_first_stage and point.test.ndcg10 is not None
        ends = [first_stage.test.ndcg10 + end for end in point.from_first_stage["test"].interval]
        axes.plot([point.p95_ms] * 2, ends, color=style["color"], alpha=0.5, linewidth=1.5)
        if point.id == results.recommended:
            ring = {"markersize": 16, "markerfacecolor": HALO, "color": INK, "label": "recommended, by dev"}
            axes.plot(point.p95_ms, point.test.ndcg10, "o", **ring)  # type: ignore[arg-type]
        axes.plot(point.p95_ms, point.test.ndcg10, linestyle="", markersize=8, **style)  # type: ignore[arg-type]
    axes.axvline(
        results.budget_ms, color=WARNING, linestyle=":", label=f"the budget, {milliseconds(results.budget_ms)}"
    )
    times = [results.budget_ms, *(point.p95_ms for point in results.points if point.p95_ms)]
    axes.set(xlim=(min(times) / 2, max(times) * 1.6), xlabel="p95 for one query on one core, ms (log scale)")


def _draw_depth(axes: Axes, results: Results, first_stage: FirstStageResult) -> None:
    for point, style in _styled(results):
        curve = point.by_depth or []
        axes.plot([at.depth for at in curve], [at.test for at in curve], markersize=4, **style)  # type: ignore[arg-type]
    axes.set_xlabel("Candidates that the last model reranks (log scale)")


def _finish(figure: Figure, axes: Axes, title: str, results: Results, first_stage: FirstStageResult) -> None:
    axes.axhline(first_stage.test.ndcg10, color=MUTED, linestyle="--", label=f"{first_stage.name} alone")
    axes.set_ylabel(figure_name(first_stage, "test").replace("test", "Test", 1))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid(color=GRID)
    axes.spines[["top", "right"]].set_visible(False)
    lines = [one_line(f"Data: {results.data.name}. Timed on one core of {results.machine.cpu}.")]
    axes.set_title("\n".join(lines + [MODEL_LABELLED] * results.data.model_labelled), loc="left", size=9.5, color=MUTED)
    figure.suptitle(title, x=0.02, ha="left", size=14, weight="bold")
    figure.legend(loc="outside lower left", frameon=False, labelspacing=0.7)
