"""How a figure is written, so that the page, the plot and the terminal agree to the digit."""

import math
from dataclasses import dataclass

from clinsim.records import Interval
from clinsim.timing.capacity import INDEXED_LIMIT

MISSING = "–"
MODEL_LABELLED = "This data is model-written and model-labelled, so accuracy on it is no evidence of real accuracy."
DIFFERENCE_DIGITS = 4  # quantizing often moves Pearson by less than 0.001


@dataclass(frozen=True)
class Wording:
    """What a report calls its figures. Agreement with a teacher is never called accuracy."""

    quality: str
    pearson: str
    reference: str  # whose scores a model is held against


def score(value: float | None) -> str:
    return MISSING if value is None else f"{round(value, 3) + 0.0:.3f}"  # adding 0.0 turns -0.0 into 0.0


def precise(value: float) -> str:
    return f"{value:.4f}"


def p_value(value: float | str) -> str:
    return value if isinstance(value, str) else "<0.001" if value < 0.001 else f"{value:.3f}"


def percent(share: float) -> str:
    return f"{share:.0%}"


def seconds(value: float) -> str:
    return f"{value:,.2f}" if value >= 0.1 else amount(value)


def difference(value: float) -> str:
    return f"{value:+.{DIFFERENCE_DIGITS}f}" if round(value, DIFFERENCE_DIGITS) else f"{0:.{DIFFERENCE_DIGITS}f}"


def score_range(interval: Interval) -> str:
    return f"{score(interval[0])} to {score(interval[1])}"


def difference_range(interval: Interval) -> str:
    return f"{difference(interval[0])} to {difference(interval[1])}"


def amount(value: float) -> str:
    """At least two significant digits, for speeds and sizes that span four orders of magnitude."""
    if value <= 0 or round(value, 1) >= 10:
        return f"{value:,.0f}"
    return f"{value:.{max(1, 1 - math.floor(math.log10(value)))}f}"


def amount_range(interval: Interval) -> str:
    return f"{amount(interval[0])} to {amount(interval[1])}"


def ratio(value: float) -> str:
    return f"{value:.2f}×" if 0.1 <= value < 10 else f"{amount(value)}×"


def ratio_range(interval: Interval) -> str:
    return f"{ratio(interval[0])} to {ratio(interval[1])}"


def count(value: int | None) -> str:
    return MISSING if value is None else f"{value:,}"


def indexed_count(value: int) -> str:
    return f"at least {value:,}" if value >= INDEXED_LIMIT else f"{value:,}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def milliseconds(value: float) -> str:
    return f"{value:,g} ms"
