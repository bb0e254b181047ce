"""Settings of the models in this package. Those of the paper default to Table 1 of Chen et al. (2021)."""

from pydantic import Field, PositiveInt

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


class CnnSettings(Settings):
    max_length: int = Field(170, ge=8)
    filters: PositiveInt = 1800
    character_width: PositiveInt = 16
    dense: tuple[PositiveInt, ...] = (128,)
    dropout: float = Field(0.5, ge=0, lt=1)
    schedule: Schedule = Schedule(epochs=3, learning_rate=1e-3, batch_size=64, optimizer="adam", min_steps=200)


class BioSentVecSettings(Settings):
    max_length: int = Field(512, ge=8)  # the paper has no limit; this one only bounds the cost of a huge input
    dense: tuple[PositiveInt, ...] = (512, 256, 128, 32)
    dropout: float = Field(0.5, ge=0, lt=1)
    schedule: Schedule = Schedule(epochs=12, learning_rate=5e-3, batch_size=16, optimizer="sgd", min_steps=2000)


class ForestSettings(Settings):
    max_length: int = Field(170, ge=8)
    trees: PositiveInt = 200
    smallest_leaf: PositiveInt = 5
    features: int = Field(13, ge=5)  # at least one of each family is kept
    lexicon: tuple[str, ...] = ()
