"""Takes the recommended bundle's speed-up apart, step by step, and draws that."""

import math
from dataclasses import dataclass
from itertools import pairwise

from matplotlib.figure import Figure

from clinsim.report import formatting as fmt
from clinsim.report.canvas import Sheet, Size, text_width
from clinsim.report.chart import GRID, INK, LOOKS, MUTED
from clinsim.report.ladders import find, teacher_of
from clinsim.results import Point, Results
from clinsim.rungs import RUNGS

TITLE = "Where the speed came from"


@dataclass(frozen=True)
class Stage:
    name: str
    before: Point
    after: Point

    @property
    def factor(self) -> float:
        return self.after.pairs_in_budget / self.before.pairs_in_budget


def stages(results: Results) -> list[Stage]:
    """Their factors multiply to the whole. A search study times no middle rung, and has none."""
    point, chain = None if results.first_stage else find(results, results.recommended), list[Point]()
    while point and point.pairs_in_budget > 0:
        chain.insert(0, point)
        point = _made_from(results, point)
    return [Stage(_name(before, after), before, after) for before, after in pairwise(chain)]


def _made_from(results: Results, point: Point) -> Point | None:
    if point.plain:
        return find(results, f"{point.plain}-{point.variant}")
    if point.parent:
        return find(results, point.parent)
    if point.role in ("student", "control"):
        return teacher_of(results, point)
    if point.role != "teacher" or RUNGS[point.variant].padded:
        return None
    # The paper never ran a user's teacher. Where the study has the paper's BERT, the account starts from that.
    padded = [one for one in results.points if RUNGS[one.variant].padded and one.role == "baseline"]
    slowest = min(padded, key=lambda one: one.pairs_in_budget, default=None)
    fair = next((one for one in results.points if slowest and one.parent == slowest.id), None)
    return fair if slowest and slowest.pairs_in_budget < point.pairs_in_budget else None


def _name(before: Point, after: Point) -> str:
    if after.plain:
        return "conflict head"
    if before.series == after.series:
        return RUNGS[after.variant].gain
    return {"teacher": "another teacher", "control": "smaller network"}.get(after.role, "distillation")


def caption(found: list[Stage], budget_ms: float) -> str:
    first, last = found[0].before, found[-1].after
    return fmt.one_line(
        f"From {first.id}, {first.label}, at {fmt.amount(first.pairs_in_budget)} pairs in "
        f"{fmt.milliseconds(budget_ms)}, to {last.id} at {fmt.amount(last.pairs_in_budget)}. The factors multiply, "
        "and the scale is logarithmic."
    )


def draw_speedup(found: list[Stage], size: Size, heading: str | None = None) -> Figure:
    """Call it inside `figure_style`. Each bar starts where the one above it ends."""
    sheet, font, origin = Sheet(size), size.font, found[0].before.pairs_in_budget
    if heading:
        sheet.write(TITLE, 1.4 * font, weight="bold")
        sheet.write(heading, 0.9 * font, MUTED)
        sheet.top += 0.6 * font
    rows = [*found, Stage("in all", found[0].before, found[-1].after)]
    left = size.margin + max(text_width(row.name, font) for row in rows) + font
    top, step = sheet.top, 1.8 * font
    axes = sheet.add_axes(left, size.width - size.margin - 5 * font - left, step * len(rows))
    ends = [[math.log10(point.pairs_in_budget / origin) for point in (row.before, row.after)] for row in rows]
    for place, (row, (start, end)) in enumerate(zip(rows, ends, strict=True)):
        whole = row is rows[-1]
        colour = INK if whole else LOOKS["student" if end >= start else "teacher"].colour
        axes.axhline(place, color=GRID, linewidth=0.6, zorder=0)
        axes.barh(place, end - start, 0.6, start, color=colour, edgecolor=colour, linewidth=0.6)
        baseline, weight = top + (place + 0.5) * step + 0.35 * font, "bold" if whole else "normal"
        sheet.put(row.name, size.margin, baseline, font, weight=weight)
        sheet.put(fmt.ratio(row.factor), size.width - size.margin, baseline, font, weight=weight, ha="right")
    reach = [end for pair in ends for end in pair]
    axes.set(xlim=(min(reach) - 0.02, max(reach) + 0.02), ylim=(len(rows) - 0.5, -0.5))
    axes.set_axis_off()
    return sheet.finish()
