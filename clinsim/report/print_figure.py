"""The plot for print, in Matplotlib. The figure grows to hold its text, so that no length of name can crowd it."""

import io
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch, Rectangle
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Affine2D

from clinsim.report.band_figure import draw_bands
from clinsim.report.chart import (
    FRONTIER,
    FRONTIER_NAME,
    GRID,
    HALO,
    INK,
    MUTED,
    WARNING,
    Callout,
    Chart,
    Series,
)

# Lengths are in points, and vertical positions count down from the top of the figure.
WIDTH, MARGIN, AXES_LEFT, AXES_HEIGHT, BELOW_AXES = 720, 22, 66, 290, 50
TEXT_WIDTH = WIDTH - 2 * MARGIN
SIZE, LEADING, SWATCH = 9.5, 1.35, 22
MARKERS = {"triangle-up": ("^", 7.5), "square": ("s", 6), "diamond": ("D", 5.5), "circle": ("o", 7), "x": ("X", 9)}
STYLE: dict[str, Any] = {
    "font.size": SIZE,
    "text.parse_math": False,  # a name may hold dollar signs
    "text.hinting": "none",  # so that text is as wide in the PNG as it measures
    "svg.hashsalt": "clinsim",  # ids are random without it
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
}
UNDATED: dict[str, dict[str, Any]] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}
RING: dict[str, Any] = {"marker": "o", "markerfacecolor": HALO, "markeredgewidth": 1.6, "color": INK, "ls": ""}
STAR: dict[str, Any] = {"marker": "*", "markersize": 13, "mec": "white", "mew": 0.5, "color": INK, "ls": ""}
FRONTIER_LINE: dict[str, Any] = {"color": FRONTIER, "linewidth": 6, "solid_capstyle": "round"}


def render_figures(chart: Chart) -> dict[str, bytes]:
    """The bytes of each figure's files, by name."""
    files = {}
    with figure_style():
        for name, figure in (("pareto", draw_figure(chart)), ("bands", draw_bands(chart))):
            if figure is None:
                continue
            for extension, metadata in UNDATED.items():
                content = io.BytesIO()
                figure.savefig(content, format=extension, dpi=180, metadata=metadata)
                files[f"{name}.{extension}"] = content.getvalue()
    return files


@contextmanager
def figure_style() -> Iterator[None]:
    """Sets aside the user's matplotlibrc, which could turn on TeX or change the measured font."""
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables still show a name in any script
        yield


class _Sheet:
    """A figure that is filled from the top down, and whose height is known only at the end."""

    def __init__(self) -> None:
        self.figure = Figure()
        FigureCanvasAgg(self.figure)
        self.top: float = MARGIN
        self._flip = Affine2D().scale(1 / 72, -1 / 72)
        self.transform = self._flip + self.figure.dpi_scale_trans

    def write(self, text: str, left: float, width: float, size: float = SIZE, colour: str = INK, **style: Any) -> None:
        for line in _wrap(text, width, FontProperties(size=size, weight=style.get("weight", "normal"))):
            self.figure.text(left, self.top + size, line, size=size, transform=self.transform, color=colour, **style)
            self.top += size * LEADING

    def entry(self, text: str, left: float, width: float, style: dict[str, Any]) -> None:
        """One line of the legend. A style with a marker shows just that, and any other a stroke."""
        xs = [left + 8] if "marker" in style else [left + 3, left + 13]
        self.figure.add_artist(Line2D(xs, [self.top + 0.68 * SIZE] * len(xs), transform=self.transform, **style))
        self.write(text, left + SWATCH, width - SWATCH)
        self.top += 3

    def finish(self, axes: Axes, axes_top: float) -> Figure:
        height = round(self.top + MARGIN - 4)
        self.figure.set_size_inches(WIDTH / 72, height / 72)
        self._flip.translate(0, height / 72)
        bottom = height - axes_top - AXES_HEIGHT
        axes.set_position((AXES_LEFT / WIDTH, bottom / height, 1 - (AXES_LEFT + MARGIN) / WIDTH, AXES_HEIGHT / height))
        return self.figure


def draw_figure(chart: Chart) -> Figure:
    """Call it, and save the figure, inside `figure_style`."""
    sheet = _Sheet()
    sheet.write(chart.title, MARGIN, TEXT_WIDTH, 14, weight="bold")
    sheet.write(chart.subtitle, MARGIN, TEXT_WIDTH, colour=MUTED)
    if chart.notice:
        sheet.top += 2
        sheet.write(chart.notice, MARGIN, TEXT_WIDTH, colour=WARNING, weight="bold")
    sheet.top += 12
    axes = sheet.figure.add_axes((0, 0, 1, 1))
    _draw_frame(axes, chart)
    for series in chart.series:
        _draw_series(axes, series)
    if chart.callout:
        _write_callout(sheet, chart.callout, chart.axes.across(chart.callout.mark.x))
        _mark_callout(axes, chart.callout)
    axes_top = sheet.top
    sheet.top += AXES_HEIGHT + BELOW_AXES
    _write_legend(sheet, chart)
    sheet.write(chart.caption, MARGIN, TEXT_WIDTH, 8.5, colour=MUTED)
    return sheet.finish(axes, axes_top)


