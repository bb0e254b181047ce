"""Draws a `Chart`, at any size. The plot grows taller until every name has room beside its point."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Polygon

from distill.report.canvas import LEADING, Sheet, Size, text_width, wrap
from distill.report.chart import GRID, HALO, INK, MUTED, WARNING, Chart, Frame, Line, Mark, stand_in_note

DETAIL = "detail"  # starts the id of whatever the page hides at first
_LONGEST_NAME = 40  # characters
_ROOMY_NAMES, _TALLEST_START = 12, 1.8  # more names than that make the plot taller, by up to this factor
_DOTTED: dict[str, Any] = {"linestyle": (0, (1.5, 2)), "color": MUTED, "alpha": 0.75}
_RING: dict[str, Any] = {"marker": "o", "mfc": HALO, "mec": INK, "mew": 1.2, "ls": ""}
_ANGLES = np.radians(np.arange(0, 360, 15))
_GAPS = np.array([0, 0.5, 1, 2, 3, 4.5, 6, 8, 11, 15])  # in lines of text
_FARTHEST_UNLED = 0.75
# Costs, in the same unit.
_CROSSING = 1.2  # a stroke under a name
_LEADER_CROSSING = 6.0  # a leader over a marker or a name
_MISTAKABLE, _OFF_AXIS = 1.5, 0.3
_ORDERS = (lambda one: -one.width, lambda one: -one.anchor[1], lambda one: one.anchor[0])


def draw_chart(chart: Chart, size: Size, headed: bool = False, details: bool = False) -> Figure:
    """Call it inside `figure_style`. Each marker's id ends in its place among `marks` and then `detail_marks`."""
    sheet, font = Sheet(size), size.font
    if not details:
        chart = replace(chart, detail_marks=[], detail_lines=[])
    if headed:
        sheet.write(chart.title, 1.4 * font, weight="bold")
        sheet.write(chart.source, 0.9 * font, MUTED)
    sheet.top += font * (1.9 if chart.upright else 0.8)
    left = size.margin + 4.9 * font
    crowding = max(1, sum(bool(mark.label) for mark in chart.marks) / _ROOMY_NAMES)
    width, height = size.width - left - size.margin - 1, size.plot_height * min(crowding, _TALLEST_START)
    while True:
        layout = _Layout(chart, Frame.around(chart, width, height), font)
        if (placed := layout.place()) is not None:
            break
        height *= 1.25
    top = sheet.top
    axes = sheet.add_axes(left, width, height)
    layout.draw(axes, placed)
    if chart.upright:
        half = text_width(chart.upright.label, font) / 2
        x = min(max(layout.frame.points([(chart.upright.at, 0)])[0, 0], half), width - half)
        sheet.put(chart.upright.label, left + x, top - 0.5 * font, font, ha="center")
    sheet.put(chart.y_title, size.margin, top + height / 2, font, rotation=90, ha="left", va="center")
    sheet.put(chart.x_title, left + width / 2, sheet.top + 3.1 * font, font, ha="center")
    sheet.top += 4.1 * font
    _write_key(sheet, chart)
    sheet.write(stand_in_note(mark.point for mark in chart.marks), 0.9 * font, MUTED)
    sheet.write(chart.notice, 0.9 * font, WARNING)
    return sheet.finish()


@dataclass(frozen=True)
class Wanted:
    anchor: tuple[float, float]
    radius: float  # of its marker
    width: float
    height: float


@dataclass(frozen=True)
class Placed:
    box: np.ndarray  # left, bottom, right, top
    leader: np.ndarray | None  # [2, 2], from its marker's edge to the box, if that is needed
    cost: float


