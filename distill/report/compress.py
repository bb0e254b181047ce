"""The presenter of `distill compress`: the user's model beside the bundle to deploy, and every size between."""

import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from clinsim.display import one_line
from clinsim.evaluation.probes import NOTES, PLAIN
from distill.analysis.verdict import LABELLED_LOSS
from distill.points import APPROXIMATE, ClinicalPoint, Estimate, Point
from distill.report import formatting as fmt
from distill.report import probe_tables, speedup
from distill.report.chart import Chart
from distill.report.compression_tables import pruned_shapes
from distill.report.presenter import CLINICAL_TERMS, Advice, Caution, Fact, Presenter, TerminalTable, sign_of
from distill.report.sizes import SPEARMAN, TITLES, Sizes, as_change, fidelity_of, with_interval
from distill.report.table import Table
from distill.results import Results


class CompressPresenter(Presenter):
    figure, test_title = "query_spearman", "test Spearman with the original within a query"
    terms: Sequence[str] = (
        "A bundle is the folder to deploy. It needs no PyTorch.",
        "Quantizing stores the weights as 8-bit integers (int8). Every bundle here is quantized.",
        "Pruning drops attention heads and feed-forward units, and refits the rest to follow the original. A size of "
        "1/3 has a third of the multiply-adds in its layers.",
        f"{SPEARMAN} says how alike two models order one query's candidates: 1 is the same order, and 0 is chance.",
        "Dev data chooses among bundles. Test data chooses nothing, and gives the figures to quote.",
    )

    def __init__(self, results: Results) -> None:
        super().__init__(results)
        assert results.compression is not None
        self.run = run = results.compression
        self.sizes = Sizes(results)
        if any(point.probes for point in results.points):
            self.terms = (*self.terms, *CLINICAL_TERMS)
        self.original, self.criterion_title = results.points[0], TITLES[results.criterion]
        self.sized = results.find(results.verdict.added_to if results.verdict else None) or self.chosen
        self.dev_size = f"{run.queries['dev']:,} queries"
        self.data_size = f"{run.queries['dev']:,} dev and {run.queries['test']:,} test queries"
        if run.source == "labelled":
            self.dev_size = fmt.counted(results.data.rows["dev"], "pair")
            self.data_size = ", ".join(f"{rows:,} {split}" for split, rows in results.data.rows.items()) + " pairs"

    def advice(self) -> Advice:
        results, chosen = self.results, self.chosen
        if chosen and self.sized and chosen is not self.sized:
            return Advice(f"Deploy {one_line(chosen.id)}", self._with_rules(chosen, self.sized), chosen, fits=True)
        if chosen:
            kept, speed, ms = fidelity_of(chosen).spearman, self.sizes.speed(chosen), self.sizes.ms(chosen)
            grounds = (
                f"it is {fmt.amount(speed)} times as fast as {one_line(self.original.label)}, and takes "
                f"{fmt.amount(ms)} ms for {self.sizes.timed} on one core. Its Spearman with the original "
                f"within a test query is {with_interval(kept)}."
            )
            return Advice(f"Deploy {one_line(chosen.id)}", grounds, chosen, fits=True)
        nearest = max((one for one in results.points if one.bundle), key=self.sizes.speed, default=None)
        if nearest is None:
            return Advice("No bundle was made", "the failures and notes say why.", None, fits=False)
        keeping = f" and keeps a Spearman of {self.run.keep:g}" if self.run.keep else ""
        grounds = (
            f"no bundle reranks {fmt.counted(results.candidates, 'candidate')} in {self.budget}{results.method.spare}"
            f"{keeping}. The fastest, {one_line(nearest.id)}, reranks {fmt.count(nearest.rerank_in_budget)}, with a "
            f"test Spearman of {fmt.score(fidelity_of(nearest).spearman.value)}. Lower --candidates, raise "
            "--budget-ms, or try smaller sizes with --prune."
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
        text += f". It takes {fmt.amount(self.sizes.ms(chosen))} ms for {self.sizes.timed} on one core"
        if chosen.role == "verified":
            return f"{text}, and longer where more of them share a topic. With a deadline it verifies only the best."
        speed = fmt.amount(self.sizes.speed(chosen))
        return f"{text}, and is {speed} times as fast as {one_line(self.original.label)}."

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
        if (change := fidelity_of(chosen, self.sizes.shown).change) and change.interval[1] < 0:
            yield f"Its {self.sizes.labelled} is clearly below the original's: {as_change(change)}."
        elif run.keep and fidelity_of(chosen).spearman.value < run.keep:
            yield f"On test its Spearman is {fmt.score(fidelity_of(chosen).spearman.value)}, under --keep {run.keep:g}."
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
        if (change := fidelity_of(added, self.sizes.shown).change) and change.interval[1] < 0:
            yield f"With the rules, its {self.sizes.labelled} is clearly below the original's: {as_change(change)}."

    @property
    def _rule(self) -> str:
        keep, figure = self.run.keep, self.run.figures.get("dev")
        rules = [f"keeps a Spearman of {keep:g} with the original"] if keep else []
        rules += [f"loses at most {LABELLED_LOSS:.0%} of the original's {TITLES[figure]}"] if figure else []
        return f"{' and '.join(rules)} on dev"

    def _faster_sizes(self, chosen: Point) -> list[Point]:
        sizes = (one for one in self.results.points if one.role in APPROXIMATE)
        return [one for one in sizes if self.sizes.speed(one) > self.sizes.speed(chosen)]

    def _about_the_rule(self, chosen: Point) -> Iterator[str]:
        figure, change = self.run.figures.get("dev"), fidelity_of(chosen, "dev").change
        if chosen.role in APPROXIMATE:
            if figure and change and change.interval[0] < -LABELLED_LOSS * (getattr(self.original.dev, figure) or 0):
                yield (
                    f"Dev, at {self.dev_size}, cannot rule out a larger loss: the change is {as_change(change)}. To "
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
        if nearest := min(self._faster_sizes(chosen), key=self.sizes.speed, default=None):
            lines.append(
                f"The next size, {one_line(nearest.id)}, is {fmt.amount(self.sizes.speed(nearest))} times as fast "
                f"as the original, with {self._on_dev(nearest)}. It is in bundles/ too."
            )
        if chosen.max_tokens_per_doc:
            lines.append(f"It reads a candidate's best sentences, up to {chosen.max_tokens_per_doc} tokens.")
        if self.run.source == "labelled":
            low, high = self.results.data.scale
            lines.append(f"Its scores are mapped onto the labels' scale, {low:g} to {high:g}, which keeps their order.")
        return lines

    def _on_dev(self, point: Point) -> str:
        own, theirs = fidelity_of(point, "dev"), fidelity_of(self.original, "dev")
        text = f"a dev Spearman of {fmt.score(own.spearman.value)}"
        if own.quality and theirs.quality:
            figures = f"{fmt.score(own.quality.value)} against {fmt.score(theirs.quality.value)}"
            return f"{text} and a dev {self.criterion_title} of {figures}"
        return text

    def facts(self, before: Point, after: Point) -> Iterator[Fact]:
        run, times, ours, theirs = self.run, self.sizes.speed(after), fidelity_of(after), fidelity_of(before)
        within = f" ({fmt.amount_range(after.speedup.interval)})" if after.speedup else ""
        yield Fact(
            name=f"Time for {self.sizes.timed}, on one core",
            before=f"{fmt.amount(self.sizes.ms(before))} ms",
            after=f"{fmt.amount(self.sizes.ms(after))} ms",
            change=f"{fmt.amount(times)}× as fast{within}",
            sign=sign_of(round(times - 1, 1)),
            phrase=f"{fmt.amount(times)}× the speed",
        )
        lengths = f"{run.query_tokens:.0f} + {run.candidate_tokens:.0f}"
        yield Fact("Mean tokens in a query + a candidate", lengths, lengths)
        rows: list[tuple[str, Estimate | None, Estimate | None, Callable[[float], str]]] = [
            (f"{SPEARMAN}, over {run.hits} candidates", theirs.spearman, ours.spearman, fmt.score),
            ("Same top hit", theirs.top_hit, ours.top_hit, fmt.percent),
            ("Same top ten", theirs.top_ten, ours.top_ten, fmt.percent),
        ]
        for name, old, new, show in rows:
            if old and new:
                lost = name.startswith(SPEARMAN) and show(new.value) != show(old.value)
                phrase = f"some of its order (Spearman {show(new.value)}, the same top hit in "
                phrase += f"{fmt.percent(ours.top_hit.value)} of queries)"
                yield Fact(name, show(old.value), with_interval(new, show), "", -1 if lost else 0, phrase)
        ours, theirs = fidelity_of(after, self.sizes.shown), fidelity_of(before, self.sizes.shown)
        if self.sizes.labelled and ours.quality and ours.change and theirs.quality:
            name, (low, high) = self.sizes.labelled[0].upper() + self.sizes.labelled[1:], ours.change.interval
            if self.sizes.shown in run.unranked:
                name += f" ({run.first_stage} alone: {fmt.score(run.unranked[self.sizes.shown])})"
            sign = 0 if low <= 0 <= high else sign_of(ours.change.value)
            phrase = f"{abs(ours.change.value):.3f} of {self.sizes.labelled}"
            was, now = with_interval(theirs.quality), with_interval(ours.quality)
            yield Fact(name, was, now, as_change(ours.change), sign, phrase)

    def next_check(self, bundle: Path, program: str) -> Caution:
        return Caution("To time it on the machine that will serve:", shlex.join([program, "bench", str(bundle)]))

    def charts(self, only: Collection[str] | None = None) -> list[Chart]:
        return self.sizes.charts(only)

    def terminal_table(self) -> TerminalTable:
        return self.sizes.terminal_table()

    def speedup_stages(self) -> list[speedup.Stage]:
        # The float bundle between the original and its int8 is not timed.
        stages = speedup.stages(self.results)
        return [replace(one, name="ONNX and int8") if one.before.variant == "torch" else one for one in stages]

    def tables(self) -> list[Table]:
        probes = [probe_tables.probe_sets(self.results), probe_tables.probes(self.results)]
        return [self.sizes.costs(), *probes, *map(self.sizes.figures, ("test", "dev")), pruned_shapes(self.results)]

    def method(self) -> list[str]:
        results = self.results
        return [
            f"{self.sizes.queries()} Pruning read no query of dev or test, and no label or judgment.",
            "Same top ten is the share of the original's ten best candidates that are among the bundle's ten best.",
            "The original runs in PyTorch at its best batch size. Timing runs from raw text to score on one core, "
            f"with nothing cached. {results.method.timing} Speeds hold for this machine only.",
            "Intervals are 95%, by bootstrap over queries, or over pairs for Pearson. A change is paired.",
            f"The data's fingerprint is {results.data.fingerprint}.",
        ]

    def card(self, point: Point) -> dict[str, str]:
        results, run, own = self.results, self.run, fidelity_of(point)
        figures = {
            "Measured on": f"{results.data.name}: {run.queries['test']:,} test queries with {run.hits} candidates",
            "Mean tokens in a query + a candidate": f"{run.query_tokens:.0f} + {run.candidate_tokens:.0f}",
            "Spearman with the original within a query": with_interval(own.spearman),
            "Same top hit": with_interval(own.top_hit, fmt.percent),
        }
        ours, theirs = (fidelity_of(one, self.sizes.shown).quality for one in (point, self.original))
        if self.sizes.labelled and ours and theirs:
            figures[self.sizes.labelled] = f"{with_interval(ours)}; the original has {fmt.score(theirs.value)}"
        figures |= probe_tables.probe_figures(point)
        return figures | {
            f"Time for {self.sizes.timed}": f"{fmt.amount(self.sizes.ms(point))} ms",
            "Speed over the original": fmt.ratio(self.sizes.speed(point)),
            "Timed on": f"one core of {results.machine.cpu}",
        }
