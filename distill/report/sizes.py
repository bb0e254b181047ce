"""What each size of `distill compress` costs and keeps, as charts and tables."""

from collections.abc import Callable, Collection
from dataclasses import replace

from clinsim.display import one_line
from distill.points import APPROXIMATE, BranchPoint, ClinicalPoint, Estimate, Fidelity, Point, PrunedPoint
from distill.report import formatting as fmt
from distill.report.chart import LOOKS, MUTED, Chart, Line, Look, Mark, Rule, notice_of, source_line
from distill.report.presenter import TerminalTable
from distill.report.table import Column, Table, tabulate
from distill.results import Results

SPEARMAN = "Spearman within a query"
TITLES = {"query_spearman": SPEARMAN, "ndcg10": "nDCG@10", "pearson": "Pearson"}
_ORIGINAL, _INT8 = Look("your model", MUTED, "s"), replace(LOOKS["student"], name="quantized")
_QUERIES = {
    "search": "Each query's candidates are its top {hits} hits from {first_stage}.",
    "text": "A query is a held-out line of your text, and its {hits} candidates are others that share words with it.",
    "labelled": "A query is a sentence of its split, and its {hits} candidates are others that share words with it.",
    "built-in": "A query is a built-in sentence, and its {hits} candidates are others that share words with it.",
}


def reductions(point: Point) -> list[str]:
    """What a bundle leaves out of its model's work."""
    steps = [f"best {point.max_tokens_per_doc} tokens"] if point.max_tokens_per_doc else []
    return [*steps, f"pruned to 1/{point.shape.factor:g}"] if isinstance(point, PrunedPoint) else steps


