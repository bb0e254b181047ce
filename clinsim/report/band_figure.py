"""Figure 2 of Chen et al. (2021): squared error in each fifth of the gold scale, a row for each model."""

import textwrap
from collections.abc import Collection

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from clinsim.report.chart import GRID, INK, LOOKS, MUTED, WARNING, notice_of
from clinsim.report.formatting import counted
from clinsim.report.ladders import full_label, ladders
from clinsim.report.wording import wording
from clinsim.results import Point, Results

_LABEL_WIDTH = 48  # characters
_INCHES_WIDE, _INCHES_A_LINE, _INCHES_ROUND = 10, 0.16, 1.7


def draw_bands(results: Results, only: Collection[str] | None = None) -> Figure | None:
    """Call it, and save the figure, inside `figure_style`."""
    kept = ([one for one in ladder if one.bands and (only is None or one.id in only)] for ladder in ladders(results))
    shown = [ladder for ladder in kept if ladder]
    if not shown:
        return None
    labels = [textwrap.wrap(full_label(results, ladder[0]), _LABEL_WIDTH, break_on_hyphens=False) for ladder in shown]
    row_height = _INCHES_A_LINE * (max(map(len, labels)) + 0.8)
    figure = Figure((_INCHES_WIDE, _INCHES_ROUND + row_height * len(shown)), layout="constrained")
    FigureCanvasAgg(figure)
    # Labels of yes or no fill only the outer two.
    bands = {place: band for place, band in enumerate(shown[0][0].bands) if band.count}
    [panels] = figure.subplots(1, len(bands), sharex=True, sharey=True, squeeze=False)
    for panel, (place, band) in zip(panels, bands.items(), strict=True):
        span = f"{wording(results).reference.capitalize()} {band.low:g} to {band.high:g}"
        panel.set_title(f"{span}\n{counted(band.count, 'pair')}", size=9.5, color=INK)
        _draw_panel(panel, shown, place)
    panels[0].set_yticks(range(len(shown)), ["\n".join(lines) for lines in labels], size=8.5, color=INK)
    panels[0].set(ylim=(len(shown) - 0.5, -0.5), xlim=(0, None))
    panels[len(bands) // 2].set_xlabel("Mean squared error on test (lower is better)", color=INK)
    figure.suptitle("Error by similarity band", size=14, weight="bold", color=INK)
    keys = [
        Patch(color=MUTED, alpha=0.6, label="first rung (before export)"),
        Line2D([], [], label="last rung (int8 where there is one)", marker="o", ms=4.5, color=INK, ls=""),
    ]
    if any(band.sd is not None for ladder in shown for band in ladder[0].bands):
        keys.append(Line2D([], [], label="SD over seeds", color=MUTED))
    notice = notice_of(results)
    legend = figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False, title=notice)
    legend.get_title().set_color(WARNING)
    return figure


def _draw_panel(panel: Axes, shown: list[list[Point]], place: int) -> None:
    for row, ladder in enumerate(shown):
        first, last = (ladder[end].bands[place] for end in (0, -1))
        if first.mse is None or last.mse is None:
            continue
        panel.barh(row, first.mse, 0.55, xerr=first.sd, color=LOOKS[ladder[0].role].colour, ecolor=MUTED, alpha=0.8)
        panel.plot(last.mse, row, marker="o", ms=4.5, color=INK, zorder=3)
    panel.xaxis.set_major_locator(MaxNLocator(3))
    panel.grid(axis="x", color=GRID)
    panel.set_axisbelow(True)
    panel.tick_params(colors=MUTED, length=0)
    for side, spine in panel.spines.items():
        spine.set(visible=side == "left", color=MUTED, linewidth=0.6)
