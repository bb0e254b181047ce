"""The presenter of `distill compress`: the user's model beside the bundle to deploy, and every size between."""

import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from clinsim.display import one_line
from clinsim.evaluation.probes import NOTES, PLAIN
from distill.analysis.verdict import LABELLED_LOSS
from distill.points import APPROXIMATE, BranchPoint, ClinicalPoint, Estimate, Fidelity, Point, PrunedPoint
from distill.report import formatting as fmt
from distill.report import probe_tables, speedup
from distill.report.chart import LOOKS, MUTED, Chart, Line, Look, Mark, Rule, notice_of, source_line
from distill.report.compression_tables import pruned_shapes
from distill.report.presenter import CLINICAL_TERMS, Advice, Caution, Fact, Presenter, TerminalTable, sign_of
from distill.report.table import Column, Table, tabulate
from distill.results import Results

_SPEARMAN = "Spearman within a query"
_TITLES = {"query_spearman": _SPEARMAN, "ndcg10": "nDCG@10", "pearson": "Pearson"}
_ORIGINAL, _INT8 = Look("your model", MUTED, "s"), replace(LOOKS["student"], name="quantized")
_QUERIES = {
    "search": "Each query's candidates are its top {hits} hits from {first_stage}.",
    "text": "A query is a held-out line of your text, and its {hits} candidates are others that share words with it.",
    "labelled": "A query is a sentence of its split, and its {hits} candidates are others that share words with it.",
    "built-in": "A query is a built-in sentence, and its {hits} candidates are others that share words with it.",
}


