"""The presenter of a study of pairs, whether they are held against labels or against a teacher's scores."""

import math
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from matplotlib.figure import Figure

from clinsim.display import one_line
from clinsim.evaluation.criteria import CRITERIA
from distill.analysis.verdict import (
    FLOOR_SHARE,
    best_model,
    dev_quality,
    good_enough,
    with_spare,
)
from distill.points import (
    FAIR_VARIANT,
    VARIANTS,
    ClinicalPoint,
    CombinedPoint,
    Point,
    by_series,
    teacher_of,
)
from distill.report import formatting as fmt
from distill.report import speedup
from distill.report.chart import MUTED, Chart, Line, Mark, Rule, look_of, notice_of, source_line, starred
from distill.report.compression_tables import tables
from distill.report.formatting import Wording
from distill.report.paper import draw_bands
from distill.report.presenter import Advice, Caution, Fact, Presenter, TerminalTable, quality_fact, sign_of
from distill.report.probe_tables import probe_figures, probe_warning
from distill.report.table import Table, full_label
from distill.results import Results

BELOW_CHANCE = " only with care, since it is below chance on clinical probes"
NOT_GOOD_ENOUGH = "Nothing good enough fits"
UNTESTED = "This bundle is untested for search, where a model of similarity can make BM25's ranking worse. To test it:"
_DETAIL_ROLES = ("control", "clinical", "verified")  # they sit on top of their models


