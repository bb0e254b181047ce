"""The step from raw text to arrays. Training and the runtime share it, so they cannot drift apart."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

Feeds = dict[str, np.ndarray]
Run = Callable[[Feeds], Sequence[np.ndarray]]  # a graph or a network: from its inputs, by name, to its outputs


class Encoded(NamedTuple):
    """One pair, or one sentence of a two-tower model."""

    values: Any  # understood only by the featurizer that made it
    length: int  # rows of like length are batched together
    truncated: bool


class Token(NamedTuple):
    start: int  # characters
    stop: int
    known: bool  # whether the vocabulary has it


class Featurizer(Protocol):
    @property
    def settings(self) -> Any:
        """The member of `FeaturizerSettings` that rebuilds this featurizer from its saved files."""

    @property
    def table_bytes(self) -> int:
        """Of the frozen vectors that it holds, which count towards a model's size."""

    def encode(self, texts: Sequence[Any]) -> list[Encoded]: ...

    def tokens(self, text: str) -> list[Token]:
        """All of a text's tokens, however many, without the special ones."""

    def collate(self, rows: Sequence[Encoded], pad_to: int | None = None) -> Feeds: ...

    def save(self, folder: Path) -> None: ...
