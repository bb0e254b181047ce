"""Which bundle to deploy. This is the one place that decides it, and it reads dev alone."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from clinsim.results import Interval, Margin, Verdict

TOLERATED_LOSS = 0.003  # on dev, for a bundle that is faster or smaller
CLINICAL_LOSS = 0.005  # on dev, for a conflict head that does better on the probes
CHANCE = 0.5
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


Difference = Callable[[Contender, Contender], Interval]  # the paired interval of the first's quality less the second's


def with_spare(candidates: int) -> int:
    """What a bundle must rerank to fit: a tenth more than is asked, since no timing repeats exactly."""
    return math.ceil(11 * candidates / 10)


def decide(contenders: Sequence[Contender], difference: Difference) -> Verdict | None:
    """The best on dev, unless a faster or smaller one is shown to be at most `TOLERATED_LOSS` worse.

    Only those that the probes do not rule out are weighed.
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
        if one.quality >= best.quality - TOLERATED_LOSS and difference(one, best)[0] >= -TOLERATED_LOSS
    ]
    chosen = best
    if lighter:
        fast = [one for one in lighter if _CLEARLY * one.speed > max(other.speed for other in lighter)]
        chosen = next(one for one in fast if one.size_mb < _CLEARLY * min(other.size_mb for other in fast))
    rival = next((one for one in ranked if one.series != chosen.series), None)
    lead = margin(chosen, rival) if rival else None
    return Verdict(
        recommended=chosen.id,
        best=best.id,
        from_best=None if chosen is best else margin(chosen, best),
        from_rival=lead,
        undecided=bool(lead and lead.interval[0] < -TOLERATED_LOSS),
        from_passed_over=None if everyone[0] is best else margin(chosen, everyone[0]),
        below_chance=_below_chance(chosen),
    )


def _not_ruled_out(contenders: list[Contender]) -> list[Contender]:
    """Passes over a bundle below chance unless all are, and a student whose conflict head helps at little cost."""

    def has_better_twin(one: Contender) -> bool:
        return any(
            other.plain == one.series
            and other.quality >= one.quality - CLINICAL_LOSS
            and (other.probes or 0) > (one.probes or 0)
            for other in contenders
        )

    sound = [one for one in contenders if not _below_chance(one)] or contenders
    return [one for one in sound if not has_better_twin(one)]


def _below_chance(one: Contender) -> bool:
    return one.probes is not None and one.probes < CHANCE