class PairPresenter(Presenter):
    figure = "pearson"
    words = Wording(quality="Accuracy", pearson="Pearson", reference="gold")
    terminal_header = "Test\nPearson"

    def __init__(self, results: Results) -> None:
        super().__init__(results)
        data = results.data
        self.test_title, self.criterion_title = f"test {self.words.pearson}", CRITERIA[results.criterion].title
        self.dev_size = fmt.counted(data.rows["dev"], "pair")
        rows = ", ".join(f"{fmt.count(number)} {split}" for split, number in data.rows.items())
        self.data_size = f"{rows} pairs, scored {data.scale[0]:g} to {data.scale[1]:g}"

    def advice(self) -> Advice:
        results, budget = self.results, self.budget
        if chosen := self.chosen:
            facts = [f"has a test {self.words.pearson} of {_accuracy(chosen)}", f"{_reach(chosen)} in {budget}"]
            facts[-1] += f" ({fmt.count(results.candidates)} required)"
            if (tested := chosen.bundle_test).query_spearman is not None and tested.top_hit is not None:
                facts[0] += (
                    f" (Spearman within a query {fmt.score(tested.query_spearman)}; "
                    f"the same top hit in {fmt.percent(tested.top_hit)})"
                )
            if chosen.role == "verified":
                facts.append("verifies the ten best of those")
            elif speed := _speed_against_teacher(results, chosen):
                facts.append(speed)
            grounds = f"this model, {one_line(chosen.label)}, {', '.join(facts[:-1])} and {facts[-1]}."
            doubted = bool(results.verdict and results.verdict.below_chance)
            headline = f"Deploy {one_line(chosen.id)}{BELOW_CHANCE if doubted else ''}"
            return Advice(headline, grounds, chosen, fits=True, doubted=doubted)
        good = good_enough(results.points, results.criterion)
        if fitting := [point for point in results.points if point.fits and point not in good]:
            return self._nothing_good_enough(fitting, _fastest(results, good))
        nearest = _fastest(results, good or [point for point in results.points if point.bundle])
        if nearest is None:
            return Advice("Nothing fits", "the run made no bundle to deploy.", None, fits=False)
        grounds = (
            f"no bundle reranks {fmt.counted(results.candidates, 'candidate')} in {budget}{results.method.spare}; "
            f"the nearest is {self._described(nearest)}."
        )
        return Advice("Nothing fits", grounds, nearest, fits=False)

    def _nothing_good_enough(self, fitting: list[Point], nearest: Point | None) -> Advice:
        results, criterion, budget = self.results, self.results.criterion, self.budget
        own = max(fitting, key=lambda point: dev_quality(point, criterion))
        best, own_figure = best_model(results.points, criterion) or own, getattr(own.bundle_dev, criterion)
        grounds = (
            f"the best bundle that reranks {fmt.counted(results.candidates, 'candidate')} in {budget} is "
            f"{one_line(own.id)}, with a dev {self.criterion_title} of {fmt.score(own_figure)}. "
        )
        if dev_quality(best, criterion) <= 0:
            grounds += "No model of this study is better than a guess: check the labels, or give more data."
            return Advice(NOT_GOOD_ENOUGH, grounds, None, fits=False)
        figure = fmt.score(dev_quality(best, criterion))
        grounds += f"That is under {fmt.percent(FLOOR_SHARE)} of the {figure} of {one_line(best.id)}. "
        if nearest is None:
            grounds += "No slower bundle is good enough either: give more data, or raise --effort."
        else:
            reach = nearest.rerank_in_budget or nearest.pairs_in_budget
            needed = math.ceil(results.budget_ms * with_spare(results.candidates) / reach / 10) * 10
            grounds += (
                f"The fastest that is good enough is {self._described(nearest)}. It would fit with fewer "
                f"--candidates, or a --budget-ms of about {needed}."
            )
        return Advice(NOT_GOOD_ENOUGH, grounds, nearest, fits=False)

    def _described(self, point: Point) -> str:
        return (
            f"{one_line(point.id)}, {one_line(point.label)}, which {_reach(point)} "
            f"with a test {self.words.pearson} of {_accuracy(point)}"
        )

    def doubts(self) -> Iterator[str]:
        if self.chosen and self.chosen.test_interval[0] <= 0:
            yield "Test does not confirm that it is better than a guess: the interval of its Pearson includes zero."
        point = self.advice().point
        if point and any(probed.bundle_wrong for probed in point.probes) and (warning := probe_warning(point)):
            yield warning

    def facts(self, before: Point, after: Point) -> Iterator[Fact]:
        budget, name = self.budget, self.words.pearson
        yield quality_fact(f"Test {name}", f"test {name}", before.bundle_test.pearson, after.bundle_test.pearson)
        if after.bundle_test.query_spearman is not None:
            ranked = (point.bundle_test.query_spearman for point in (before, after))
            yield quality_fact("Spearman with it within a query", "Spearman within a query", *ranked)
        speeds = before.pairs_in_budget, after.pairs_in_budget
        times = speeds[1] / speeds[0] if speeds[0] else 1
        name, gain = f"Pairs scored in {budget} on one core", fmt.ratio(times)
        yield Fact(
            name, fmt.amount(speeds[0]), fmt.amount(speeds[1]), gain, sign_of(round(times - 1, 2)), f"{gain} the speed"
        )
        yield from _reranked(self.results, before, after)

    def charts(self, only: Collection[str] | None = None) -> list[Chart]:
        return [pair_chart(self.results, self.words, only)]

    def tables(self) -> list[Table]:
        return tables(self.results, self.words)

    def speedup_stages(self) -> list[speedup.Stage]:
        return speedup.stages(self.results)

    def bands(self, only: Collection[str] | None = None) -> Figure | None:
        if only is None:
            only = {point.id for point in self.results.points if not _is_detail(self.results, point)}
        return draw_bands(self.results, self.words, only)

    def next_check(self, bundle: Path, program: str) -> Caution:
        return Caution(UNTESTED, shlex.join([program, "evaluate", str(bundle), "--search", "DIR"]))

    def terminal_table(self) -> TerminalTable:
        """Each model's last variant, and the two points that the advice compares."""
        results, advised = self.results, self.advice().point
        compared = (advised, teacher_of(results.points, advised)) if advised else ()
        headers = ["Variant", self.terminal_header, f"Pairs in\n{self.budget}", f"Reranks in\n{self.budget}", "MB"]
        table = TerminalTable(headers, rows=[])
        for points in by_series(results.points).values():
            for place, point in enumerate(one for one in points if one is points[-1] or one in compared):
                speeds = [fmt.amount(point.pairs_in_budget), fmt.count(point.rerank_in_budget)]
                cells = [point.variant, fmt.score(point.test.pearson), *speeds, fmt.amount(point.size_mb)]
                table.rows.append(("" if place else full_label(results, points[0]), point, cells))
        return table

    def method(self) -> list[str]:
        results, budget, method = self.results, self.budget, self.results.method
        units = "groups of test pairs" if results.data.grouped else "test pairs"
        return [
            f"Variants: {'; '.join(f'{variant} is {what}' for variant, what in VARIANTS.items())}.",
            f"Timing runs from raw text to score on one core, after warm-up. {method.timing} "
            "Speeds hold for this machine only.",
            f"Pairs in {budget} counts unrelated pairs, with nothing cached. Candidates reranked is the most that one "
            f"query can be scored against with a 95th percentile within {budget}.",
            f"The recommendation is the best bundle on dev among those that rerank "
            f"{fmt.counted(results.candidates, 'candidate')}{method.spare}{method.ties}. Test labels choose nothing.",
            f"Intervals are 95%, by bootstrap over {units} and over seeds, and paired for differences.",
            f"The data's fingerprint is {results.data.fingerprint}.",
        ]

    def card(self, point: Point) -> dict[str, str]:
        results, words = self.results, self.words
        figures = {
            f"{words.pearson} on {split} ({results.data.rows[split]:,} pairs)": f"{metrics.pearson:.3f}"
            for split, metrics in (("dev", point.bundle_dev), ("test", point.bundle_test))
            if metrics.pearson is not None
        }
        if point.bundle_test.query_spearman is not None:
            figures["Spearman with the teacher within a test query"] = f"{point.bundle_test.query_spearman:.3f}"
        figures["Mean squared error on test"] = f"{point.bundle_test.mse:.3f}"
        figures |= probe_figures(point)
        figures[f"Pairs scored in {results.budget_ms:g} ms"] = f"{point.pairs_in_budget:,.1f}"
        if point.rerank_in_budget is not None:
            figures[f"Candidates reranked in {results.budget_ms:g} ms (p95)"] = f"{point.rerank_in_budget:,}"
        return figures | {"Timed on": f"one core of {results.machine.cpu}"}