class CompressPresenter(Presenter):
    figure, test_title = "query_spearman", "test Spearman with the original within a query"
    terms: Sequence[str] = (
        "A bundle is the folder to deploy. It needs no PyTorch.",
        "Quantizing stores the weights as 8-bit integers (int8). Every bundle here is quantized.",
        "Pruning drops attention heads and feed-forward units, and refits the rest to follow the original. A size of "
        "1/3 has a third of the multiply-adds in its layers.",
        f"{_SPEARMAN} says how alike two models order one query's candidates: 1 is the same order, and 0 is chance.",
        "Dev data chooses among bundles. Test data chooses nothing, and gives the figures to quote.",
    )

    def __init__(self, results: Results) -> None:
        super().__init__(results)
        assert results.compression is not None
        self.run = run = results.compression
        if any(point.probes for point in results.points):
            self.terms = (*self.terms, *CLINICAL_TERMS)
        self.original, self.criterion_title = results.points[0], _TITLES[results.criterion]
        self.sized = results.find(results.verdict.added_to if results.verdict else None) or self.chosen
        self.dev_size = f"{run.queries['dev']:,} queries"
        self.data_size = f"{run.queries['dev']:,} dev and {run.queries['test']:,} test queries"
        if run.source == "labelled":
            self.dev_size = fmt.counted(results.data.rows["dev"], "pair")
            self.data_size = ", ".join(f"{rows:,} {split}" for split, rows in results.data.rows.items()) + " pairs"
        # Two towers read a query once for all its candidates, which the timing of pairs does not show.
        count = fmt.count(results.candidates)
        self.timed = f"{count} pairs" if run.two_towers else f"a query with {count} candidates"
        self.shown = "test" if "test" in run.figures else "dev"  # the split whose labels are quoted
        self.labelled = f"{self.shown} {_TITLES[run.figures[self.shown]]}" if run.figures else None

    def _ms(self, point: Point) -> float:
        return self.results.budget_ms * self.results.candidates / point.pairs_in_budget

    def _speed(self, point: Point) -> float:
        return point.pairs_in_budget / self.original.pairs_in_budget

    def _over_int8(self, point: Point) -> float | None:
        if not (isinstance(point, BranchPoint) and point.role in APPROXIMATE and point.from_plain):
            return None
        # A pruned size may branch from one that selects passages.
        return point.from_plain.speed * (self._over_int8(self.results.point(point.from_plain.against)) or 1)

    def _name(self, point: Point) -> str:
        if isinstance(point, ClinicalPoint):
            return "+ verifier" if point.role == "verified" else "+ rules"
        steps = [f"best {point.max_tokens_per_doc} tokens"] if point.max_tokens_per_doc else []
        steps += [f"pruned to 1/{point.shape.factor:g}"] if isinstance(point, PrunedPoint) else []
        return ", ".join(steps) or ("original" if point is self.original else point.variant)

    def advice(self) -> Advice:
        results, chosen = self.results, self.chosen
        if chosen and self.sized and chosen is not self.sized:
            return Advice(f"Deploy {one_line(chosen.id)}", self._with_rules(chosen, self.sized), chosen, fits=True)
        if chosen:
            kept = _of(chosen).spearman
            grounds = (
                f"it is {fmt.amount(self._speed(chosen))} times as fast as {one_line(self.original.label)}, and takes "
                f"{fmt.amount(self._ms(chosen))} ms for {self.timed} on one core. Its Spearman with the original "
                f"within a test query is {_estimate(kept)}."
            )
            return Advice(f"Deploy {one_line(chosen.id)}", grounds, chosen, fits=True)
        nearest = max((one for one in results.points if one.bundle), key=self._speed, default=None)
        if nearest is None:
            return Advice("No bundle was made", "the failures and notes say why.", None, fits=False)
        keeping = f" and keeps a Spearman of {self.run.keep:g}" if self.run.keep else ""
        grounds = (
            f"no bundle reranks {fmt.counted(results.candidates, 'candidate')} in {self.budget}{results.method.spare}"
            f"{keeping}. The fastest, {one_line(nearest.id)}, reranks {fmt.count(nearest.rerank_in_budget)}, with a "
            f"test Spearman of {fmt.score(_of(nearest).spearman.value)}. Lower --candidates, raise --budget-ms, or try "
            "smaller sizes with --prune."
        )
        return Advice("Nothing fits", grounds, nearest, fits=False)

    def _with_rules(self, chosen: Point, sized: Point) -> str:
        """Rules are there to depart from the original, so the probes are quoted in place of its order."""
        name = next(iter(chosen.probes_by_set), "")
        before, after = (point.probed(name) for point in (sized, chosen))
        text = f"it adds {'rules and a verifier' if chosen.role == 'verified' else 'rules'} to {one_line(sized.id)}"
        if before and after:
            probes = "model-written clinical probes" if name in (PLAIN, NOTES) else f"the probes of {one_line(name)}"
            text += f", and ranks {fmt.percent(after.right)} of {probes} rightly against {fmt.percent(before.right)}"
        text += f". It takes {fmt.amount(self._ms(chosen))} ms for {self.timed} on one core"
        if chosen.role == "verified":
            return f"{text}, and longer where more of them share a topic. With a deadline it verifies only the best."
        return f"{text}, and is {fmt.amount(self._speed(chosen))} times as fast as {one_line(self.original.label)}."

    def doubts(self) -> Iterator[str]:
        run, chosen = self.run, self.sized
        if self.chosen and self.chosen is not chosen:
            yield from self._about_the_rules(self.chosen)
        if run.unpruned:
            yield f"The model was not pruned. {run.unpruned}"
        if run.source == "built-in":
            yield "These figures are of built-in, model-written clinical sentences, and not of your text."
        if chosen is None:
            return
        if chosen.role == "pruned" and run.two_towers:
            yield "Its vectors are not the original's. Encode your documents again with it, and never mix the two."
        if (change := _of(chosen, self.shown).change) and change.interval[1] < 0:
            yield f"Its {self.labelled} is clearly below the original's: {_change(change)}."
        elif run.keep and _of(chosen).spearman.value < run.keep:
            yield f"On test its Spearman is {fmt.score(_of(chosen).spearman.value)}, under --keep {run.keep:g}."
        if not run.budgeted:
            yield from self._about_the_rule(chosen)
        if chosen.role == "pruned":
            yield "It was pruned for text like this. For other text, or much longer text, compress again on that."

    def _about_the_rules(self, added: Point) -> Iterator[str]:
        if added.fits is False:
            yield (
                f"With what you asked to add, it reranks only {fmt.counted(added.rerank_in_budget or 0, 'candidate')} "
                f"in {self.budget}. Pass budget_ms to keep the deadline, or lower --candidates."
            )
        if isinstance(added, ClinicalPoint) and not added.strictness:
            yield "Its strictness is 0, so its scores ignore conflicts: set settings.clinical, or load it with another."
        if (change := _of(added, self.shown).change) and change.interval[1] < 0:
            yield f"With the rules, its {self.labelled} is clearly below the original's: {_change(change)}."

    @property
    def _rule(self) -> str:
        keep, figure = self.run.keep, self.run.figures.get("dev")
        rules = [f"keeps a Spearman of {keep:g} with the original"] if keep else []
        rules += [f"loses at most {LABELLED_LOSS:.0%} of the original's {_TITLES[figure]}"] if figure else []
        return f"{' and '.join(rules)} on dev"

    def _faster_sizes(self, chosen: Point) -> list[Point]:
        sizes = (one for one in self.results.points if one.role in APPROXIMATE)
        return [one for one in sizes if self._speed(one) > self._speed(chosen)]

    def _about_the_rule(self, chosen: Point) -> Iterator[str]:
        figure, change = self.run.figures.get("dev"), _of(chosen, "dev").change
        if chosen.role in APPROXIMATE:
            if figure and change and change.interval[0] < -LABELLED_LOSS * (getattr(self.original.dev, figure) or 0):
                yield (
                    f"Dev, at {self.dev_size}, cannot rule out a larger loss: the change is {_change(change)}. To "
                    "hold the bundle to the original's own order as well, add --keep 0.95."
                )
        elif self._faster_sizes(chosen):
            yield f"No pruned size that is faster {self._rule}, so the bundle is quantized and not pruned."
        elif any(one.role == "pruned" for one in self.results.points):
            yield "No pruned size was faster on this machine, so the bundle is quantized and not pruned."

    def grounds(self) -> list[str]:
        chosen = self.sized
        if chosen is None:
            return []
        lines = super().grounds() if self.run.budgeted else self._addition()
        if not self.run.budgeted and chosen.role in APPROXIMATE:
            lines.append(f"It is the fastest bundle that {self._rule}, where it has {self._on_dev(chosen)}.")
        if nearest := min(self._faster_sizes(chosen), key=self._speed, default=None):
            lines.append(
                f"The next size, {one_line(nearest.id)}, is {fmt.amount(self._speed(nearest))} times as fast as the "
                f"original, with {self._on_dev(nearest)}. It is in bundles/ too."
            )
        if chosen.max_tokens_per_doc:
            lines.append(f"It reads a candidate's best sentences, up to {chosen.max_tokens_per_doc} tokens.")
        if self.run.source == "labelled":
            low, high = self.results.data.scale
            lines.append(f"Its scores are mapped onto the labels' scale, {low:g} to {high:g}, which keeps their order.")
        return lines

    def _on_dev(self, point: Point) -> str:
        own, theirs = _of(point, "dev"), _of(self.original, "dev")
        text = f"a dev Spearman of {fmt.score(own.spearman.value)}"
        if own.quality and theirs.quality:
            figures = f"{fmt.score(own.quality.value)} against {fmt.score(theirs.quality.value)}"
            return f"{text} and a dev {self.criterion_title} of {figures}"
        return text

    def facts(self, before: Point, after: Point) -> Iterator[Fact]:
        run, times, ours, theirs = self.run, self._speed(after), _of(after), _of(before)
        within = f" ({fmt.amount_range(after.speedup.interval)})" if after.speedup else ""
        yield Fact(
            name=f"Time for {self.timed}, on one core",
            before=f"{fmt.amount(self._ms(before))} ms",
            after=f"{fmt.amount(self._ms(after))} ms",
            change=f"{fmt.amount(times)}× as fast{within}",
            sign=sign_of(round(times - 1, 1)),
            phrase=f"{fmt.amount(times)}× the speed",
        )
        lengths = f"{run.query_tokens:.0f} + {run.candidate_tokens:.0f}"
        yield Fact("Mean tokens in a query + a candidate", lengths, lengths)
        rows: list[tuple[str, Estimate | None, Estimate | None, Callable[[float], str]]] = [
            (f"{_SPEARMAN}, over {run.hits} candidates", theirs.spearman, ours.spearman, fmt.score),
            ("Same top hit", theirs.top_hit, ours.top_hit, fmt.percent),
            ("Same top ten", theirs.top_ten, ours.top_ten, fmt.percent),
        ]
        for name, old, new, show in rows:
            if old and new:
                lost = name.startswith(_SPEARMAN) and show(new.value) != show(old.value)
                phrase = f"some of its order (Spearman {show(new.value)}, the same top hit in "
                phrase += f"{fmt.percent(ours.top_hit.value)} of queries)"
                yield Fact(name, show(old.value), _estimate(new, show), "", -1 if lost else 0, phrase)
        ours, theirs = _of(after, self.shown), _of(before, self.shown)
        if self.labelled and ours.quality and ours.change and theirs.quality:
            name, (low, high) = self.labelled[0].upper() + self.labelled[1:], ours.change.interval
            if self.shown in run.unranked:
                name += f" ({run.first_stage} alone: {fmt.score(run.unranked[self.shown])})"
            sign = 0 if low <= 0 <= high else sign_of(ours.change.value)
            phrase = f"{abs(ours.change.value):.3f} of {self.labelled}"
            yield Fact(name, _estimate(theirs.quality), _estimate(ours.quality), _change(ours.change), sign, phrase)

    def next_check(self, bundle: Path, program: str) -> Caution:
        return Caution("To time it on the machine that will serve:", shlex.join([program, "bench", str(bundle)]))

    def charts(self, only: Collection[str] | None = None) -> list[Chart]:
        results, run = self.results, self.run
        points = [point for point in results.points if only is None or point.id in only]
        # The budget as a speed: a bundle to its right scores the candidates in time.
        budget = Rule(self._ms(self.original) / results.budget_ms, f"budget, {self.budget}") if run.budgeted else None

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
        charts = [chart("pareto", f"test {_SPEARMAN}", lambda point: _of(point).spearman, keep)]
        if self.labelled:
            alone = run.unranked.get(self.shown)
            level = None if alone is None else Rule(alone, f"{run.first_stage} alone")
            charts.append(chart("quality", self.labelled, lambda point: _of(point, self.shown).quality, level))
        return charts

    def _mark(self, point: Point, figure: Estimate) -> Mark:
        tip = (
            f"{one_line(point.id)}\n{_estimate(figure)}\n{fmt.amount(self._ms(point))} ms for {self.timed}\n"
            f"Size: {fmt.amount(point.size_mb)} MB"
        )
        return Mark(
            point,
            at=(self._speed(point), figure.value),
            tip=tip,
            label=self._name(point).replace("pruned to ", ""),
            x_interval=point.speedup.interval if point.speedup else None,
            y_interval=figure.interval,
            own_look=None if isinstance(point, BranchPoint) else _ORIGINAL if point is self.original else _INT8,
        )

    def speedup_stages(self) -> list[speedup.Stage]:
        # The float bundle between the original and its int8 is not timed.
        stages = speedup.stages(self.results)
        return [replace(one, name="ONNX and int8") if one.before.variant == "torch" else one for one in stages]

    def tables(self) -> list[Table]:
        probes = [probe_tables.probe_sets(self.results), probe_tables.probes(self.results)]
        return [self._costs(), *probes, self._figures("test"), self._figures("dev"), pruned_shapes(self.results)]

    def _rows(self) -> list[tuple[Point, str, Point]]:
        return [(point, self._name(point), point) for point in self.results.points]

    def _costs(self) -> Table:
        columns: list[Column[Point]] = [
            Column("Time, ms", self._ms, fmt.amount),
            Column("Speed over\nthe original", self._speed, fmt.ratio),
            Column("95% interval", lambda point: getattr(point.speedup, "interval", None), fmt.ratio_range, "range"),
            Column("Speed over\nunpruned int8", self._over_int8, fmt.ratio, optional=True),
            Column(f"Reranks in\n{self.budget}", lambda point: point.rerank_in_budget, fmt.count, optional=True),
            Column("Size\n(MB)", lambda point: point.size_mb, fmt.amount),
            Column("Bundle", lambda point: point.bundle, kind="word"),
        ]
        caption = f"The time is for {self.timed}, from raw text to scores on one core."
        return Table("points", "Time and size", caption, *tabulate(columns, self._rows()))

    def _figures(self, split: str) -> Table:
        def pair(title: str, field: str, show: Callable[[float], str]) -> list[Column[Point]]:
            def read(point: Point) -> Estimate | None:
                return getattr(_of(point, split), field)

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
            *pair(_TITLES[self.run.figures.get(split, "pearson")], "quality", fmt.score),
            *pair("Change", "change", _signed),
        ]
        caption = f"Against the original, on {self.run.queries[split]:,} {split} queries. {self._queries()}"
        title = "What each size keeps on test" if split == "test" else "The same on dev, which chooses"
        return Table(f"kept-{split}", title, caption, *tabulate(columns, self._rows()))

    def _queries(self) -> str:
        return _QUERIES[self.run.source].format(hits=self.run.hits, first_stage=self.run.first_stage)

    def terminal_table(self) -> TerminalTable:
        labelled = [self.labelled.replace(" ", "\n")] if self.labelled else []
        headers = [f"ms for\n{fmt.count(self.results.candidates)}", "Speed", "MB", "Spearman\nin a query"]
        table = TerminalTable([*headers, "Same\ntop hit", *labelled], rows=[])
        for point in self.results.points:
            own, quality = _of(point), _of(point, self.shown).quality
            costs = [fmt.amount(self._ms(point)), f"{self._speed(point):.1f}x", fmt.amount(point.size_mb)]
            kept = [fmt.score(own.spearman.value), fmt.percent(own.top_hit.value)]
            table.rows.append(
                (self._name(point), point, costs + kept + ([fmt.score(quality.value)] if quality else []))
            )
        return table

    def method(self) -> list[str]:
        results = self.results
        return [
            f"{self._queries()} Pruning read no query of dev or test, and no label or judgment.",
            "Same top ten is the share of the original's ten best candidates that are among the bundle's ten best.",
            "The original runs in PyTorch at its best batch size. Timing runs from raw text to score on one core, "
            f"with nothing cached. {results.method.timing} Speeds hold for this machine only.",
            "Intervals are 95%, by bootstrap over queries, or over pairs for Pearson. A change is paired.",
            f"The data's fingerprint is {results.data.fingerprint}.",
        ]

    def card(self, point: Point) -> dict[str, str]:
        results, run, own = self.results, self.run, _of(point)
        figures = {
            "Measured on": f"{results.data.name}: {run.queries['test']:,} test queries with {run.hits} candidates",
            "Mean tokens in a query + a candidate": f"{run.query_tokens:.0f} + {run.candidate_tokens:.0f}",
            "Spearman with the original within a query": _estimate(own.spearman),
            "Same top hit": _estimate(own.top_hit, fmt.percent),
        }
        ours, theirs = _of(point, self.shown).quality, _of(self.original, self.shown).quality
        if self.labelled and ours and theirs:
            figures[self.labelled] = f"{_estimate(ours)}; the original has {fmt.score(theirs.value)}"
        figures |= probe_tables.probe_figures(point)
        return figures | {
            f"Time for {self.timed}": f"{fmt.amount(self._ms(point))} ms",
            "Speed over the original": fmt.ratio(self._speed(point)),
            "Timed on": f"one core of {results.machine.cpu}",
        }


def _branches(marks: list[Mark]) -> list[Line]:
    """The sizes that read whole texts form one curve. So do the token budgets, and the sizes of each budget."""
    marks = [mark for mark in marks if not isinstance(mark.point, ClinicalPoint)]
    whole = [mark for mark in marks if not mark.point.max_tokens_per_doc]
    budgets = sorted((mark for mark in marks if mark.point.role == "passages"), key=lambda mark: mark.at)
    curves = [whole, [mark for mark in whole if mark.point.role == "teacher"][-1:] + budgets]
    curves += [[one, *(mark for mark in marks if mark.point.made_from == one.point.id)] for one in budgets]
    return [Line([mark.at for mark in curve], MUTED) for curve in curves if len(curve) > 1]


def _of(point: Point, split: str = "test") -> Fidelity:
    assert point.fidelity is not None
    return point.fidelity[split]


def _estimate(figure: Estimate, show: Callable[[float], str] = fmt.score) -> str:
    return f"{show(figure.value)} ({show(figure.interval[0])} to {show(figure.interval[1])})"


def _signed(value: float) -> str:
    return f"{round(value, 3) + 0.0:+.3f}"


def _change(figure: Estimate) -> str:
    return _estimate(figure, _signed)
