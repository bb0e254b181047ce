"""The plot for the page, as plotly.js's own JSON. Its legend is in the page, where long names can wrap."""

import html
import math
import textwrap
from typing import Any

from clinsim.report import formatting as fmt
from clinsim.report.chart import FRONTIER, GRID, INK, MUTED, SHAPES, Callout, Chart, Mark, Series

Json = dict[str, Any]

PLOT_HEIGHT, BELOW_PLOT, CALLOUT_LINE = 390, 54, 17  # pixels
SIZES = {"triangle-up": 11, "square": 9.5, "diamond": 9, "circle": 11}
FONT = "system-ui, -apple-system, 'Segoe UI', Roboto, sans-serif"


def web_figure(chart: Chart) -> Json:
    callout = chart.callout
    above = 24 + CALLOUT_LINE * (len(callout.heading) + len(callout.lines)) if callout else 12
    frontier = _trace(chart.frontier, mode="lines", line={"color": FRONTIER, "width": 8})
    # Controls go first, so that a student is drawn over its larger, hollow twin.
    order = sorted(enumerate(chart.series), key=lambda item: not item[1].hollow)
    links = [_links(series) | {"meta": index} for index, series in order]
    markers = [_markers(series) | {"meta": index} for index, series in order]
    axis = {"gridcolor": GRID, "linecolor": MUTED, "showline": True, "zeroline": False, "tickfont": {"color": MUTED}}
    layout = {
        "height": above + PLOT_HEIGHT + BELOW_PLOT,
        "margin": {"l": 64, "r": 16, "t": above, "b": BELOW_PLOT},
        "font": {"family": FONT, "size": 13, "color": INK},
        "showlegend": False,
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": "white", "font": {"color": INK}, "align": "left"},
        "xaxis": axis
        | _scale(chart.x_title, chart.axes.x_ticks)
        | {"type": "log", "range": [math.log10(x) for x in chart.axes.x_range]},
        "yaxis": axis | _scale(chart.y_title, chart.axes.y_ticks) | {"range": chart.axes.y_range},
        "shapes": [_required_line(chart)],
        "annotations": [_required_label(chart), *(_callout_labels(callout, chart) if callout else [])],
    }
    return {
        "data": [frontier, *links, *(_callout_marks(callout) if callout else []), *markers],
        "layout": layout,
        # The tool bar would cover the callout, and some versions put a button there that uploads the chart.
        "config": {"displayModeBar": False, "responsive": True, "doubleClick": "reset", "showTips": False},
    }


def _text(lines: list[str]) -> str:
    """Plotly reads tags in every string."""
    return "<br>".join(html.escape(line, quote=False) for line in lines)


def _scale(title: str, ticks: dict[float, str]) -> Json:
    return {"title": {"text": title}, "tickvals": list(ticks), "ticktext": list(ticks.values()), "tickangle": 0}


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
            "standoff": 8 if series.hollow else 6,
            "size": [size for link in series.links for size in (0, 9 * link.has_head, 0)],
            "color": series.colour,
            "opacity": 1,
            "line": {"width": 0},
        },
    }


def _markers(series: Series) -> Json:
    shapes = [SHAPES[mark.point.variant] for mark in series.marks]
    marker = {
        "symbol": shapes,
        "size": [SIZES[shape] + 3 * series.hollow for shape in shapes],
        "color": "white" if series.hollow else series.colour,
        "line": {"color": series.colour, "width": 1.5} if series.hollow else {"color": "white", "width": 0.8},
        "opacity": 1,
    }
    hover = [_hover(series, mark) for mark in series.marks]
    return _trace(series.marks, mode="markers", marker=marker, hovertext=hover, hoverinfo="text")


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


def _callout_marks(callout: Callout) -> list[Json]:
    ring = {"symbol": "circle-open", "size": 24, "color": INK, "line": {"width": 2}}
    traces = [_trace([callout.mark], mode="markers", marker=ring)]
    if callout.rerank:
        star = {"symbol": "star", "size": [0, 13], "color": INK, "opacity": 1, "line": {"width": 0}}
        line = {"color": INK, "width": 1.2, "dash": "2px,3px"}
        ends = [callout.mark.x, callout.rerank]
        traces.append(_trace([callout.mark] * 2, x=ends, mode="lines+markers", marker=star, line=line))
    return traces
