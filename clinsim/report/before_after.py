"""The first screen: the teacher beside the recommended bundle, and what was gained and given up between them."""

from collections.abc import Iterator
from dataclasses import dataclass

from clinsim.evaluation.verdict import CHANCE
from clinsim.report import formatting as fmt
from clinsim.report.ladders import find, teacher_of
from clinsim.report.search_advice import figure_name, reach
from clinsim.report.wording import wording
from clinsim.results import ALL_KINDS, NOTES, PLAIN, FirstStageResult, Point, Results

_PROBES = {PLAIN: "clinical probes", NOTES: "probes worded as notes"}


@dataclass(frozen=True)
class Fact:
    name: str
    before: str
    after: str
    change: str = ""
    sign: int = 0  # 1 is a gain and -1 a loss
    phrase: str = ""  # the change, in words


@dataclass(frozen=True)
class BeforeAfter:
    before: Point
    after: Point
    facts: list[Fact]

    @property
    def gained(self) -> str:
        return self._listed(1) or "nothing that this study measured."

    @property
    def given_up(self) -> str:
        return self._listed(-1) or "nothing that this study measured."

    def _listed(self, sign: int) -> str:
        phrases = "; ".join(fact.phrase for fact in self.facts if fact.sign == sign and fact.phrase)
        return phrases and f"{phrases}."


def before_after(results: Results) -> BeforeAfter | None:
    """Every figure is of the seed that was kept, since that is what gets deployed."""
    after = find(results, results.recommended)
    if after is None:
        return None
    own_start = next(point for point in results.points if point.series == after.series)
    before = teacher_of(results, after) or own_start
    if before.id == after.id:
        return None
    first_stage = results.first_stage
    facts = _of_search(results, first_stage, before, after) if first_stage else _of_pairs(results, before, after)
    return BeforeAfter(before, after, [*facts, _size(before, after), *_probes(before, after)])


def _of_pairs(results: Results, before: Point, after: Point) -> Iterator[Fact]:
    budget, name = fmt.milliseconds(results.budget_ms), wording(results).pearson
    yield _quality(f"Test {name}", f"test {name}", before.bundle_test.pearson, after.bundle_test.pearson)
    if after.bundle_test.query_spearman is not None:
        ranked = (point.bundle_test.query_spearman for point in (before, after))
        yield _quality("Spearman with it within a query", "Spearman within a query", *ranked)
    speeds = before.pairs_in_budget, after.pairs_in_budget
    times = speeds[1] / speeds[0] if speeds[0] else 1
    name, gain = f"Pairs scored in {budget} on one core", fmt.ratio(times)
    yield Fact(
        name, fmt.amount(speeds[0]), fmt.amount(speeds[1]), gain, _sign(round(times - 1, 2)), f"{gain} the speed"
    )
    yield _reranked(results, before, after)


def _reranked(results: Results, before: Point, after: Point) -> Fact:
    """Only bundles rerank, so a teacher is shown by its best one."""
    bundles = (point for point in results.points if point.series == before.series != after.series)
    best = max((before, *bundles), key=lambda point: point.rerank_in_budget or 0)
    old, new = best.rerank_in_budget, after.rerank_in_budget
    counts = ["not timed" if count is None else fmt.count(count) for count in (old, new)]
    name = f"Candidates reranked for a query ({fmt.count(results.candidates)} needed)"
    shown = counts[0] if best is before else f"{counts[0]} in {best.variant}"
    if not (old and new):
        return Fact(name, shown, counts[1])
    return Fact(name, shown, counts[1], fmt.ratio(new / old), _sign(new - old))


def _of_search(results: Results, first_stage: FirstStageResult, before: Point, after: Point) -> Iterator[Fact]:
    name, budget = figure_name(first_stage, "test"), fmt.milliseconds(results.budget_ms)
    own = after.test.ndcg10
    yield _quality(f"T{name[1:]}", f"{name} against the teacher alone", before.test.ndcg10, own)
    alone = _quality("", f"{name} against {first_stage.name} alone", first_stage.test.ndcg10, own)
    gains = [f"{(point.test.ndcg10 or 0) - first_stage.test.ndcg10:+.3f}" for point in (before, after)]
    title = f"Change from {first_stage.name} alone, at {alone.before}"
    yield Fact(title, gains[0], gains[1], "", alone.sign, alone.phrase)
    times = (after.depths or [1])[0] / (before.depths or [1])[0]
    yield Fact(
        f"Candidates reranked in {budget} on one core",
        *(reach(before), reach(after), fmt.ratio(times), _sign(times - 1), f"{fmt.ratio(times)} the candidates"),
    )
    added = f"{after.p95_ms:.0f} ms of reranking for a query, at the 95th percentile"
    yield Fact("95th percentile for a query", f"{before.p95_ms:.0f} ms", f"{after.p95_ms:.0f} ms", "", -1, added)


def _quality(name: str, words: str, before: float | None, after: float | None) -> Fact:
    if before is None or after is None:
        return Fact(name, fmt.score(before), fmt.score(after))
    change = round(after, 3) - round(before, 3)  # so that the figures shown add up
    phrase = f"{abs(change):.3f} of {words} ({fmt.score(before)} to {fmt.score(after)})"
    return Fact(name, fmt.score(before), fmt.score(after), f"{change:+.3f}", _sign(round(change, 3)), phrase)


def _size(before: Point, after: Point) -> Fact:
    sizes = [f"{fmt.amount(point.size_mb)} MB" for point in (before, after)]
    share = after.size_mb / before.size_mb
    change = f"{fmt.ratio(1 / share)} smaller" if share < 1 else f"{fmt.ratio(share)} larger"
    return Fact("Size", sizes[0], sizes[1], change, _sign(round(1 - share, 2)), f"a model {change}")


def _probes(before: Point, after: Point) -> Iterator[Fact]:
    for probe_set, words in _PROBES.items():
        old, new = (_right(point, probe_set) for point in (before, after))
        if old is not None and new is not None:
            points, shown = round(100 * new) - round(100 * old), (fmt.percent(old), fmt.percent(new))
            phrase = f"{fmt.counted(abs(points), 'point')} on {words} ({shown[0]} to {shown[1]} right)"
            sign = min(_sign(points), 0) if new < CHANCE else _sign(points)  # a rise that ends below a coin is no gain
            name = f"{words.capitalize()} right (a guess: {fmt.percent(CHANCE)})"
            yield Fact(name, *shown, f"{points:+d} points" if points else "none", sign, phrase)


def _right(point: Point, name: str) -> float | None:
    totals = (one for one in point.probes_by_set.get(name, ()) if (one.kind, one.split) == (ALL_KINDS, "test"))
    return next((1 - one.bundle_wrong / one.count for one in totals), None)


def _sign(change: float) -> int:
    return (change > 0) - (change < 0)
