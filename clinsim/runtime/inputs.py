"""Checking the pairs and texts that a caller passes. A refusal gives a position and never quotes a sentence."""

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, overload

import numpy as np

from clinsim.data.pairs import Pair
from clinsim.errors import ClinsimError

_BLOCK = 256  # texts taken from an array at once: pandas is slow to give them singly


class Texts:
    """A caller's texts, converted and checked only when read, so that a deadline is not spent on those never reached.

    An iterator has no length, so it is first drained.
    """

    def __init__(self, values: Any, noun: str) -> None:
        self._noun, self._expected = noun, f"the {noun}s as a list of strings"
        array = hasattr(values, "to_numpy") or (isinstance(values, np.ndarray) and values.ndim > 0)
        if not array and not (isinstance(values, Sequence) and _is_ordered(values)):
            values = as_list(values, self._expected)
        self._values, self._array, self._count = values, array, len(values)
        self._taken: list[Any] = []

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, place: int) -> str: ...
    @overload
    def __getitem__(self, place: slice) -> list[str]: ...
    def __getitem__(self, place: int | slice) -> str | list[str]:
        if isinstance(place, slice):
            places = range(self._count)[place]
            self._take(places.stop)
            return [self._checked(at) for at in places]
        self._take(place + 1)
        return self._checked(place)

    def check_all(self) -> None:
        self[:]

    def _take(self, count: int) -> None:
        start = len(self._taken)
        if count <= start:
            return
        stop = min(max(count, start + _BLOCK) if self._array else count, self._count)
        if self._array:
            self._taken += as_list(getattr(self._values, "iloc", self._values)[start:stop], self._expected)
        elif (start, stop) == (0, self._count):
            self._taken += self._values
        else:
            self._taken += map(self._values.__getitem__, range(start, stop))  # not every sequence has slices

    def _checked(self, place: int) -> str:
        text = self._taken[place]
        if not isinstance(text, str):
            raise ClinsimError(f"{self._noun.title()} {place} is a {type(text).__name__}. Pass a list of strings.")
        return text


def checked_pairs(pairs: Any) -> list[Pair]:
    rows = as_list(pairs, 'a list of pairs, such as [("first", "second")]')
    return [_checked_pair(pair, place) for place, pair in enumerate(rows)]


def _is_ordered(values: object) -> bool:
    """A string would give its characters, a mapping its keys and a set any order: all without an error."""
    return isinstance(values, Iterable) and not isinstance(values, (str, bytes, Mapping, Set))


def as_list(values: Any, expected: str) -> list[Any]:
    if hasattr(values, "to_numpy"):  # a DataFrame iterates over its column names
        values = np.asarray(values)
    if isinstance(values, np.ndarray):
        values = values.tolist()
    if not _is_ordered(values):
        raise ClinsimError(f"Pass {expected}, not a {type(values).__name__}.")
    return list(values)


def _checked_pair(pair: Any, place: int) -> Pair:
    if isinstance(pair, (tuple, list)) or _is_ordered(pair):
        match tuple(pair):
            case str(first), str(second):
                return first, second
    raise ClinsimError(f'Pair {place} is not two strings. Pass a list of pairs, such as [("first", "second")].')