class Sizes:
    def __init__(self, results: Results) -> None:
        assert results.compression is not None
        self.results, self.original = results, results.points[0]
        self.run = run = results.compression
        self._budget = fmt.milliseconds(results.budget_ms)
        # Two towers read a query once for all its candidates, which the timing of pairs does not show.
        count = fmt.count(results.candidates)
        self.timed = f"{count} pairs" if run.two_towers else f"a query with {count} candidates"
        self.shown = "test" if "test" in run.figures else "dev"  # the split whose labels are quoted
        self.labelled = f"{self.shown} {TITLES[run.figures[self.shown]]}" if run.figures else None

    def ms(self, point: Point) -> float:
        return self.results.budget_ms * self.results.candidates / point.pairs_in_budget

    def speed(self, point: Point) -> float:
        return point.pairs_in_budget / self.original.pairs_in_budget

    def _over_int8(self, point: Point) -> float | None:
        if not (isinstance(point, BranchPoint) and point.role in APPROXIMATE and point.from_plain):
            return None
        # A pruned size may branch from one that selects passages.
        return point.from_plain.speed * (self._over_int8(self.results.point(point.from_plain.against)) or 1)

    def _name(self, point: Point) -> str:
        if isinstance(point, ClinicalPoint):
            return "+ verifier" if point.role == "verified" else "+ rules"
        return ", ".join(reductions(point)) or ("original" if point is self.original else point.variant)

    def charts(self, only: Collection[str] | None = None) -> list[Chart]:
        results, run = self.results, self.run
        points = [point for point in results.points if only is None or point.id in only]
        # The budget as a speed: a bundle to its right scores the candidates in time.
        budget = Rule(self.ms(self.original) / results.budget_ms, f"budget, {self._budget}") if run.budgeted else None

        def chart(name: str, title: str, read: Callable[[Point], Estimate | None], level: Rule | None) -> Chart:
            marks = [self._mark(point, figure) for point in points if (figure := read(point))]
            return Chart(
                name=name,
                title=f"{'Agreement' if name == 'pareto' else 'Quality'} against speed",
                caption="From the original to the smallest size. Up and to the right is better. Bars are 95% "
                f"intervals. A pair has {run.query_tokens + run.candidate_tokens:.0f} tokens on average.",
                x_title="Times as fast as the original (log scale)",
                y_title=title[0].upper() + title[1:],
                source=source_line(results),
                marks=marks,
                lines=_branches(marks),
                upright=budget,
                level=level,
                recommended=results.recommended,
                notice=notice_of(results),
            )

        keep = Rule(run.keep, f"--keep {run.keep:g}, on dev") if run.keep else None
        charts = [chart("pareto", f"test {SPEARMAN}", lambda point: fidelity_of(point).spearman, keep)]
        if self.labelled:
            alone = run.unranked.get(self.shown)
            level = None if alone is None else Rule(alone, f"{run.first_stage} alone")
            charts.append(chart("quality", self.labelled, lambda point: fidelity_of(point, self.shown).quality, level))
        return charts

    def _mark(self, point: Point, figure: Estimate) -> Mark:
        tip = (
            f"{one_line(point.id)}\n{with_interval(figure)}\n{fmt.amount(self.ms(point))} ms for {self.timed}\n"
            f"Size: {fmt.amount(point.size_mb)} MB"
        )
        return Mark(
            point,
            at=(self.speed(point), figure.value),
            tip=tip,
            label=self._name(point).replace("pruned to ", ""),
            x_interval=point.speedup.interval if point.speedup else None,
            y_interval=figure.interval,
            own_look=None if isinstance(point, BranchPoint) else _ORIGINAL if point is self.original else _INT8,
        )

    def _rows(self) -> list[tuple[Point, str, Point]]:
        return [(point, self._name(point), point) for point in self.results.points]

    def costs(self) -> Table:
        columns: list[Column[Point]] = [
            Column("Time, ms", self.ms, fmt.amount),
            Column("Speed over\nthe original", self.speed, fmt.ratio),
            Column("95% interval", lambda point: getattr(point.speedup, "interval", None), fmt.ratio_range, "range"),
            Column("Speed over\nunpruned int8", self._over_int8, fmt.ratio, optional=True),
            Column(f"Reranks in\n{self._budget}", lambda point: point.rerank_in_budget, fmt.count, optional=True),
            Column("Size\n(MB)", lambda point: point.size_mb, fmt.amount),
            Column("Bundle", lambda point: point.bundle, kind="word"),
        ]
        caption = f"The time is for {self.timed}, from raw text to scores on one core."
        return Table("points", "Time and size", caption, *tabulate(columns, self._rows()))

    def figures(self, split: str) -> Table:
        def pair(title: str, field: str, show: Callable[[float], str]) -> list[Column[Point]]:
            def read(point: Point) -> Estimate | None:
                return getattr(fidelity_of(point, split), field)

            return [
                Column(title, lambda point: getattr(read(point), "value", None), show, optional=True),
                Column(
                    f"{title}:\n95% interval",
                    lambda point: getattr(read(point), "interval", None),
                    lambda interval: " to ".join(map(show, interval)),
                    kind="range",
                    optional=True,
                ),
            ]

        columns = [
            *pair("Spearman", "spearman", fmt.score),
            *pair("Same top hit", "top_hit", fmt.percent),
            *pair("Same top ten", "top_ten", fmt.percent),
            *pair(TITLES[self.run.figures.get(split, "pearson")], "quality", fmt.score),
            *pair("Change", "change", _signed),
        ]
        caption = f"Against the original, on {self.run.queries[split]:,} {split} queries. {self.queries()}"
        title = "What each size keeps on test" if split == "test" else "The same on dev, which chooses"
        return Table(f"kept-{split}", title, caption, *tabulate(columns, self._rows()))

    def queries(self) -> str:
        return _QUERIES[self.run.source].format(hits=self.run.hits, first_stage=self.run.first_stage)

    def terminal_table(self) -> TerminalTable:
        labelled = [self.labelled.replace(" ", "\n")] if self.labelled else []
        headers = [f"ms for\n{fmt.count(self.results.candidates)}", "Speed", "MB", "Spearman\nin a query"]
        table = TerminalTable([*headers, "Same\ntop hit", *labelled], rows=[])
        for point in self.results.points:
            own, quality = fidelity_of(point), fidelity_of(point, self.shown).quality
            costs = [fmt.amount(self.ms(point)), f"{self.speed(point):.1f}x", fmt.amount(point.size_mb)]
            kept = [fmt.score(own.spearman.value), fmt.percent(own.top_hit.value)]
            table.rows.append(
                (self._name(point), point, costs + kept + ([fmt.score(quality.value)] if quality else []))
            )
        return table


def _branches(marks: list[Mark]) -> list[Line]:
    """The sizes that read whole texts form one curve. So do the token budgets, and the sizes of each budget."""
    marks = [mark for mark in marks if not isinstance(mark.point, ClinicalPoint)]
    whole = [mark for mark in marks if not mark.point.max_tokens_per_doc]
    budgets = sorted((mark for mark in marks if mark.point.role == "passages"), key=lambda mark: mark.at)
    curves = [whole, [mark for mark in whole if mark.point.role == "teacher"][-1:] + budgets]
    curves += [[one, *(mark for mark in marks if mark.point.made_from == one.point.id)] for one in budgets]
    return [Line([mark.at for mark in curve], MUTED) for curve in curves if len(curve) > 1]


def fidelity_of(point: Point, split: str = "test") -> Fidelity:
    assert point.fidelity is not None
    return point.fidelity[split]


def with_interval(figure: Estimate, show: Callable[[float], str] = fmt.score) -> str:
    return f"{show(figure.value)} ({show(figure.interval[0])} to {show(figure.interval[1])})"


def _signed(value: float) -> str:
    return f"{round(value, 3) + 0.0:+.3f}"


def as_change(figure: Estimate) -> str:
    return with_interval(figure, _signed)
