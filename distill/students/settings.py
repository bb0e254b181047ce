"""Settings of the transfer set and the students. A control is its student with `teaching` set to None."""

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from clinsim.family import Settings
from clinsim.training.schedule import Schedule


class TransferSettings(Settings):
    """Sizes grow with the training split, up to a cap."""

    edits_per_sentence: NonNegativeFloat = 16
    max_edits: NonNegativeInt = 100_000
    max_text: NonNegativeInt = 100_000  # sentences taken from --text
    pairs_per_gold: NonNegativeFloat = 8
    max_pairs: NonNegativeInt = 20_000


class Teaching(Settings):
    imitation: Schedule  # matching the teacher's vectors or layers
    imitation_share: PositiveFloat = Field(1.0, le=1)  # of the transfer sentences
    scores: Schedule
    gold_weight: float = Field(0.5, ge=0, le=1)  # the rest goes to the teacher's score
    vector_weight: NonNegativeFloat = 0.1  # holds the vectors near the teacher's while scores are learned


class BiLstmSettings(Settings):
    max_length: int = Field(128, ge=8)
    token_width: PositiveInt = 256
    hidden: PositiveInt = 128  # in each direction
    dropout: float = Field(0.1, ge=0, lt=1)
    control: Schedule = Schedule(epochs=6, learning_rate=1e-3, batch_size=64, min_steps=200)
    teaching: Teaching | None = Teaching(
        imitation=Schedule(epochs=5, learning_rate=3e-3, batch_size=128),
        scores=Schedule(epochs=4, learning_rate=1e-3, batch_size=64),
    )


class TinyBertSettings(Settings):
    max_length: int = Field(128, ge=8)
    layers: PositiveInt = 4
    dense: tuple[int, ...] = (128, 32)  # the head, when the teacher is a cross-encoder
    control: Schedule = Schedule(epochs=3, learning_rate=1e-4, new_layer_rate=1e-3, min_steps=100)
    teaching: Teaching | None = Teaching(
        imitation=Schedule(epochs=1, learning_rate=2e-4, batch_size=32, new_layer_rate=1e-3),
        scores=Schedule(epochs=2, learning_rate=5e-5, new_layer_rate=1e-3),
    )
