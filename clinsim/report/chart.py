"""What the Pareto plot shows, worked out once for both drawing libraries.

Rungs crowd each other and a control sits on its student, so labels beside points would collide. Colour names the
model and shape the variant. Only two things are labelled directly, each in a strip that holds no point.
"""

import math
import textwrap
from dataclasses import dataclass
from typing import Literal

from clinsim.report.advice import MODEL_LABELLED, Advice, advise
from clinsim.report.formatting import amount, count, counted, milliseconds, one_line, score
from clinsim.report.ladders import full_label, ladders, student_of
from clinsim.report.wording import wording
from clinsim.results import Point, Results
from clinsim.rungs import RUNGS

# The first five are Okabe and Ito's, which stay apart under colour blindness; most studies need no more.
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#6a3d9a", "#7f4f24", "#8a9a00", "#b2182b", "#1b2a6b", "#707070"),
    *("#00b3b3", "#e7298a", "#1b5e20", "#9e8fe0", "#c49a6c", "#000000"),
)
INK, MUTED, GRID, FRONTIER, WARNING = "#1a202c", "#566070", "#e9ecf0", "#d9dee6", "#9a3412"
PEER_SHAPE = "x"  # another tool's model is on no ladder of ours
HALO = "#ffe98a"  # fills the ring, which would otherwise pass for a control
FRONTIER_NAME = "frontier, chosen on dev"
CALLOUT_WIDTH = 54  # characters
SHORTEST_ARROW = 0.027  # of the plot's width; between closer rungs a head would hide the markers
ASPECT = 0.45  # about the plot's height over its width

Anchor = Literal["left", "center", "right"]


@dataclass(frozen=True)
class Mark:
    point: Point
    x: float
    y: float

    @property
    def shape(self) -> str:
        return PEER_SHAPE if self.point.role == "peer" else RUNGS[self.point.variant].marker


@dataclass(frozen=True)
class Link:
    start: Mark
    end: Mark
    has_head: bool


@dataclass(frozen=True)
class Series:
    label: str
    colour: str
    hollow: bool  # a control: drawn in its student's colour, and larger, so that both show where they coincide
    marks: list[Mark]
    links: list[Link]

    @property
    def swatch(self) -> str:
        return PEER_SHAPE if self.marks[0].shape == PEER_SHAPE else "circle"


@dataclass(frozen=True)
class Callout:
    """Sits above the plot, with a line down to a ring around its point. A star marks the rerank figure."""

    mark: Mark
    rerank: int | None
    heading: list[str]
    lines: list[str]
    anchor: Anchor
    ring_name: str
    star_name: str


@dataclass(frozen=True)
class Axes:
    x_range: tuple[float, float]
    y_range: tuple[float, float]

    def across(self, x: float) -> float:
        low, high = self.x_range
        return math.log(x / low) / math.log(high / low)

    def distance(self, start: Mark, end: Mark) -> float:
        rise = (end.y - start.y) / (self.y_range[1] - self.y_range[0])
        return math.hypot(self.across(end.x) - self.across(start.x), rise * ASPECT)

    @property
    def x_ticks(self) -> dict[float, str]:
        low, high = (math.log10(x) for x in self.x_range)
        steps = (1, 2, 5) if high - low <= 3 else (1, 3) if high - low <= 5 else (1,)
        ticks = [step * 10.0**power for power in range(math.floor(low), math.ceil(high)) for step in steps]
        return {x: f"{x:,.0f}" if x >= 1 else f"{x:g}" for x in ticks if 0.01 < self.across(x) <= 1}

    @property
    def y_ticks(self) -> dict[float, str]:
        low, high = self.y_range
        step = next(step for step in (0.01, 0.02, 0.05, 0.1, 0.2, 0.5) if (high - low) / step <= 8)
        ticks = [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]
        return {y: f"{y:.2f}" for y in ticks if abs(y) < 1.001}


@dataclass(frozen=True)
class Chart:
    title: str
    subtitle: str
    notice: str | None
    caption: str
    x_title: str
    y_title: str
    axes: Axes
    series: list[Series]
    shapes: dict[str, str]  # those in use, by what they stand for
    frontier: list[Mark]
    required: int
    required_label: str
    required_anchor: Anchor
    callout: Callout | None