def _draw_frame(axes: Axes, chart: Chart) -> None:
    axes.set(xscale="log", xlim=chart.axes.x_range, ylim=chart.axes.y_range, axisbelow=True)
    axes.set_xticks(list(chart.axes.x_ticks), list(chart.axes.x_ticks.values()))
    axes.set_yticks(list(chart.axes.y_ticks), list(chart.axes.y_ticks.values()))
    axes.minorticks_off()
    axes.set_xlabel(chart.x_title, color=INK, labelpad=6)
    axes.set_ylabel(chart.y_title, color=INK, labelpad=6)
    axes.tick_params(colors=MUTED, length=0, pad=5)
    axes.grid(color=GRID)
    for side, spine in axes.spines.items():
        spine.set(visible=side in ("left", "bottom"), color=MUTED, linewidth=0.6)
    axes.plot([mark.x for mark in chart.frontier], [mark.y for mark in chart.frontier], zorder=1, **FRONTIER_LINE)
    axes.axvline(chart.required, color=INK, linestyle=(0, (5, 3)), linewidth=1, zorder=1.5)
    axes.annotate(
        chart.required_label,
        (chart.required, 0),
        (5 if chart.required_anchor == "left" else -5, 7),
        xycoords=("data", "axes fraction"),
        textcoords="offset points",
        ha=chart.required_anchor,
        color=INK,
    )


def _draw_series(axes: Axes, series: Series) -> None:
    for link in series.links:
        start, end = (link.start.x, link.start.y), (link.end.x, link.end.y)
        axes.plot(*zip(start, end, strict=True), color=series.colour, linewidth=1, ls=":" if series.hollow else "-")
        if link.has_head:
            head = FancyArrowPatch(start, end, arrowstyle="-|>", mutation_scale=13, shrinkB=5)
            axes.add_artist(head).set(color=series.colour, linewidth=0, zorder=2)
    for mark in series.marks:
        style = _marker(mark.shape, series.colour, series.hollow)
        axes.plot(mark.x, mark.y, zorder=3 if series.hollow else 4, **style)


def _marker(shape: str, colour: str, hollow: bool = False) -> dict[str, Any]:
    marker, size = MARKERS[shape]
    if hollow:
        return {"marker": marker, "ms": size + 2.5, "mfc": "white", "mec": colour, "mew": 1.1, "ls": ""}
    return {"marker": marker, "ms": size + 0.5, "mfc": colour, "mec": "white", "mew": 0.6, "ls": ""}


def _write_callout(sheet: _Sheet, callout: Callout, across: float) -> None:
    heading, body = FontProperties(size=11.5, weight="bold"), FontProperties(size=SIZE)
    widths = [_width(line, heading) for line in callout.heading] + [_width(line, body) for line in callout.lines]
    width = max(widths) + 16
    x = AXES_LEFT + across * (WIDTH - MARGIN - AXES_LEFT)
    left, top = max(MARGIN, min(x - width / 2, WIDTH - MARGIN - width)), sheet.top
    sheet.top += 5
    for line in callout.heading:
        sheet.write(line, left + 8, width, 11.5, weight="bold")
    for line in callout.lines:
        sheet.write(line, left + 8, width)
    sheet.top += 5
    box = Rectangle((left, top), width, sheet.top - top, fill=False, ec=INK, lw=1, transform=sheet.transform)
    sheet.figure.add_artist(box)


def _mark_callout(axes: Axes, callout: Callout) -> None:
    x, y = callout.mark.x, callout.mark.y
    leader = FancyArrowPatch((x, axes.get_ylim()[1]), (x, y), arrowstyle="-", shrinkA=0, shrinkB=9, color=INK, lw=1)
    axes.add_artist(leader)
    axes.plot(x, y, markersize=19, zorder=1.8, **RING)
    if callout.rerank:
        axes.plot([x, callout.rerank], [y, y], color=INK, linewidth=1, linestyle=":", zorder=2)
        axes.plot(callout.rerank, y, zorder=5, **STAR)


def _write_legend(sheet: _Sheet, chart: Chart) -> None:
    models = [(series.label, _marker(series.swatch, series.colour, series.hollow)) for series in chart.series]
    variants = [(name, _marker(shape, MUTED)) for name, shape in chart.shapes.items()]
    signs = [(FRONTIER_NAME, FRONTIER_LINE)] if len(chart.frontier) > 1 else []
    if chart.callout:
        signs.append((chart.callout.ring_name, RING | {"markersize": 11}))
        if chart.callout.rerank:
            signs.append((chart.callout.star_name, STAR))
    top = bottom = sheet.top
    for title, entries, left, width in (
        ("Model", models, MARGIN, 368),
        ("Variant", variants, 400, 100),
        ("Marks", signs, 505, WIDTH - MARGIN - 505),
    ):
        if entries:
            sheet.top = top
            sheet.write(title, left + 3, width, weight="bold")
            sheet.top += 3
            for text, style in entries:
                sheet.entry(text, left, width, style)
            bottom = max(bottom, sheet.top + 6)
    sheet.top = bottom


def _wrap(text: str, width: float, font: FontProperties) -> list[str]:
    """Wraps by measured width, since a count of characters says little about it."""
    characters = max(len(text), 1)
    while True:
        lines = textwrap.wrap(text, characters, break_on_hyphens=False)
        widest = max((_width(line, font) for line in lines), default=0)
        if widest <= width or characters == 1:
            return lines
        characters = max(1, min(characters - 1, int(characters * width / widest) + 3))


def _width(line: str, font: FontProperties) -> float:
    return text_to_path.get_text_width_height_descent(line, font, ismath=False)[0]
