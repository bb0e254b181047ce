"""The range that scores are given on: as the user writes it, or as the scores suggest."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from clinsim.data.names import to_number
from clinsim.data.pairs import Scale
from clinsim.data.table import Cell
from clinsim.errors import ClinsimError

_END = r"\s*([+-]?(?:\d{1,9}(?:\.\d+)?|\.\d+))\s*"
_WRITTEN = re.compile(rf"{_END}(?:[-–,:]|\.\.|to){_END}")
_USUAL = ((0.0, 1.0), (0.0, 5.0))
_KNOWN = ((0.0, 1.0), (-1.0, 1.0), (0.0, 2.0), (0.0, 3.0), (0.0, 4.0), (0.0, 5.0), (0.0, 10.0), (0.0, 100.0))


def parse_scale(text: str) -> Scale:
    """Reads "0-5", "0,5", "0:5" or "-1-1"."""
    match = _WRITTEN.fullmatch(text.replace("−", "-"))
    if match is None or float(match[1]) >= float(match[2]):
        raise ClinsimError(f"--scale {text!r} is not a range; write the lowest score, then the highest, as in 0-5")
    return float(match[1]), float(match[2])


def format_scale(scale: Scale) -> str:
    """In a form that `--scale` accepts."""
    return f"{scale[0]:g}{':' if scale[0] < 0 else '-'}{scale[1]:g}"


class Marks(NamedTuple):
    """What a lone "," or "." before three digits means in a column. Any other marks decimals."""

    thousands: str
    doubtful: str


def find_marks(cells: Iterable[Cell], scale: Scale | None) -> Marks:
    written = {cell for cell in cells if cell and to_number(cell) is not None}
    lone = {mark: [cell for cell in written if re.findall("[,.]", cell) == [mark]] for mark in ",."}
    # Shown by a score such as "3,5" or "0,250", whose mark cannot separate thousands.
    decimal = {mark: any(to_number(cell, mark) == to_number(cell) for cell in lone[mark]) for mark in ",."}
    thousands = doubtful = ""
    for mark, other in ((",", "."), (".", ",")):
        if decimal[mark] or not lone[mark]:
            continue
        if scale and all(scale[0] <= (to_number(cell, mark) or 0) <= scale[1] for cell in lone[mark]):
            thousands += mark
        elif decimal[other] or (mark == "," and (scale is None or lone[other])):
            doubtful += mark
    return Marks(thousands, doubtful)


def infer_scale(scores: Sequence[float], place: Callable[[int], str]) -> tuple[Scale, list[str]]:
    """The smallest known scale that holds the scores, and a warning unless they clearly span a usual one."""
    for usual in _USUAL:
        outside = [index for index, score in enumerate(scores) if not usual[0] <= score <= usual[1]]
        if not outside:
            break
        # A typing slip such as 45 for 4.5 must not stretch the scale for all the rest.
        inside = len(scores) - len(outside)
        if inside >= 10 and len(outside) <= max(1, len(scores) // 50):
            raise ClinsimError(
                f"{place(outside[0])}: the score is off the scale {format_scale(usual)}, which {inside:,} of the "
                f"{len(scores):,} scores are on. Correct it, give the true scale with --scale, "
                f"or leave such rows out with --scale {format_scale(usual)} --skip-bad-rows"
            )
    _check_codes(scores, place)
    low, high = min(scores), max(scores)
    scale = next((known for known in _KNOWN if known[0] <= low and high <= known[1]), None)
    if scale is None:
        worst = scores.index(low if low < 0 else high)
        raise ClinsimError(f"{place(worst)}: the score fits no usual scale. Give the scale with --scale LOW:HIGH")
    margin = (scale[1] - scale[0]) / 5
    if scale in _USUAL and low < scale[0] + margin and high > scale[1] - margin:
        return scale, []
    return scale, [
        f"The scale is uncertain: scores run from {low:g} to {high:g}, "
        f"so {format_scale(scale)} was assumed; --scale sets it."
    ]


def _check_codes(scores: Sequence[float], place: Callable[[int], str]) -> None:
    """A code for "no score", such as -1 or 99, would pass for the end of a wider scale."""
    values = set(scores)
    for code in (-1, 9, 99):
        others = values - {code}
        if code in values and len(others) > 1 and min(others) >= 0 and (code < 0 or max(others) <= 5):
            scale = format_scale(next((known for known in _KNOWN if max(others) <= known[1]), (0, max(others))))
            raise ClinsimError(
                f"{place(scores.index(code))}: the score is {code}, which lies apart from the others and may mean "
                f"unlabelled. Leave such rows out with --scale {scale} --skip-bad-rows, or give the true --scale"
            )
