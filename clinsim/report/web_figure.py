"""The plot for the page, as plotly.js's own JSON. Its legend is in the page, where long names can wrap."""

import html
import math
import textwrap
from typing import Any

from clinsim.report import formatting as fmt
from clinsim.report.chart import FRONTIER, GRID, HALO, INK, MUTED, WARNING, Callout, Chart, Mark, Series

Json = dict[str, Any]

PLOT_HEIGHT, BELOW_PLOT, CALLOUT_LINE = 390, 54, 17  # pixels
SIZES = {"triangle-up": 11, "square": 9.5, "diamond": 9, "circle": 11, "x": 12}
FONT = "system-ui, -apple-system, 'Segoe UI', Roboto, sans-serif"


def web_figure(chart: Chart) -> Json:
    callout = chart.callout
    above = 24 + CALLOUT_LINE * (len(callout.heading) + len(callout.lines)) if callout else 12
    below = BELOW_PLOT + (24 if chart.notice else 0)
    frontier = _trace(chart.frontier, mode="lines", line={"color": FRONTIER, "width": 8})
    # Controls go first, so that a student is drawn over its larger, hollow twin.
    order = sorted(enumerate(chart.series), key=lambda item: not item[1].hollow)
    links = [_links(series) | {"meta": index} for index, series in order]
    markers = [_markers(series) | {"meta": index} for index, series in order]
    axis = {"gridcolor": GRID, "linecolor": MUTED, "showline": True, "zeroline": False, "tickfont": {"color": MUTED}}
    layout = {
        "height": above + PLOT_HEIGHT + below,
        "margin": {"l": 64, "r": 30, "t": above, "b": below},
        "font": {"family": FONT, "size": 13, "color": INK},
        "showlegend": False,
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": "white", "font": {"color": INK}, "align": "left"},
        "xaxis": axis
        | _scale(chart.x_title, chart.axes.x_ticks)
        | {"type": "log", "range": [math.log10(x) for x in chart.axes.x_range]},
        "yaxis": axis | _scale(chart.y_title, chart.axes.y_ticks) | {"range": chart.axes.y_range},
        "shapes": [_required_line(chart)],
        "annotations": [_required_label(chart), *_notice(chart), *(_callout_labels(callout, chart) if callout else [])],
    }
    return {
        "data": [frontier, *_ring(callout), *links, *markers, *_star(callout)],
        "layout": layout,
        # The tool bar would cover the callout, and some versions put a button there that uploads the chart.
        "config": {
            "displayModeBar": False,
            "responsive": True,
            "doubleClick": "reset",
            "showTips": False,
            "typesetMath": False,
        },
    }


def _text(lines: list[str]) -> str:
    """Plotly reads tags in every string."""
    return "<br>".join(html.escape(line, quote=False) for line in lines)


def _scale(title: str, ticks: dict[float, str]) -> Json:
    return {
        "title": {"text": title, "font": {"size": 13}, "standoff": 10},
        "tickvals": list(ticks),
        "ticktext": list(ticks.values()),
        "tickangle": 0,
    }


def _trace(marks: list[Mark], **settings: Any) -> Json:
    return {"x": [mark.x for mark in marks], "y": [mark.y for mark in marks], "hoverinfo": "skip"} | settings


def _links(series: Series) -> Json:
    """Each link is its start, its end and a gap. Only an end has a marker: the head, turned along the line."""
    return {
        "x": [x for link in series.links for x in (link.start.x, link.end.x, None)],
        "y": [y for link in series.links for y in (link.start.y, link.end.y, None)],
        "mode": "lines+markers",
        "hoverinfo": "skip",
        "line": {"color": series.colour, "width": 1.4, "dash": "2px,3px" if series.hollow else "solid"},
        "marker": {
            "symbol": "arrow",
            "angleref": "previous",
            "standoff": 7,
            "size": [size for link in series.links for size in (0, 12 * link.has_head, 0)],
            "color": series.colour,
            "opacity": 1,
            "line": {"width": 0},
        },
    }