def plan_chart(results: Results) -> Chart:
    marks = {
        point.id: Mark(point, point.pairs_in_budget, point.test.pearson)
        for point in results.points
        if point.test.pearson is not None and point.pairs_in_budget > 0
    }
    advice = advise(results)
    chosen = marks.get(advice.point.id) if advice.point else None
    required = max(results.candidates, 1)
    speeds = [required, *(mark.x for mark in marks.values())]
    if chosen and chosen.point.rerank_in_budget:
        speeds.append(chosen.point.rerank_in_budget)
    axes = _axes(speeds, [mark.y for mark in marks.values()])
    callout = _callout(results, advice, chosen, axes) if chosen else None
    budget = milliseconds(results.budget_ms)
    return Chart(
        title=f"{wording(results).quality} against speed in {budget}",
        subtitle=one_line(f"Data: {results.data.name}. Timed on one core of {results.machine.cpu}."),
        notice=MODEL_LABELLED if results.data.model_labelled else None,
        caption=_caption(results, callout, len(marks)),
        x_title=f"Pairs scored in {budget} on one core (log scale; right is faster)",
        y_title=f"Test {wording(results).pearson}",
        axes=axes,
        series=_series(results, marks, axes),
        shapes={
            name: shape
            for name, shape in (*((variant, rung.marker) for variant, rung in RUNGS.items()), ("peer", PEER_SHAPE))
            if any(mark.shape == shape for mark in marks.values())
        },
        frontier=sorted((mark for mark in marks.values() if mark.point.on_frontier), key=lambda mark: mark.x),
        required=required,
        required_label=f"{counted(results.candidates, 'candidate')} required",
        required_anchor="left" if axes.across(required) < 0.7 else "right",
        callout=callout,
    )


def _axes(speeds: list[float], accuracies: list[float]) -> Axes:
    low, high = math.log10(min(speeds)), math.log10(max(speeds))
    pad = max(0.05 * (high - low), (1.2 - (high - low)) / 2)  # 1.2 decades hold at least three ticks
    x_range = (10 ** (low - pad), 10 ** (high + pad))
    if not accuracies:
        return Axes(x_range, (0.0, 1.0))
    middle = (min(accuracies) + max(accuracies)) / 2
    span = max(max(accuracies) - min(accuracies), 0.04)  # a narrower axis would make noise look like a difference
    return Axes(x_range, (middle - 0.66 * span, middle + 0.59 * span))  # the room below is for the line's label


def _series(results: Results, marks: dict[str, Mark], axes: Axes) -> list[Series]:
    colours: dict[str, str] = {}
    drawn = []
    for ladder in ladders(results):
        own = [marks[point.id] for point in ladder if point.id in marks]
        if not own:
            continue
        first = own[0].point
        student = student_of(results, first)
        # A second control gets a colour of its own, or the two would look alike.
        family = student.series if student and student.assistant_control != first.series else first.series
        colour = colours.setdefault(family, COLOURS[len(colours) % len(COLOURS)])
        ends = [(marks[mark.point.parent], mark) for mark in own if mark.point.parent in marks]
        links = [Link(start, end, axes.distance(start, end) >= SHORTEST_ARROW) for start, end in ends]
        drawn.append(Series(full_label(results, first), colour, first.role == "control", own, links))
    return drawn


def _callout(results: Results, advice: Advice, mark: Mark, axes: Axes) -> Callout:
    point = mark.point
    heading = advice.verdict if advice.fits else f"Nothing fits. Nearest: {one_line(point.id)}"
    lines = textwrap.wrap(one_line(point.label), CALLOUT_WIDTH)
    mean = "Mean Pearson" if len(point.seeds) > 1 else "Pearson"
    lines.append(f"○ {mean} {score(mark.y)} at {amount(mark.x)} pairs in {milliseconds(results.budget_ms)}")
    if point.rerank_in_budget is not None:
        star = "★ " if point.rerank_in_budget else ""  # zero has no place on a log axis
        reach = counted(point.rerank_in_budget, "candidate")
        lines.append(f"{star}Reranks {reach}, {count(results.candidates)} required")
    across = axes.across(mark.x)
    return Callout(
        mark=mark,
        rerank=point.rerank_in_budget or None,
        heading=textwrap.wrap(heading, CALLOUT_WIDTH - 14),
        lines=lines,
        anchor="left" if across < 0.36 else "right" if across > 0.64 else "center",
        ring_name="recommended" if advice.fits else "nearest to fitting",
        star_name="candidates that it reranks",
    )


def _caption(results: Results, callout: Callout | None, plotted: int) -> str:
    sentences = ["Up and to the right is better. Arrows follow each model from one variant to the next."]
    if not plotted:
        sentences = ["No model has a result to plot."]
    if callout and callout.rerank:
        sentences.append("A model fits when its star, the candidates it reranks for one query, reaches the line.")
        if callout.rerank > 1.25 * callout.mark.x:
            sentences.append("It can lie well right of the ring, since a two-tower model encodes the query only once.")
    if left_out := len(results.points) - plotted:
        sentences.append(f"Not plotted: {counted(left_out, 'point')} with constant scores or no speed.")
    return " ".join(sentences)
