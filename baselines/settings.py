"""Settings of the transformer models. The cross-encoder's defaults are Table 1 of Chen et al. (2021)."""

from pydantic import Field

from clinsim.family import Settings
from clinsim.training.schedule import Schedule


class CrossEncoderSettings(Settings):
    max_length: int = Field(128, ge=8)
    dense: tuple[int, ...] = (128, 32)
    dropout: float = Field(0.5, ge=0, lt=1)
    schedule: Schedule = Schedule(epochs=4, learning_rate=2e-5, batch_size=32, new_layer_rate=1e-3, min_steps=200)


class TowersSettings(Settings):
    max_length: int = Field(128, ge=8)
    schedule: Schedule = Schedule(epochs=3, learning_rate=5e-5, batch_size=32, min_steps=100)
