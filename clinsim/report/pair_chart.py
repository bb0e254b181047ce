"""The plot of a study of pairs: how far each model moved, in quality and in speed."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from clinsim.report import formatting as fmt
from clinsim.report.chart import LOOKS, MUTED, Chart, Line, Mark, Rule, notice_of, source_line, starred
from clinsim.report.ladders import find, full_label, ladders, teacher_of
from clinsim.report.wording import wording
from clinsim.results import Point, Results

_DETAIL_ROLES = ("control", "clinical")  # they sit on top of their students


def pair_chart(results: Results, only: Collection[str] | None = None) -> Chart:
    """With `only`, just those points, and none of them is hidden."""
    wanted = [point for point in results.points if only is None or point.id in only]
    every = {one.id: _mark(results, one) for one in wanted if one.test.pearson is not None and one.pairs_in_budget > 0}
    marks: dict[str, Mark] = {}
    lines, detail_lines = [], []
    for ladder in ladders(results):
        own = [every[point.id] for point in ladder if point.id in every]
        if not own:
            continue
        detail_lines.append(Line([mark.at for mark in own], own[0].look.colour))
        end = next((mark for mark in own if mark.point.id == results.recommended), own[-1])
        if only is None and end.point.role in _DETAIL_ROLES and end.point.id != results.recommended:
            continue
        marks |= {mark.point.id: mark for mark in own if only is not None}
        start = own[0]
        if only is None and end.point.plain:  # it starts as its student's bundle
            start = every.get(f"{end.point.plain}-{end.point.variant}", end)
        elif start is not end:
            marks[start.point.id] = replace(start, hollow=True)
        if start is not end:
            lines.append(Line([start.at, end.at], end.look.colour, arrow=True))
        marks[end.point.id] = _named(end, end.point.series)
        teacher = teacher_of(results, start.point) if end.point.role == "student" else None
        if teacher and teacher.id in every:
            marks.setdefault(teacher.id, replace(every[teacher.id], hollow=True))
            lines.append(Line([every[teacher.id].at, start.at], MUTED, arrow=True, taught=True))
    budget = fmt.milliseconds(results.budget_ms)
    return Chart(
        name="pareto",
        title=f"{wording(results).quality} against speed",
        caption=_caption(results, list(marks.values()), len(wanted) - len(every)),
        x_title=f"Pairs scored in {budget} on one core (log scale)",
        y_title=f"Test {wording(results).pearson}",
        source=source_line(results),
        marks=list(marks.values()),
        lines=lines,
        upright=Rule(max(results.candidates, 1), f"{fmt.count(results.candidates)} needed"),
        recommended=results.recommended,
        detail_marks=[mark for name, mark in every.items() if name not in marks],
        detail_lines=detail_lines,
        notice=notice_of(results),
    )


def _mark(results: Results, point: Point) -> Mark:
    assert point.test.pearson is not None
    facts = [
        f"{fmt.one_line(point.id)}: {full_label(results, point)} ({LOOKS[point.role].name})",
        f"Test Pearson: {fmt.score(point.test.pearson)} ({fmt.score_range(point.test_interval)})",
        f"Pairs: {fmt.amount(point.pairs_in_budget)}",
        *([] if point.rerank_in_budget is None else [f"Candidates reranked: {fmt.count(point.rerank_in_budget)}"]),
        f"Size: {fmt.amount(point.size_mb)} MB",
    ]
    return Mark(point, (point.pairs_in_budget, point.test.pearson), "\n".join(facts))


def _named(mark: Mark, name: str) -> Mark:
    point = mark.point
    return replace(mark, label=starred(point, name), x_interval=point.pairs_interval, y_interval=point.test_interval)


def _caption(results: Results, marks: Sequence[Mark], left_out: int) -> str:
    sentences = [
        "Up and to the right is better. A solid arrow leads from a model in PyTorch to its bundle, and a dotted one "
        "from a teacher to its student. Bars are 95% intervals; that of speed is often narrower than its marker."
        if marks
        else "No model has a result to plot."
    ]
    chosen = find(results, results.recommended)
    if chosen and chosen.rerank_in_budget and chosen.pairs_in_budget < results.candidates:
        sentences.append(
            f"{fmt.one_line(chosen.id)} fits though it lies left of the line: it reranks "
            f"{fmt.counted(chosen.rerank_in_budget, 'candidate')}, since a two-tower model encodes the query only once."
        )
    if left_out:
        sentences.append(f"Not plotted: {fmt.counted(left_out, 'point')} with constant scores or no speed.")
    return " ".join(sentences)
