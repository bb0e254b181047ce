"""The presenter of a search study: whether to rerank, with what, and what its figures rest on."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from clinsim.display import one_line
from distill.analysis.verdict import (
    WORTHWHILE_GAIN,
    clearly_gains,
    may_gain,
)
from distill.points import (
    AtDepth,
    Gain,
    Point,
)
from distill.report import formatting as fmt
from distill.report.chart import Chart, Line, Mark, Rule, notice_of, source_line, starred
from distill.report.compression_tables import pruned_shapes
from distill.report.presenter import Advice, Fact, Presenter, TerminalTable, quality_fact, sign_of
from distill.report.table import PAIRED_VARIANT, VARIANT, Column, Table, each_point, tabulate
from distill.results import AS_GOOD, FirstStageResult, Results

_USUAL_TOP_K = 10
_CLEARLY_SOONER = 1.2
_CURVES_FROM = 0.1  # of the budget
_MORE_QUERIES = "Four times the queries would halve that interval: judge more, or raise settings.search.max_queries."


class SearchPresenter(Presenter):
    figure, criterion_title = "ndcg10", "nDCG@10"
    depends_on_machine = True

    def __init__(self, results: Results) -> None:
        super().__init__(results)
        assert results.first_stage is not None
        self.first_stage = stage = results.first_stage
        self.test_title, self.dev_size = figure_name(stage, "test"), f"{stage.dev.queries:,} queries"
        documents = fmt.counted(stage.documents, "document")
        self.data_size = f"{documents}; {stage.dev.queries:,} dev and {stage.test.queries:,} test queries"

    def advice(self) -> Advice:
        """Only judgments can say whether to rerank."""
        verdict, grounds = self._verdict()
        return Advice(verdict, grounds, self.chosen, fits=bool(self.chosen), doubted=not self.first_stage.dev.judged)

    def _verdict(self) -> tuple[str, str]:
        results, first_stage, budget, chosen = self.results, self.first_stage, self.budget, self.chosen
        if chosen:
            split = shown_split(first_stage)
            grounds = (
                f"{one_line(chosen.label)} has a {_against(chosen, first_stage, split)}. It reranks {reach(chosen)} "
                f"candidates with a p95 of {chosen.p95_ms:.0f} ms, within {budget}."
            )
            name = one_line(chosen.id)
            return f"Deploy {name}" if first_stage.dev.judged else f"{name} agrees best with the teacher", grounds
        fitting, dev = [one for one in results.points if one.fits], first_stage.dev
        if not fitting:
            return "Nothing fits", f"no model reranks even one candidate in {budget}. Raise --budget-ms."
        nearest = best_on_dev(results)
        figures = f"The nearest is {one_line(nearest.id)}, with a {_against(nearest, first_stage, 'dev')}."
        if not dev.judged:
            grounds = f"nothing that fits {budget} is clearly nearer to the teacher's order than {first_stage.name} is."
            return "Nothing that fits follows the teacher", f"{grounds} {figures}"
        queries = f"{dev.queries:,} dev {'query' if dev.queries == 1 else 'queries'}"
        if any(may_gain(_gain(one, "dev"), dev) for one in fitting):
            grounds = f"{queries} can neither show nor rule out a gain of {WORTHWHILE_GAIN} over {first_stage.name}."
            return "Too few queries to tell", f"{grounds} {figures} {_MORE_QUERIES}"
        grounds = f"on {queries}, whatever fits {budget} gains less than {WORTHWHILE_GAIN} over {first_stage.name}."
        return "Do not rerank", f"{grounds} {figures}"

    def grounds(self) -> list[str]:
        results, chosen, verdict = self.results, self.chosen, self.results.verdict
        if not (chosen and verdict) or chosen.enough is None:
            return super().grounds()
        lines = [f"It is the cheapest way to rerank that is within {AS_GOOD} of the best nDCG@10 on dev."]
        if margin := verdict.from_best:
            best = results.point(verdict.best)
            lines.append(
                f"{one_line(best.id)} has {fmt.score(best.dev.ndcg10)} on dev, in {best.p95_ms:.0f} ms. This has "
                f"{fmt.score(chosen.dev.ndcg10)} (95% interval of the change: {fmt.difference_range(margin.interval)})."
            )
        if chosen.max_tokens_per_doc:
            lines.append(f"It reads a candidate's best sentences, up to {chosen.max_tokens_per_doc} tokens.")
        if full := results.full_depth:
            bound = "at most " if full.depth < results.candidates else ""
            took = f", with a p95 of about {full.p95_ms:,.0f} ms" if full.p95_ms else ""
            lines.append(
                f"With no deadline, {one_line(full.point)} on all {results.candidates:,} candidates"
                f"{', each read whole,' if full.whole else ''} has a test nDCG@10 of {bound}{fmt.score(full.ndcg10)}"
                f"{took}. Its lead is {bound}{fmt.difference(full.lead.ndcg10)} (95% interval "
                f"{fmt.difference_range(full.lead.interval)})."
            )
        return lines

    def doubts(self) -> Iterator[str]:
        results, first_stage, chosen = self.results, self.first_stage, self.chosen
        if results.core_shared:
            yield "Where the core was shared, p95 is in CPU time, and the clock would show more."
        if not first_stage.dev.judged:
            yield (
                "Chosen by agreement with the teacher: dev has no judgments, so the teacher's own top ten stand for "
                f"them. That cannot show whether the teacher itself beats {first_stage.name}."
            )
        if not first_stage.test.judged:
            yield (
                "Test has no judgments, so the figures to quote are dev's, which chose and are a little optimistic."
                if first_stage.dev.judged
                else "Test has no judgments either, so no figure here is evidence of a better search. Before you "
                "deploy, judge some queries and test it with distill evaluate --search."
            )
        if chosen and chosen.depths and chosen.enough and chosen.role != "cascade":
            yield f"Pass depth={chosen.depths[0]} to rerank: reading further takes longer, and gained nothing on dev."
        elif chosen and chosen.depths and chosen.depths[0] < results.candidates:
            yield f"It cannot afford every candidate: pass budget_ms, or only the first {chosen.depths[0]:,}."
        if chosen and chosen.role == "cascade" and chosen.depths and chosen.depths[-1] < _USUAL_TOP_K:
            yield (
                f"Its slow model can afford {fmt.counted(chosen.depths[-1], 'candidate')}. For a larger top_k, pass "
                "budget_ms, or it reads that many and runs over."
            )
        if chosen and first_stage.test.judged:
            if _gain(chosen, "test").interval[1] < 0:
                yield f"On test it is clearly worse than {first_stage.name} alone."
            elif not clearly_gains(_gain(chosen, "test"), first_stage.test):
                yield f"Test does not confirm that it beats {first_stage.name}."

    def facts(self, before: Point, after: Point) -> Iterator[Fact]:
        first_stage = self.first_stage
        split = shown_split(first_stage)
        name, budget = figure_name(first_stage, split), self.budget
        old, new, unranked = (getattr(one, split).ndcg10 for one in (before, after, first_stage))
        if getattr(first_stage, split).judged:
            yield quality_fact(name[0].upper() + name[1:], f"{name} against the teacher alone", old, new)
            alone = quality_fact("", f"{name} against {first_stage.name} alone", unranked, new)
            gains = [f"{figure - unranked:+.3f}" for figure in (old, new)]
            title = f"Change from {first_stage.name} alone, at {alone.before}"
            yield Fact(title, gains[0], gains[1], "", alone.sign, alone.phrase)
        else:
            yield quality_fact("Agreement with the teacher's top ten (nDCG@10)", "agreement with the teacher", old, new)
        times = (after.depths or [1])[0] / (before.depths or [1])[0]
        name, gain = f"Candidates reranked in {budget} on one core", fmt.ratio(times)
        if before.enough or (after.enough and after.role != "cascade"):  # a depth that was chosen is no capacity
            yield Fact("Candidates reranked", reach(before), reach(after))
        else:
            yield Fact(name, reach(before), reach(after), gain, sign_of(times - 1), phrase=f"{gain} the candidates")
        name, shown = "95th percentile for a query", [f"{point.p95_ms:.0f} ms" for point in (before, after)]
        if (sooner := (before.p95_ms or 0) / (after.p95_ms or 1)) >= _CLEARLY_SOONER:
            yield Fact(name, shown[0], shown[1], f"{fmt.ratio(sooner)} as fast", 1, f"{fmt.ratio(sooner)} the speed")
        else:
            yield Fact(name, shown[0], shown[1], "", -1, f"{shown[1]} of reranking for a query, at the 95th percentile")

    def charts(self, only: Collection[str] | None = None) -> list[Chart]:
        results, first_stage = self.results, self.first_stage
        marks = [
            _mark(point, first_stage, self._short_name(point))
            for point in results.points
            if only is None or point.id in only
        ]
        judged = first_stage.test.judged  # if not, a lead over the first stage would be by construction
        bars = " Bars are 95% intervals of its change from the first stage." if judged else ""
        # A point's own line runs through the depths of its last model.
        least = _CURVES_FROM * results.budget_ms
        timed = [[(at.p95_ms, at.test) for at in mark.point.by_depth or () if at.p95_ms] for mark in marks]
        lines = [
            Line(shown, mark.look.colour)
            for mark, places in zip(marks, timed, strict=True)
            if len(shown := [place for place in places if place[0] >= least]) > 1
        ]
        latency = Chart(
            name="pareto",
            title="Quality against latency",
            caption=f"Up and to the left is better. Each point is at the depth chosen on dev, and its line shows other "
            f"depths.{bars}",
            x_title="p95 for one query on one core, ms (log scale)",
            y_title=figure_name(first_stage, "test").replace("test", "Test", 1),
            source=source_line(results),
            marks=marks,
            lines=lines,
            goal=self._goal(),
            upright=Rule(results.budget_ms, f"budget, {fmt.milliseconds(results.budget_ms)}"),
            level=Rule(first_stage.test.ndcg10, f"{one_line(first_stage.name)} alone") if judged else None,
            recommended=results.recommended,
            notice=notice_of(results),
        )
        curves = [Line([(at.depth, at.test) for at in mark.point.by_depth or ()], mark.look.colour) for mark in marks]
        depth = replace(
            latency,
            name="depth",
            title="Quality against depth",
            caption="Each point is at the depth chosen on dev. A cascade's depth is that of its slow model.",
            x_title="Candidates that the last model reranks (log scale)",
            marks=[replace(mark, at=((mark.point.depths or [1])[-1], mark.at[1]), y_interval=None) for mark in marks],
            lines=curves,
            upright=None,
        )
        return [latency, depth]

    def _short_name(self, point: Point) -> str:
        """A variant of the one teacher is named by what was done to it."""
        teachers = [one.series for one in self.results.points if one.role == "teacher"]
        return point.series.removeprefix(f"{teachers[0]}-") if len(teachers) == 1 else point.series

    def _goal(self) -> Rule | None:
        if (full := self.results.full_depth) is None:
            return None
        bound = ", at most" if full.depth < self.results.candidates else ""
        return Rule(full.ndcg10, f"teacher on all {self.results.candidates:,}{bound}")

    def tables(self) -> list[Table]:
        results, stage = self.results, self.first_stage
        rankings = (_rankings(results, stage, split) for split in ("test", "dev"))
        return [*rankings, _depths(results, stage), _costs(results), pruned_shapes(results)]

    def terminal_table(self) -> TerminalTable:
        stage = self.first_stage
        unranked = (fmt.score(split.ndcg10 if split.judged else None) for split in (stage.dev, stage.test))
        headers = ["Candidates", "p95, ms", figure_name(stage, "dev"), self.test_title]
        table = TerminalTable(headers, rows=[(stage.name, None, ["", "", *unranked])])
        for point in self.results.points:
            cells = [reach(point), f"{point.p95_ms:.0f}", fmt.score(point.dev.ndcg10), fmt.score(point.test.ndcg10)]
            table.rows.append((point.id, point, cells))
        return table

    def method(self) -> list[str]:
        results, first_stage, budget = self.results, self.first_stage, self.budget
        return [
            f"Each model reranks as many of {first_stage.name}'s top {results.candidates:,} as it can afford in "
            f"{budget}, or fewer if that is as good on dev, and the rest keep their places. In a cascade, a slower "
            "model then reranks the best of those.",
            "p95 is by the clock, from raw text to ranking on one thread, over 20 dev queries that span the range of "
            "lengths. Depths leave a twentieth of the budget spare, and hold for this machine only. Times at "
            "other depths are scaled from that one.",
            *self._full_depth_method(),
            f"The recommendation is the fastest that is within {AS_GOOD} of the best on dev, among those that are "
            f"clearly ahead of {first_stage.name} there. "
            "Test judgments choose nothing, and no model learns from any judgment.",
            "nDCG@10, MRR and recall are trec_eval's. Intervals are 95%, by bootstrap over queries, and paired. Of "
            "several seeds, only the one that was kept is ranked.",
            f"The fingerprint of the pairs that checked the models against the teacher is {results.data.fingerprint}.",
        ]

    def _full_depth_method(self) -> Iterator[str]:
        if (full := self.results.full_depth) is None:
            return
        yield "The p95 of the teacher on every candidate is its CPU time for what it read, scaled by each query's text."
        if full.depth < self.results.candidates:
            yield (
                f"To save time, it read only each query's relevant candidates and the top {full.depth} of the others. "
                "The rest could only lower its nDCG@10. settings.search.full_depth_tokens lets it read more."
            )

    def card(self, point: Point) -> dict[str, str]:
        results, stage = self.results, self.first_stage
        return {
            "Made for": "search: the query is the first text of a pair",
            **{
                f"{figure_name(stage, at)} on {results.data.name}": _figures(point, stage, at) for at in ("dev", "test")
            },
            "Candidates reranked": reach(point),
            "p95 for one query": f"{point.p95_ms:.0f} ms",
            "Timed on": f"one core of {results.machine.cpu}",
        }


def figure_name(first_stage: FirstStageResult, split: str) -> str:
    """Agreement with a teacher is never called by the name of a judged figure alone."""
    return f"{split} nDCG@10" + ("" if getattr(first_stage, split).judged else " against the teacher")


def best_on_dev(results: Results) -> Point:
    """Of the points that fit the budget. There must be one."""
    return max((one for one in results.points if one.fits), key=lambda one: one.dev.ndcg10 or 0)


def reach(point: Point) -> str:
    return " then ".join(f"{depth:,}" for depth in point.depths or ())


def shown_split(first_stage: FirstStageResult) -> str:
    """The split whose figures lead: test, unless only dev has judgments."""
    return "dev" if first_stage.dev.judged and not first_stage.test.judged else "test"


def _gain(point: Point, split: str) -> Gain:
    assert point.from_first_stage is not None
    return point.from_first_stage[split]


def _against(point: Point, first_stage: FirstStageResult, split: str) -> str:
    return f"{figure_name(first_stage, split)} of {_figures(point, first_stage, split)}"


def _figures(point: Point, first_stage: FirstStageResult, split: str) -> str:
    """With no judgments, whatever follows the teacher leads the first stage by construction, so no gain is given."""
    own, theirs = (fmt.score(getattr(one, split).ndcg10) for one in (point, first_stage))
    if not getattr(first_stage, split).judged:
        return own
    gain = _gain(point, split)
    change = f"{gain.ndcg10:+.3f}; 95% interval {gain.interval[0]:+.3f} to {gain.interval[1]:+.3f}"
    return f"{own}, where {first_stage.name} alone has {theirs} ({change})"


def _mark(point: Point, first_stage: FirstStageResult, name: str) -> Mark:
    assert point.p95_ms and point.from_first_stage and point.test.ndcg10 is not None
    low, high = (first_stage.test.ndcg10 + end for end in point.from_first_stage["test"].interval)
    tip = (
        f"{one_line(point.id)}: {one_line(point.label)}\nnDCG@10: {fmt.score(point.test.ndcg10)}\n"
        f"Candidates: {reach(point)}\np95: {point.p95_ms:.0f} ms"
    )
    interval = (low, high) if first_stage.test.judged else None
    return Mark(point, (point.p95_ms, point.test.ndcg10), tip, starred(point, name), y_interval=interval)


def _header(first_stage: FirstStageResult, split: str) -> str:
    return figure_name(first_stage, split).replace(split, split.title(), 1).replace(" against", "\nagainst")


def _rankings(results: Results, first_stage: FirstStageResult, split: str) -> Table:
    own = getattr(first_stage, split)
    gains: list[Column[Point]] = [
        Column(f"Change from\n{first_stage.name}", lambda point: _gain(point, split).ndcg10, fmt.difference),
        Column("95% interval", lambda point: _gain(point, split).interval, fmt.difference_range, "range"),
    ]
    columns: list[Column[Point]] = [
        VARIANT,
        Column("Candidates", reach, kind="word"),
        Column("p95, ms", lambda point: point.p95_ms, fmt.amount),
        Column(_header(first_stage, split), lambda point: getattr(point, split).ndcg10, fmt.score),
        *(gains if own.judged else ()),  # against the teacher's own order, a gain would be by construction
        Column("MRR", lambda point: getattr(point, split).mrr, fmt.score),
        Column("Recall@10", lambda point: getattr(point, split).recall10, fmt.score),
    ]
    caption = (
        f"On {own.queries:,} {split} queries, within {fmt.milliseconds(results.budget_ms)}. With {first_stage.name} "
        f"alone, nDCG@10 is {fmt.score(own.ndcg10)}, MRR {fmt.score(own.mrr)} and recall@10 {fmt.score(own.recall10)}."
    )
    if not own.judged:
        caption += " These are all against the teacher's top ten, and not against judgments."
    title = "Rankings on test" if split == "test" else "Rankings on dev, which choose"
    return Table(f"search-{split}", title, caption, *tabulate(columns, each_point(results)))


def _depths(results: Results, first_stage: FirstStageResult) -> Table:
    columns: list[Column[tuple[Point, AtDepth]]] = [
        PAIRED_VARIANT,
        Column("Depth", lambda row: row[1].depth, fmt.count),
        Column("p95, ms", lambda row: row[1].p95_ms, fmt.amount, optional=True),
        Column(_header(first_stage, "dev"), lambda row: row[1].dev, fmt.score),
        Column(_header(first_stage, "test"), lambda row: row[1].test, fmt.score),
    ]
    rows = ((point, model, (point, at)) for point, model, _ in each_point(results) for at in point.by_depth or ())
    caption = "The depth is the number of candidates that the last model reranks."
    return Table("search-depths", "Quality at each depth", caption, *tabulate(columns, rows), folded=True)


def _costs(results: Results) -> Table:
    columns: list[Column[Point]] = [
        VARIANT,
        Column(f"Reranks in\n{fmt.milliseconds(results.budget_ms)}", lambda point: point.rerank_in_budget, fmt.count),
        Column("Spearman with the\nteacher in a query", lambda point: point.test.query_spearman, fmt.score),
        Column("MB", lambda point: point.size_mb, fmt.amount),
    ]
    rows = (row for row in each_point(results) if row[0].role != "cascade")
    caption = "Each model alone, with no limit on the candidates offered. Spearman is on a sample of the test hits."
    return Table("search-models", "The models", caption, *tabulate(columns, rows))