def _markers(series: Series) -> Json:
    shapes = [mark.shape for mark in series.marks]
    marker = {
        "symbol": shapes,
        "size": [SIZES[shape] + 3 * series.hollow for shape in shapes],
        "color": "white" if series.hollow else series.colour,
        "line": {"color": series.colour, "width": 1.5} if series.hollow else {"color": "white", "width": 0.8},
        "opacity": 1,
    }
    hover = [_hover(series, mark) for mark in series.marks]
    ids = [mark.point.id for mark in series.marks]
    return _trace(series.marks, ids=ids, mode="markers", marker=marker, hovertext=hover, hoverinfo="text")


def _hover(series: Series, mark: Mark) -> str:
    point = mark.point
    facts = [
        f"Variant: {point.variant}",
        f"Test Pearson: {fmt.score(mark.y)} ({fmt.score_range(point.test_interval)})",
        f"Pairs: {fmt.amount(mark.x)}",
        *([] if point.rerank_in_budget is None else [f"Candidates reranked: {fmt.count(point.rerank_in_budget)}"]),
        f"Size: {fmt.amount(point.size_mb)} MB",
    ]
    return f"<b>{_text(textwrap.wrap(series.label, 44, break_on_hyphens=False))}</b><br>{_text(facts)}"


def _required_line(chart: Chart) -> Json:
    line = {"color": INK, "width": 1.2, "dash": "7px,4px"}
    x = chart.required
    return {"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1, "line": line}


def _required_label(chart: Chart) -> Json:
    return _label(chart.required_label, chart.required, 0) | {
        "xanchor": chart.required_anchor,
        "xshift": 5 if chart.required_anchor == "left" else -5,
        "yshift": 4,
    }


def _notice(chart: Chart) -> list[Json]:
    """Part of the plot, so that it stays with a screenshot."""
    if not chart.notice:
        return []
    place = {"xref": "paper", "x": 0.5, "yref": "paper", "y": 0, "yanchor": "top", "yshift": -BELOW_PLOT}
    return [place | {"text": chart.notice, "font": {"size": 12, "color": WARNING}, "showarrow": False}]


def _callout_labels(callout: Callout, chart: Chart) -> list[Json]:
    box = _label(f"<b>{_text(callout.heading)}</b><br>{_text(callout.lines)}", callout.mark.x, 1) | {
        "xanchor": callout.anchor,
        "xshift": {"left": -14, "center": 0, "right": 14}[callout.anchor],
        "align": "left",
        "bgcolor": "white",
        "bordercolor": INK,
        "borderpad": 7,
    }
    x = math.log10(callout.mark.x)
    leader = {"text": "", "x": x, "y": callout.mark.y, "axref": "x", "ax": x, "ayref": "y", "ay": chart.axes.y_range[1]}
    return [leader | {"arrowhead": 0, "arrowwidth": 1.2, "arrowcolor": INK, "standoff": 12}, box]


def _label(text: str, x: float, height: float) -> Json:
    # On a log axis, Plotly places annotations by the logarithm, though shapes and traces by the value.
    return {"text": text, "x": math.log10(x), "yref": "paper", "y": height, "yanchor": "bottom", "showarrow": False}


def _ring(callout: Callout | None) -> list[Json]:
    ring = {"size": 25, "color": HALO, "line": {"color": INK, "width": 2}}
    return [_trace([callout.mark], mode="markers", marker=ring)] if callout else []


def _star(callout: Callout | None) -> list[Json]:
    if not callout or not callout.rerank:
        return []
    star = {"symbol": "star", "size": [0, 14], "color": INK, "opacity": 1, "line": {"color": "white", "width": 0.6}}
    line = {"color": INK, "width": 1.2, "dash": "2px,3px"}
    return [
        _trace([callout.mark] * 2, x=[callout.mark.x, callout.rerank], mode="lines+markers", marker=star, line=line)
    ]
