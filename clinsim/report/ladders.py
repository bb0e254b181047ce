"""How points relate to each other: which share a ladder, who taught whom, and what to call them."""

from collections.abc import Iterator

from clinsim.report.formatting import one_line
from clinsim.results import Point, Results
from clinsim.rungs import FAIR_RUNG, height

_TAUGHT = ("student", "clinical", "control")


def ladders(results: Results) -> list[list[Point]]:
    """Series in the order of the run, each from its lowest rung up."""
    by_series: dict[str, list[Point]] = {}
    for point in results.points:
        by_series.setdefault(point.series, []).append(point)
    return [sorted(rungs, key=lambda point: height(point.variant)) for rungs in by_series.values()]


def each_point(results: Results) -> Iterator[tuple[Point, str, Point]]:
    """What a table of points is made from: the point, its model's name, and the point again as the row's source."""
    for ladder in ladders(results):
        model = full_label(results, ladder[0])
        for point in ladder:
            yield point, model, point


def find(results: Results, point_id: str | None) -> Point | None:
    """Null for a point that failed, which another point may still refer to."""
    return next((point for point in results.points if point.id == point_id), None)


def student_of(results: Results, control: Point) -> Point | None:
    for point in results.points:
        for change in (point.from_control, point.from_assistant_control):
            against = find(results, change.against) if change else None
            if against and against.series == control.series and against.role == "control":
                return point
    return None


def teacher_of(results: Results, point: Point) -> Point | None:
    """Its first teacher, at the fair baseline for speed. A point with none of its own gets the study's first."""
    if point.role == "teacher":
        rungs = [other for other in results.points if other.series == point.series]
    elif point.first_teacher:
        rungs = _teacher_rungs(results, point.first_teacher)
    else:
        rungs = [other for other in results.points if other.role == "teacher"]
    return min(rungs, key=lambda rung: rung.variant != FAIR_RUNG, default=None)


def full_label(results: Results, point: Point) -> str:
    """A student's label names its teacher where that is a stand-in, or where the study has several."""
    if point.role not in ("student", "clinical") or not point.teacher:
        return one_line(point.label)
    members = {name: _teacher_rungs(results, name) for name in point.teacher.split("+")}
    teachers = {other.teacher for other in results.points if other.role == "student"}
    if len(teachers) == 1 and not any(rung.stand_in for rungs in members.values() for rung in rungs):
        return one_line(point.label)
    taught_by = " + ".join(rungs[0].label if rungs else name for name, rungs in members.items())
    return one_line(f"{point.label}, taught by {taught_by}")


def _teacher_rungs(results: Results, model: str) -> list[Point]:
    return [point for point in results.points if point.model == model and point.role not in _TAUGHT]
