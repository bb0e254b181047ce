"""Holds one finished run against another."""

from collections.abc import Iterator
from pathlib import Path

from clinsim.data import Dataset
from clinsim.display import one_line
from clinsim.errors import ClinsimError
from clinsim.evaluation.metrics import interval_of
from clinsim.records import Interval, Record
from distill.analysis.statistics import RESAMPLES_FILE, Resamples
from distill.report import formatting as fmt
from distill.report import presenter_of
from distill.report.formatting import MODEL_LABELLED
from distill.results import Results, read_results
from distill.study.measuring.run_folder import read_predictions


class Difference(Record):
    first: str  # point ids
    second: str
    first_figure: float
    second_figure: float
    change: float  # the second less the first
    interval: Interval
    speed: float | None  # the second's over the first's; None across machines


class TwoRuns(Record):
    figure: str
    recommended: Difference | None
    shared: list[Difference]
    notes: list[str]

    def lines(self) -> Iterator[str]:
        rows = [("Point", "A", "B", "B less A", "95% interval", "Speed, B over A")]
        for one in filter(None, (self.recommended, *self.shared)):
            name = f"recommended: {one.first}, {one.second}" if one is self.recommended else one.first
            figures = fmt.score(one.first_figure), fmt.score(one.second_figure), fmt.difference(one.change)
            speed = f"{one.speed:.2f}" if one.speed else "-"
            rows.append((one_line(name), *figures, fmt.difference_range(one.interval), speed))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        yield f"The {self.figure}, with intervals paired over the test set."
        for name, *cells in rows:
            yield "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        yield from self.notes


def compare_runs(first: Path, second: Path, dataset: Dataset | None = None) -> TwoRuns:
    a, b = read_results(first), read_results(second)
    of_a, of_b = _resamples(a, first, dataset), _resamples(b, second, dataset)
    if of_a.test_set != of_b.test_set:
        raise ClinsimError(
            f"{first} and {second} have different test sets ({a.data.name} and {b.data.name}), so their figures cannot "
            "be paired. Run both on the same data or, with no labels, on the same text with the same teacher."
        )
    unlike, presenter = _unlike_timing(a, b), presenter_of(a)

    def difference(one: str | None, other: str | None) -> Difference | None:
        if not (one and other):
            return None
        before, after = a.point(one), b.point(other)
        old, new = (getattr(point.test, presenter.figure) for point in (before, after))
        if old is None or new is None:
            return None
        speed = (after.pairs_in_budget / b.budget_ms) / (before.pairs_in_budget / a.budget_ms)
        return Difference(
            first=one,
            second=other,
            first_figure=old,
            second_figure=new,
            change=new - old,
            interval=interval_of(of_b.figures[other] - of_a.figures[one]),
            speed=None if unlike else speed,
        )

    shared = [found for point in a.points if point.id in of_b.figures and (found := difference(point.id, point.id))]
    recommended = difference(a.recommended, b.recommended)
    if not (shared or recommended):
        raise ClinsimError(f"{first} and {second} share no point, and one recommends nothing. Read their reports.")
    notes = [unlike or "The runs were timed apart, so a speed has no interval; a tenth either way can be noise."]
    if unlike and presenter.depends_on_machine:
        notes.append("Each run reranks as deep as its own machine affords, so that bears on nDCG@10 too.")
    stand_ins = dict.fromkeys(point.label for run in (a, b) for point in run.points if point.stand_in)
    if stand_ins:
        notes.append(one_line(f"Stand-ins: {'; '.join(stand_ins)}."))
    if a.data.model_labelled:
        notes.append(MODEL_LABELLED)
    return TwoRuns(figure=presenter.test_title, recommended=recommended, shared=shared, notes=notes)


def _resamples(results: Results, run: Path, dataset: Dataset | None) -> Resamples:
    if (stored := Resamples.read(run)) and all(point.id in stored.figures for point in results.points):
        return stored
    if dataset is None:
        raise ClinsimError(f"{run} has no {RESAMPLES_FILE}. Give its data, {results.data.name}, with --data.")
    if dataset.fingerprint != results.data.fingerprint:
        raise ClinsimError(
            f"{dataset.name} is not the data of {run}, {results.data.name}. Give the --data and the flags for reading "
            "it that the run had."
        )
    return Resamples.of_pairs(dataset.test, read_predictions(results, run))


def _unlike_timing(a: Results, b: Results) -> str | None:
    machines = [(run.machine.cpu, run.machine.cores, run.machine.vnni) for run in (a, b)]
    if machines[0] == machines[1]:
        return None
    first, second = (f"{cpu}, {fmt.counted(cores, 'core')}" for cpu, cores, _ in machines)
    return one_line(
        f"Speeds are not compared, since the runs were timed on different machines: {first}; and {second}. "
        "Time both on one with `distill report RUN --retime`."
    )
