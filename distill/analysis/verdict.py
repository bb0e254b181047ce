"""Which bundle to deploy. This is the one place that decides it, and it reads dev alone."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from clinsim.records import Interval
from distill.points import APPROXIMATE, Gain, Point
from distill.results import AS_GOOD, TOLERATED_LOSS, FirstStageSplit, Margin, Verdict

CLINICAL_LOSS = 0.005  # on dev, for a conflict head that does better on the probes
PROBE_LOSS = 0.01  # on dev, the most that the probes may cost in all
LABELLED_LOSS = 0.01  # the share of the original's figure on dev that `distill compress` may give up
CHANCE = 0.5
FLOOR_SHARE = 0.7  # of the study's best model on dev, which is usually its teacher
FEWEST_QUERIES = 20  # judged ones; a bootstrap of fewer gives intervals that are far too narrow
WORTHWHILE_GAIN = 0.02  # of nDCG@10
_CLEARLY = 1.1  # a smaller gain in speed or size is not worth any loss


@dataclass(frozen=True)
class Contender:
    """A bundle that fits the budget."""

    id: str
    series: str
    quality: float  # on dev
    speed: float
    size_mb: float
    probes: float | None = None  # the share of dev probes that it ranks rightly, where they may choose
    plain: str | None = None  # the series that it adds a conflict head to
    verified: bool = False


Difference = Callable[[Contender, Contender], Interval]  # the paired interval of the first's quality less the second's


def with_spare(candidates: int) -> int:
    """What a bundle must rerank to fit: a tenth more than is asked, since no timing repeats exactly."""
    return math.ceil(11 * candidates / 10)


def dev_quality(point: Point, criterion: str) -> float:
    """Of the seed that is shipped. Constant scores have no correlation, and count as the worst."""
    quality: float | None = getattr(point.bundle_dev, criterion)
    return -1.0 if quality is None else quality


def best_model(points: Sequence[Point], criterion: str) -> Point | None:
    """What the floor is a share of. It need not fit, or have a bundle."""
    single = (point for point in points if point.role not in ("ensemble", "peer"))
    return max(single, key=lambda point: dev_quality(point, criterion), default=None)


def good_enough(points: Sequence[Point], criterion: str) -> list[Point]:
    """The bundles that keep `FLOOR_SHARE` of the best model's figure on dev, and are better than a guess."""
    best = best_model(points, criterion)
    floor = FLOOR_SHARE * dev_quality(best, criterion) if best else 0
    return [point for point in points if point.bundle and dev_quality(point, criterion) >= floor > 0]


def clearly_gains(gain: Gain, split: FirstStageSplit) -> bool:
    return gain.interval[0] > 0 and (split.queries >= FEWEST_QUERIES or not split.judged)


def may_gain(gain: Gain, split: FirstStageSplit) -> bool:
    """Whether these queries leave room for a gain that is worth a reranker."""
    return gain.interval[1] >= WORTHWHILE_GAIN or split.queries < FEWEST_QUERIES


def decide(contenders: Sequence[Contender], difference: Difference) -> Verdict | None:
    """The best on dev, unless a faster or smaller one is shown to be at most `TOLERATED_LOSS` worse.

    Only those that the probes do not rule out are weighed, and the probes never cost more than `PROBE_LOSS`.
    """
    everyone = sorted(contenders, key=lambda one: (-one.quality, one.id))
    ranked = _not_ruled_out(everyone)
    if not ranked:
        return None
    best, *others = ranked

    def margin(one: Contender, other: Contender) -> Margin:
        return Margin(against=other.id, difference=one.quality - other.quality, interval=difference(one, other))

    lighter = [
        one
        for one in others
        if one.speed >= _CLEARLY * best.speed or _CLEARLY * one.size_mb <= best.size_mb
        if _is_near(one, everyone[0])
        if one.quality >= best.quality - TOLERATED_LOSS and difference(one, best)[0] >= -TOLERATED_LOSS
    ]
    chosen = best
    if lighter:
        fast = [one for one in lighter if _CLEARLY * one.speed > max(other.speed for other in lighter)]
        chosen = next(one for one in fast if one.size_mb < _CLEARLY * min(other.size_mb for other in fast))
    rival = next((one for one in ranked if one.series != chosen.series), None)
    lead = margin(chosen, rival) if rival else None
    sound = next((one for one in everyone if not _below_chance(one)), None) if _below_chance(chosen) else None
    return Verdict(
        recommended=chosen.id,
        best=best.id,
        from_best=None if chosen is best else margin(chosen, best),
        from_rival=lead,
        undecided=bool(lead and lead.interval[0] < -TOLERATED_LOSS),
        from_passed_over=None if everyone[0] is best else margin(chosen, everyone[0]),
        below_chance=_below_chance(chosen),
        from_above_chance=margin(chosen, sound) if sound else None,
    )


def cheapest_as_good(contenders: Sequence[Contender], difference: Difference, good: float) -> Verdict | None:
    """The fastest whose figure on dev is `good`, or where none is, within `AS_GOOD` of the best."""
    if not contenders:
        return None
    best = min(contenders, key=lambda one: (-one.quality, one.id))
    least = good if best.quality >= good else best.quality - AS_GOOD
    chosen = max((one for one in contenders if one.quality >= least), key=lambda one: one.speed)
    if chosen.speed < _CLEARLY * best.speed:
        return Verdict(recommended=best.id, best=best.id)
    margin = Margin(against=best.id, difference=chosen.quality - best.quality, interval=difference(chosen, best))
    return Verdict(recommended=chosen.id, best=best.id, from_best=margin)


def fastest_keeping(points: Sequence[Point], keep: float | None, figure: str | None) -> Verdict | None:
    """The fastest bundle that keeps enough of the original, the first point, or failing that the unpruned one.

    `keep` is the least Spearman within a query, and `figure` is that of the labels or judgments, if dev has any.
    """

    def keeps(point: Point) -> bool:
        if keep and dev_quality(point, "query_spearman") < keep:
            return False
        if figure is None:
            return True
        original = dev_quality(points[0], figure)
        return dev_quality(point, figure) >= original - LABELLED_LOSS * abs(original)

    bundles = [point for point in points if point.bundle]
    choices = list(filter(keeps, bundles)) or [point for point in bundles if point.role not in APPROXIMATE]
    fastest = max(choices, key=lambda point: point.pairs_in_budget, default=None)
    return Verdict(recommended=fastest.id, best=fastest.id) if fastest else None


def _not_ruled_out(ranked: list[Contender]) -> list[Contender]:
    """Passes over a bundle below chance, and a student whose conflict head helps, where either costs little on dev.

    A verified bundle that costs little passes over all that are not, since our probes flatter the rules.
    """
    near = [one for one in ranked if _is_near(one, ranked[0])]
    if verified := [one for one in near if one.verified and not _below_chance(one)]:
        return verified

    def has_better_twin(one: Contender) -> bool:
        return any(
            other.plain == one.series
            and other.quality >= one.quality - CLINICAL_LOSS
            and (other.probes or 0) > (one.probes or 0)
            for other in (near if one in near else ranked)
        )

    if not all(map(_below_chance, near)):
        return [one for one in ranked if not (_below_chance(one) or has_better_twin(one))]
    return [one for one in ranked if not has_better_twin(one)]


def _is_near(one: Contender, best: Contender) -> bool:
    return one.quality >= best.quality - PROBE_LOSS


def _below_chance(one: Contender) -> bool:
    return one.probes is not None and one.probes < CHANCE
