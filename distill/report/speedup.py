"""Takes the recommended bundle's speed-up apart, step by step, and draws that."""

import math
from dataclasses import dataclass

from matplotlib.figure import Figure

from clinsim.display import one_line
from distill.points import AS_PUBLISHED, Point, teacher_of
from distill.report import formatting as fmt
from distill.report.canvas import Sheet, Size, text_width
from distill.report.chart import GRID, INK, LOOKS, MUTED
from distill.results import Results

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
    """Their factors multiply to the whole."""
    found, point = list[Stage](), results.find(results.recommended)
    if point and point.role == "verified":  # a verifier reads only the best candidates, so it is no factor
        point = results.find(point.made_from)
    while (
        point and (stage := _stage_to(results, point)) and min(point.pairs_in_budget, stage.before.pairs_in_budget) > 0
    ):
        found.insert(0, stage)
        point = stage.before
    return found


def _stage_to(results: Results, point: Point) -> Stage | None:
    if point.step and (source := results.find(point.made_from)):
        return Stage(point.step, source, point)
    if point.role in ("student", "control") and (teacher := teacher_of(results.points, point)):
        return Stage("distillation" if point.role == "student" else "smaller network", teacher, point)
    # The paper never ran a user's teacher. Where the study has the paper's BERT, the account starts from that.
    padded = [one for one in results.points if one.variant == AS_PUBLISHED and one.role == "baseline"]
    if point.role != "teacher" or point.variant == AS_PUBLISHED or not padded:
        return None
    slowest = min(padded, key=lambda one: one.pairs_in_budget)
    fair = next((one for one in results.points if one.parent == slowest.id), None)
    return Stage("another teacher", fair, point) if fair and slowest.pairs_in_budget < point.pairs_in_budget else None


def caption(found: list[Stage], budget_ms: float) -> str:
    first, last = found[0].before, found[-1].after
    return one_line(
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