class _Layout:
    """The axes are in points, so that what is measured here is what is drawn."""

    def __init__(self, chart: Chart, frame: Frame, font: float) -> None:
        self.chart, self.frame, self.font = chart, frame, font
        named = sorted((mark for mark in chart.marks if mark.label), key=lambda mark: not self._chosen(mark))
        self._names = [
            (self._lines(mark), self._weight(mark), mark.look.colour, frame.points([mark.at])[0], self._radius(mark))
            for mark in named
        ]
        for level in chart.levels:
            height = frame.points([(1, level.at)])[0, 1]
            lines = wrap(level.label[:_LONGEST_NAME], 0.6 * frame.width, font)
            self._names.append((lines, "normal", INK, np.array([0.2 * frame.width, height]), 1))

    def _chosen(self, mark: Mark) -> bool:
        return mark.point.id == self.chart.recommended

    def _weight(self, mark: Mark) -> str:
        return "bold" if self._chosen(mark) else "normal"

    def _radius(self, mark: Mark) -> float:
        return self.font * (0.95 if self._chosen(mark) else 0.55)

    def _lines(self, mark: Mark) -> list[str]:
        name = mark.label or ""
        name = name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 6]}…{name[-5:]}"
        return wrap(name, 0.62 * self.frame.width, self.font, self._weight(mark))

    def _bars(self, mark: Mark) -> Iterator[np.ndarray]:
        (x, y), points = mark.at, self.frame.points
        if mark.x_interval:
            yield points([(end, y) for end in mark.x_interval])
        if mark.y_interval:
            yield points([(x, end) for end in mark.y_interval])

    def _rules(self) -> Iterator[np.ndarray]:
        frame, upright = self.frame, self.chart.upright
        if upright:
            yield frame.points([(upright.at, y) for y in frame.y_range])
        for level in self.chart.levels:
            yield frame.points([(x, level.at) for x in frame.x_range])

    def place(self) -> list[Placed] | None:
        chart, frame, font = self.chart, self.frame, self.font
        marks = [*chart.marks, *chart.detail_marks]
        centres, radii = frame.points([mark.at for mark in marks]), np.array([[self._radius(one)] for one in marks])
        blocked = np.hstack([centres - radii, centres + radii]) if marks else np.empty((0, 4))
        paths = [*(frame.points(line.places) for line in chart.lines), *self._rules()]
        paths += [bar for mark in chart.marks for bar in self._bars(mark)]
        strokes = [np.linspace(a, b, 2 + int(math.dist(a, b) / 3)) for path in paths for a, b in pairwise(path)]
        wanted = [
            Wanted(tuple(at), radius, max(text_width(one, font, weight) for one in lines) + 3, len(lines) * 1.25 * font)
            for lines, weight, _, at, radius in self._names
        ]
        return place_labels(wanted, blocked, np.vstack([np.empty((0, 2)), *strokes]), (frame.width, frame.height), font)

    def draw(self, axes: Axes, placed: list[Placed]) -> None:
        chart, stroke = self.chart, self.font / 10
        self._draw_frame(axes)
        for rule in self._rules():
            axes.plot(*rule.T, color=INK, linestyle=(0, (5, 3)), linewidth=stroke, zorder=1.5)
        for number, line in enumerate(chart.detail_lines):
            gid = f"{DETAIL}-line-{number}"
            axes.plot(*self.frame.points(line.places).T, color=line.colour, lw=0.6 * stroke, alpha=0.6, gid=gid)
        for line in chart.lines:
            self._draw_line(axes, line)
        for number, mark in enumerate([*chart.marks, *chart.detail_marks]):
            hidden, at = number >= len(chart.marks), self.frame.points([mark.at])[0]
            for bar in self._bars(mark):
                axes.plot(*bar.T, color=mark.look.colour, lw=stroke, alpha=0.45, marker="", zorder=1.8)
            if self._chosen(mark):
                axes.plot(*at, ms=1.75 * self.font, zorder=1.9, **_RING)
            style = _marker(mark, self.font * (0.7 if hidden else 1))
            axes.plot(*at, gid=f"{DETAIL if hidden else 'mark'}-{number}", zorder=3 + bool(mark.label), **style)
        for (lines, weight, colour, *_), spot in zip(self._names, placed, strict=True):
            if spot.leader is not None:
                axes.plot(*spot.leader.T, color=colour, linewidth=0.5 * stroke, zorder=2.5)
            left, _, right, top = spot.box
            backing = {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 0}
            style = {"size": self.font, "weight": weight, "color": INK, "ha": "center", "bbox": backing}
            for row, text in enumerate(lines):
                axes.text((left + right) / 2, top - (0.9 + 1.25 * row) * self.font, text, zorder=5, **style)

    def _draw_frame(self, axes: Axes) -> None:
        frame = self.frame
        across, up = frame.x_ticks(self.font), frame.y_ticks
        axes.set_xticks(frame.points([(x, 0) for x in across])[:, 0], list(across.values()))
        axes.set_yticks(frame.points([(1, y) for y in up])[:, 1], list(up.values()))
        axes.set(xlim=(0, frame.width), ylim=(0, frame.height), axisbelow=True)
        axes.tick_params(colors=MUTED, length=0, pad=0.45 * self.font, labelsize=self.font)
        axes.grid(color=GRID, linewidth=0.08 * self.font)
        for side, spine in axes.spines.items():
            spine.set(visible=side in ("left", "bottom"), color=MUTED, linewidth=0.6)

    def _draw_line(self, axes: Axes, line: Line) -> None:
        path, font = self.frame.points(line.places), self.font
        style = _DOTTED | {"lw": 0.09 * font} if line.taught else {"color": line.colour, "lw": 0.15 * font}
        length = math.dist(path[0], path[-1])
        if line.arrow and length > 1.6 * font:  # between closer points, a head would hide the markers
            along = (path[-1] - path[0]) / length
            tip, wing = path[-1] - 0.5 * font * along, 0.27 * font * np.array([-along[1], along[0]])
            path[-1] = tip - 0.7 * font * along
            axes.add_artist(Polygon([tip, path[-1] + wing, path[-1] - wing], color=line.colour, lw=0, zorder=2))
        axes.plot(*path.T, zorder=2, **style)


def _marker(mark: Mark, font: float) -> dict[str, Any]:
    colour, shape = mark.look.colour, {"marker": mark.look.marker, "ls": ""}
    if mark.hollow:
        return shape | {"ms": 0.58 * font, "mfc": "white", "mec": colour, "mew": font / 10}
    return shape | {"ms": 0.85 * font, "mfc": colour, "mec": "white", "mew": font / 20}