class AgreementPresenter(PairPresenter):
    words = Wording(quality="Agreement", pearson="Pearson with the teacher", reference="teacher's")
    terminal_header = "Pearson to\nteacher"


def _fastest(results: Results, bundles: list[Point]) -> Point | None:
    # A control is its student's network, so it is named only where that student is not among these.
    series = {point.series for point in bundles}
    return max(
        (point for point in bundles if not ((student := results.student_of(point)) and student.series in series)),
        key=lambda point: point.pairs_in_budget if point.rerank_in_budget is None else point.rerank_in_budget,
        default=None,
    )


def _accuracy(point: Point) -> str:
    """The bundle's own score, since that seed is the one that gets deployed."""
    if point.bundle_test.pearson is None:
        return "no value (its scores are constant)"
    own = fmt.score(point.bundle_test.pearson)
    return (
        own if len(point.seeds) == 1 else f"{own} (mean of {len(point.seeds)} seeds: {fmt.score(point.test.pearson)})"
    )


def _reach(point: Point) -> str:
    if point.rerank_in_budget is None:
        return f"scores {fmt.amount(point.pairs_in_budget)} pairs"
    return f"reranks {fmt.counted(point.rerank_in_budget, 'candidate')}"


def _speed_against_teacher(results: Results, point: Point) -> str | None:
    teacher = results.find(point.speedup.against) if point.speedup else teacher_of(results.points, point)
    if teacher is None or teacher.id == point.id or teacher.pairs_in_budget <= 0:
        return None
    within = f" ({fmt.amount_range(point.speedup.interval)})" if point.speedup else ""
    times = f"runs {fmt.amount(point.pairs_in_budget / teacher.pairs_in_budget)}{within} times as fast as"
    form = "in PyTorch" if teacher.variant == FAIR_VARIANT else f"at its {teacher.variant} variant"
    if teacher.series == point.series:
        return f"{times} the same teacher {form}"
    return f"{times} the teacher, {one_line(teacher.label)}, {form}"


