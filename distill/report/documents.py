"""report.html with its figures, and the same report as report.md for a repository or a ticket."""

import base64
import html
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from clinsim.display import markdown_text as escape
from clinsim.display import one_line
from distill.report import speedup
from distill.report.canvas import COLUMN, WIDE, figure_files, figure_style, saved
from distill.report.chart import Chart, Mark, notice_of
from distill.report.formatting import MODEL_LABELLED
from distill.report.plot import DETAIL, draw_chart
from distill.report.presenter import BeforeAfter, Presenter, byline, failure_notice, remarks, score_command
from distill.report.table import Table

_GROUP = re.compile(r'<g id="([^"]*)">')


@dataclass(frozen=True)
class Picture:
    name: str
    title: str
    caption: str
    files: dict[str, bytes]
    views: dict[str, str] = field(default_factory=dict)  # inline SVG, for a wide screen and a narrow one
    has_details: bool = False


def draw_pictures(presenter: Presenter, only: Collection[str] | None) -> tuple[list[Picture], dict[str, bytes]]:
    """Those that open the report, and the files of the figure of error by band."""
    results = presenter.results
    with figure_style():
        pictures = [_of_chart(chart) for chart in presenter.charts(only)]
        if (only is None or results.recommended in only) and (stages := presenter.speedup_stages()):
            caption = speedup.caption(stages, results.budget_ms)
            files = figure_files("speedup", speedup.draw_speedup(stages, COLUMN, caption))
            views = {"small": _inline(speedup.draw_speedup(stages, COLUMN))}
            pictures.append(Picture("speedup", speedup.TITLE, caption, files, views))
        bands = presenter.bands(only)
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


def to_html(presenter: Presenter, pictures: Sequence[Picture], tables: list[Table], bands_svg: bytes | None) -> str:
    """One file that needs no network and runs no script, since it may be opened inside a hospital."""
    templates = Environment(
        loader=PackageLoader("distill.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    results, advice = presenter.results, presenter.advice()
    bundle = advice.point.bundle if advice.point else None
    return templates.get_template("report.html").render(
        advice=advice,
        change=presenter.before_after(),
        one_line=one_line,
        bundle=bundle,
        command=bundle and score_command(Path(bundle)),
        cautions=presenter.cautions()[0],
        pictures=[one for one in pictures if one.views],
        bands_image=bands_svg and base64.b64encode(bands_svg).decode(),
        notice=notice_of(results),
        failure_notice=failure_notice(results),
        byline=byline(presenter),
        tables=tables,
        recommended=results.recommended,
        remarks=remarks(presenter),
    )


def to_markdown(presenter: Presenter, pictures: Sequence[Picture], tables: list[Table], has_bands: bool) -> str:
    results, advice = presenter.results, presenter.advice()
    blocks = [f"**{escape(advice.verdict)}**: {escape(advice.grounds)}"]
    if change := presenter.before_after():
        blocks += _before_after(change)
    if advice.point and advice.point.bundle:
        bundle = one_line(advice.point.bundle)
        blocks += [
            f"The bundle is {escape(bundle)}. Try it from the run's folder:",
            f"    {score_command(Path(bundle))}",
        ]
    for caution in presenter.cautions()[0]:
        blocks += [escape(caution.text), *([f"    {caution.command}"] if caution.command else [])]
    if results.data.model_labelled:
        blocks.append(f"> **{MODEL_LABELLED}**")
    blocks += [escape(line) for line in (failure_notice(results), byline(presenter)) if line]
    for one in pictures:
        blocks += [f"## {one.title}", f"![{one.title}]({one.name}.svg)", escape(one.caption)]
    for table in tables:
        content = [escape(table.caption), _table(table)]
        if table.name == "bands" and has_bands:
            content.insert(0, "![The main rows of the next table, as bars](bands.svg)")
        if table.folded:
            content = ["<details><summary>Show the table</summary>", *content, "</details>"]
        blocks += [f"## {table.title}", *content]
    for section in remarks(presenter):
        blocks += [f"## {section.title}", "\n".join(f"- {escape(item)}" for item in section.items)]
    return "\n\n".join(blocks) + "\n"


def _before_after(change: BeforeAfter) -> list[str]:
    lines = [
        ["", escape(f"Before: {change.before.label}"), escape(f"After: {change.after.label}"), "Change"],
        [":--", "--:", "--:", "--:"],
        *([escape(cell) for cell in (one.name, one.before, one.after, one.change)] for one in change.facts),
    ]
    return [_grid(lines), f"**Gained:** {escape(change.gained)}", f"**Given up:** {escape(change.given_up)}"]


def _table(table: Table) -> str:
    lines = [
        ["Model", *(escape(column.header) for column in table.columns)],
        [":--", *("--:" if column.numeric else ":--" for column in table.columns)],
    ]
    for group in table.groups:
        for row in group:
            lines.append([escape(row.model) if row is group[0] else "", *map(escape, row.texts)])
    return _grid(lines)


def _grid(lines: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