def _write_key(sheet: Sheet, chart: Chart) -> None:
    size, font = sheet.size, 0.9 * sheet.size.font
    shown = [mark for mark in chart.marks if not mark.hollow]
    entries = {mark.look.name: _marker(mark, font) for mark in shown}
    if any(mark.hollow for mark in chart.marks):
        entries["hollow: before compression"] = {"marker": "o", "ms": 0.6 * font, "mfc": "white", "mec": MUTED}
    if any(line.taught for line in chart.lines):
        entries["teaches"] = _DOTTED | {"lw": 0.1 * font}
    if any(mark.point.id == chart.recommended for mark in shown):
        entries["recommended"] = _RING | {"ms": 1.1 * font}
    for mark in chart.detail_marks:
        entries.setdefault(mark.look.name, _marker(mark, font) | {"gid": f"{DETAIL}-key"})
    left = size.margin
    for name, style in entries.items():
        width = text_width(name, font) + 2.6 * font
        if left + width - font > size.width - size.margin:
            left, sheet.top = size.margin, sheet.top + LEADING * font
        xs = [left + 0.6 * font] if "marker" in style else [left, left + 1.2 * font]
        sheet.figure.add_artist(Line2D(xs, [sheet.top + 0.68 * font] * len(xs), transform=sheet.transform, **style))
        sheet.put(name, left + 1.5 * font, sheet.top + font, font, gid=style.get("gid"))
        left += width
    sheet.top += (LEADING + 0.3) * font


def place_labels(
    wanted: Sequence[Wanted], blocked: np.ndarray, strokes: np.ndarray, frame: tuple[float, float], line: float
) -> list[Placed] | None:
    """A place for each name beside its point, where it covers no other name and no marker. None if one has none.

    `blocked` is [boxes, 4], and `strokes` is [points, 2] along what is better left uncovered. All are in points.
    """
    places = range(len(wanted))
    orders = (places, *(sorted(places, key=lambda at: key(wanted[at])) for key in _ORDERS))
    tries = [placed for order in orders if (placed := _in_order(wanted, order, blocked, strokes, frame, line))]
    return min(tries, key=lambda placed: sum(one.cost for one in placed), default=None) if wanted else []


def _in_order(
    wanted: Sequence[Wanted],
    order: Sequence[int],
    blocked: np.ndarray,
    strokes: np.ndarray,
    frame: tuple[float, float],
    line: float,
) -> list[Placed] | None:
    """Gives each name in turn the cheapest place that is left."""
    placed, anchors = {}, np.array([one.anchor for one in wanted])
    for at in order:
        boxes, gaps, leaders = _candidates(wanted[at], line)
        inside = (boxes[:, :2] >= 1).all(axis=1) & (boxes[:, 2:] <= np.array(frame) - 1).all(axis=1)
        free = inside & ~_overlaps(boxes, blocked).any(axis=1)
        if not free.any():
            return None
        boxes, gaps, leaders = boxes[free], gaps[free], leaders[free]
        distances = np.linalg.norm(anchors.clip(boxes[:, None, :2], boxes[:, None, 2:]) - anchors, axis=2)
        mistakable = distances.argmin(axis=1) != at  # it lies nearer to another name's point
        led = mistakable | (gaps > _FARTHEST_UNLED)
        along = leaders[:, :1] + np.linspace(0.2, 1, 12)[None, :, None] * (leaders[:, 1:] - leaders[:, :1])
        crossed = _overlaps(np.tile(along.reshape(-1, 2), 2), blocked).any(axis=1).reshape(len(boxes), -1).mean(axis=1)
        covered = _overlaps(boxes, np.tile(strokes, 2)).sum(axis=1)
        cost = (
            gaps + _CROSSING * np.log1p(covered) + _LEADER_CROSSING * np.sqrt(crossed) * led + _MISTAKABLE * mistakable
        )
        best = int(cost.argmin())
        placed[at] = Placed(boxes[best], leaders[best] if led[best] else None, cost[best])
        blocked = np.vstack([blocked, boxes[best]])
        if led[best]:
            strokes = np.vstack([strokes, along[best]])
    return [placed[at] for at in range(len(wanted))]


def _candidates(one: Wanted, line: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Boxes all round the anchor: [n, 4]; what each one's distance costs: [n]; and its leader: [n, 2, 2]."""
    gaps, angles = (grid.ravel() for grid in np.meshgrid(_GAPS, _ANGLES))
    directions = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    outward = directions / np.abs(directions).max(axis=1, keepdims=True)  # on a square, as markers block squares
    near = one.anchor + outward * (one.radius + 0.5 + gaps * line)[:, None]
    half = np.array([one.width, one.height]) / 2
    centres = near + outward * half
    leaders = np.stack([one.anchor + directions * one.radius, near], axis=1)
    return np.hstack([centres - half, centres + half]), gaps + _OFF_AXIS * np.abs(outward).min(axis=1), leaders


def _overlaps(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """[boxes, others]"""
    meet = (boxes[:, None, :2] < others[None, :, 2:]) & (others[None, :, :2] < boxes[:, None, 2:])
    return meet[..., 0] & meet[..., 1]
