"""How long and how hard one phase of training runs."""

import math
from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from clinsim.family import Settings


class Schedule(Settings):
    epochs: PositiveInt
    learning_rate: PositiveFloat
    batch_size: PositiveInt = 32
    new_layer_rate: PositiveFloat | None = None  # for layers that start from nothing, on top of pretrained ones
    min_steps: NonNegativeInt = 0  # small data gets more epochs to reach this, up to twice as many
    optimizer: Literal["adamw", "adam", "sgd"] = "adamw"
    warmup: NonNegativeFloat | None = 0.1  # the share of steps before a linear decay; None keeps the rate constant
    patience: PositiveInt | None = None  # after `epochs`, it goes on until this many in a row fail to improve dev

    def epochs_for(self, rows: int) -> int:
        steps = max(1, math.ceil(rows / self.batch_size))
        return min(max(self.epochs, math.ceil(self.min_steps / steps)), 2 * self.epochs)
