"""The line behind which models differ: a family is typed settings and a `fit` that returns a `Trained`."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
from pydantic import BaseModel, ConfigDict, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from clinsim.data.pairs import Pairs, Scale
from clinsim.runtime.featurizer import Feeds
from clinsim.runtime.pipeline import Pipeline


class Settings(BaseModel):
    """Plain data, since settings are part of a step's key. A misspelt name is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


@dataclass(frozen=True)
class Fitting:
    """All that a family may see while it fits. The test split is not here."""

    train: Pairs
    dev: Pairs
    scale: Scale
    seed: int
    work: Path  # survives a killed run, for checkpoints
    device: str = "cpu"
    start: Path | None = None  # the pretrained checkpoint or token table
    table: Path | None = None  # a token table as well as the checkpoint
    criterion: str = "pearson"  # what chooses on dev


@dataclass(frozen=True)
class Graph:
    """What `export` must know about the ONNX file that a model wrote."""

    batch_size: int  # the bundle's default
    attention: tuple[int, int] | None = None  # heads and width, where there is attention to fuse
    transformers_config: dict[str, Any] | None = None  # for a cross-encoder, so that Optimum can load it
    token_table: np.ndarray | None = None  # a reranker's own, [vocabulary, width], for passage selection
    inference: bool = False  # whether it gives an inference model's two margins


class Trained(Protocol):
    @property
    def scale(self) -> Scale | None: ...

    @property
    def megabytes(self) -> float: ...

    def pipeline(self, batch_size: int = 32, pad_to: int | None = None) -> Pipeline: ...

    def save(self, folder: Path) -> None: ...

    def write_onnx(self, path: Path, example: Feeds) -> Graph: ...


class Schedule(Settings):
    """How long and how hard one phase of training runs."""

    epochs: PositiveInt  # passes over the training data
    learning_rate: PositiveFloat  # the optimizer's highest rate
    batch_size: PositiveInt = 32  # examples in each step
    new_layer_rate: PositiveFloat | None = None  # the rate for new layers on top of pretrained ones
    min_steps: NonNegativeInt = 0  # small data gets up to twice the epochs, to reach this many steps
    optimizer: Literal["adamw", "adam", "sgd"] = "adamw"  # `adamw`, `adam` or `sgd`
    warmup: NonNegativeFloat | None = 0.1  # the share of steps before a linear decay; None keeps the rate constant
    patience: PositiveInt | None = None  # after `epochs`, it goes on until this many in a row fail to improve dev

    def epochs_for(self, rows: int) -> int:
        steps = max(1, math.ceil(rows / self.batch_size))
        return min(max(self.epochs, math.ceil(self.min_steps / steps)), 2 * self.epochs)
