"""Draws every figure of a report: the files for print, and the same drawings as SVG for the page."""

import html
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from matplotlib.figure import Figure

from clinsim.report import speedup
from clinsim.report.band_figure import draw_bands
from clinsim.report.canvas import COLUMN, WIDE, figure_files, figure_style, saved
from clinsim.report.chart import Chart, Mark
from clinsim.report.pair_chart import pair_chart
from clinsim.report.plot import DETAIL, draw_chart
from clinsim.report.search_charts import search_charts
from clinsim.results import Results

_GROUP = re.compile(r'<g id="([^"]*)">')


@dataclass(frozen=True)
class Picture:
    name: str
    title: str
    caption: str
    files: dict[str, bytes]
    views: dict[str, str] = field(default_factory=dict)  # inline SVG, for a wide screen and a narrow one
    has_details: bool = False


def draw_pictures(results: Results, only: Collection[str] | None = None) -> tuple[list[Picture], dict[str, bytes]]:
    """Those that open the report, and the files of the figure of error by band."""
    first_stage = results.first_stage
    charts = search_charts(results, first_stage, only) if first_stage else [pair_chart(results, only)]
    with figure_style():
        pictures = [_of_chart(chart) for chart in charts]
        if (only is None or results.recommended in only) and (stages := speedup.stages(results)):
            caption = speedup.caption(stages, results.budget_ms)
            files = figure_files("speedup", speedup.draw_speedup(stages, COLUMN, caption))
            views = {"small": _inline(speedup.draw_speedup(stages, COLUMN))}
            pictures.append(Picture("speedup", speedup.TITLE, caption, files, views))
        bands = None if first_stage else draw_bands(results, only)
        return pictures, figure_files("bands", bands) if bands else {}


def _of_chart(chart: Chart) -> Picture:
    files = figure_files(chart.name, draw_chart(chart, WIDE, headed=True))
    files |= figure_files(f"{chart.name}-column", draw_chart(replace(chart, recommended=None), COLUMN))
    marks = [*chart.marks, *chart.detail_marks]
    sizes = {"wide": WIDE, "narrow": COLUMN} if marks else {}
    views = {name: _inline(draw_chart(chart, size, details=True), marks) for name, size in sizes.items()}
    return Picture(chart.name, chart.title, chart.caption, files, views, bool(chart.detail_marks))


def _inline(figure: Figure, marks: Sequence[Mark] = ()) -> str:
    """Ids would repeat from one drawing to the next, so they become classes. A marker gains its hover text."""

    def group(found: re.Match[str]) -> str:
        kind, _, number = found[1].partition("-")
        if kind in ("mark", DETAIL) and number.isdigit():
            return f'<g class="{kind} point"><title>{html.escape(marks[int(number)].tip)}</title>'
        return f'<g class="{DETAIL if kind == DETAIL else found[1].rpartition("_")[0]}">'

    svg = saved(figure, "svg").decode()
    return _GROUP.sub(group, re.sub(r"<metadata>.*?</metadata>", "", svg[svg.index("<svg") :], flags=re.DOTALL))