def _reranked(results: Results, before: Point, after: Point) -> Iterator[Fact]:
    """Only bundles rerank, so a teacher is shown by its best one."""
    bundles = (point for point in results.points if point.series == before.series != after.series)
    best = max((before, *bundles), key=lambda point: point.rerank_in_budget or 0)
    old, new = best.rerank_in_budget, after.rerank_in_budget
    if old is not None and new is not None:
        name = f"Candidates reranked for a query ({fmt.count(results.candidates)} needed)"
        shown = fmt.count(old) if best is before else f"{fmt.count(old)} in {best.variant}"
        yield Fact(name, shown, fmt.count(new), fmt.ratio(new / old) if old else "", sign_of(new - old))


def pair_chart(results: Results, words: Wording, only: Collection[str] | None = None) -> Chart:
    """With `only`, just those points, and none of them is hidden."""
    wanted = [point for point in results.points if only is None or point.id in only]
    every = {one.id: _mark(results, one) for one in wanted if one.test.pearson is not None and one.pairs_in_budget > 0}
    marks: dict[str, Mark] = {}
    last_size: dict[str, Mark] = {}
    lines, detail_lines = [], []
    for points in by_series(results.points).values():
        own = [every[point.id] for point in points if point.id in every]
        if not own:
            continue
        detail_lines.append(Line([mark.at for mark in own], own[0].look.colour))
        end = next((mark for mark in own if mark.point.id == results.recommended), own[-1])
        if only is None and _is_detail(results, end.point):
            continue
        marks |= {mark.point.id: mark for mark in own if only is not None}
        start = own[0]
        if only is None and isinstance(end.point, ClinicalPoint):  # it starts as its student's bundle
            start = every.get(end.point.made_from or "", end)
        elif start is not end:
            marks[start.point.id] = replace(start, hollow=True)
        if start is not end:
            lines.append(Line([start.at, end.at], end.look.colour, arrow=True))
        marks[end.point.id] = _named(end, end.point.series)
        if end.point.role == "pruned":  # a model's sizes form a curve, which starts at its int8
            before = last_size.get(end.point.made_from or "") or every.get(end.point.made_from or "")
            lines += [Line([before.at, end.at], end.look.colour)] if before else []
            last_size[end.point.made_from or ""] = end
        teacher = teacher_of(results.points, start.point) if end.point.role == "student" else None
        if teacher and teacher.id in every:
            marks.setdefault(teacher.id, replace(every[teacher.id], hollow=True))
            lines.append(Line([every[teacher.id].at, start.at], MUTED, arrow=True, taught=True))
    budget = fmt.milliseconds(results.budget_ms)
    return Chart(
        name="pareto",
        title=f"{words.quality} against speed",
        caption=_caption(results, list(marks.values()), len(wanted) - len(every)),
        x_title=f"Pairs scored in {budget} on one core (log scale)",
        y_title=f"Test {words.pearson}",
        source=source_line(results),
        marks=list(marks.values()),
        lines=lines,
        upright=Rule(max(results.candidates, 1), f"{fmt.count(results.candidates)} needed"),
        recommended=results.recommended,
        detail_marks=[mark for name, mark in every.items() if name not in marks],
        detail_lines=detail_lines,
        notice=notice_of(results),
    )


def _is_detail(results: Results, point: Point) -> bool:
    """Whether the plots leave it out unless it is asked for."""
    lesser = point.role in _DETAIL_ROLES or (isinstance(point, CombinedPoint) and bool(point.plain))
    return lesser and point.id != results.recommended


def _mark(results: Results, point: Point) -> Mark:
    assert point.test.pearson is not None
    facts = [
        f"{one_line(point.id)}: {full_label(results, point)} ({look_of(point).name})",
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
    chosen = results.find(results.recommended)
    if chosen and chosen.rerank_in_budget and chosen.pairs_in_budget < results.candidates:
        verified = chosen.role == "verified"
        reason = "its verifier reads only the best" if verified else "a two-tower model encodes the query only once"
        sentences.append(
            f"{one_line(chosen.id)} fits though it lies left of the line: it reranks "
            f"{fmt.counted(chosen.rerank_in_budget, 'candidate')}, since {reason}."
        )
    if left_out:
        sentences.append(f"Not plotted: {fmt.counted(left_out, 'point')} with constant scores or no speed.")
    return " ".join(sentences)
