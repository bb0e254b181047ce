"""Settings of the transfer set and the students. A control is its student with `teaching` set to None."""

from typing import ClassVar

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from clinsim.family import Settings
from clinsim.training.schedule import Schedule


class TransferSettings(Settings):
    """Sizes grow with the training split, up to a cap."""

    edits_per_sentence: NonNegativeFloat = 16
    max_edits: NonNegativeInt = 45_000
    max_text: NonNegativeInt = 20_000  # sentences taken from --text
    pairs_per_gold: NonNegativeFloat = 8
    max_pairs: NonNegativeInt = 8000
    contrasts_per_sentence: NonNegativeFloat = 4
    max_contrasts: NonNegativeInt = 20_000


class SubstitutionSettings(Settings):
    """Copies of the training sentences with other words. Only two-tower teachers read them."""

    copies: NonNegativeFloat = 4.5  # of each sentence
    max_sentences: NonNegativeInt = 100_000


class ScoreTeaching(Settings):
    scores: Schedule
    gold_weight: float = Field(0.5, ge=0, le=1)  # the rest goes to the teacher's score
    gold_repeats: PositiveInt = 1  # in each epoch, or the made pairs would swamp the few gold ones
    vector_weight: NonNegativeFloat = 0.1  # holds the vectors near the teacher's while scores are learned
    mined_share: NonNegativeFloat = Field(0.0, le=1)  # of the transfer sentences, each paired with a neighbour
    contrast_weight: NonNegativeFloat = 0.0
    contrast_share: PositiveFloat = 0.5  # contrasts for each pair of a batch
    # Of the scale, by which a kept meaning should beat a changed one. More ranks better, and costs Pearson.
    contrast_margin: float = Field(0.1, gt=0, le=1)


class Teaching(ScoreTeaching):
    imitation: Schedule  # matching the teacher's vectors or layers, before its scores
    imitation_share: PositiveFloat = Field(1.0, le=1)  # of the transfer sentences


class StudentSettings(Settings):
    # Its sizes, the largest first. A study that sets none of their fields times them, and trains the first that fits.
    shapes: ClassVar[tuple[dict[str, int], ...]] = ()

    max_length: int = Field(128, ge=8)
    control: Schedule
    teaching: Teaching | None

    def label(self, start: str) -> str:
        """What a report calls it, given the label of the checkpoint that it starts from."""
        return start


class BiLstmSettings(StudentSettings):
    shapes = tuple(
        {"token_width": tokens, "input_width": read, "hidden": hidden}
        for tokens, read, hidden in ((384, 256, 192), (384, 128, 128), (256, 128, 96), (256, 64, 64), (128, 64, 32))
    )

    token_width: PositiveInt = 384
    input_width: PositiveInt = 256  # the recurrence reads this many of a token's numbers; pooling reads them all
    hidden: PositiveInt = 192  # in each direction
    dropout: float = Field(0.0, ge=0, lt=1)
    control: Schedule = Schedule(epochs=6, learning_rate=1e-3, batch_size=64, min_steps=200)
    teaching: Teaching | None = Teaching(
        imitation=Schedule(epochs=3, learning_rate=3e-3, batch_size=256),
        scores=Schedule(epochs=1, learning_rate=2e-3, batch_size=128, min_steps=200),
        gold_repeats=3,
        mined_share=0.085,
        vector_weight=0.3,
        contrast_weight=1,
        contrast_share=0.25,
    )

    def label(self, start: str) -> str:
        return f"BiLSTM, 2 × {self.hidden} units"


class TinyBertSettings(StudentSettings):
    layers: PositiveInt = 4
    dense: tuple[int, ...] = (128, 32)  # the head, when the teacher is a cross-encoder
    # In place of the imitation's rate. Another model's attention pulls hard, and a faster pull wrecks the student.
    cross_encoder_rate: PositiveFloat = 3e-5
    control: Schedule = Schedule(epochs=3, learning_rate=1e-4, new_layer_rate=1e-3, min_steps=100)
    teaching: Teaching | None = Teaching(
        imitation=Schedule(epochs=1, learning_rate=2e-4, batch_size=32, new_layer_rate=1e-3),
        imitation_share=0.3,
        scores=Schedule(epochs=2, learning_rate=1e-4, new_layer_rate=1e-3, min_steps=100),
    )


class TowerSettings(StudentSettings):
    shapes = tuple(
        {"layers": layers, "heads": heads, "feed_forward": width}
        for layers, heads, width in ((4, 12, 768), (2, 12, 1280), (2, 8, 768), (2, 4, 384), (1, 6, 384))
    )

    layers: PositiveInt = 4
    heads: PositiveInt = 12
    feed_forward: PositiveInt = 768
    token_width: NonNegativeInt = 256  # of the token table that is pooled beside the layers; 0 leaves it out
    dropout: float | None = Field(0.0, ge=0, lt=1)  # None keeps the checkpoint's; a single epoch needs none
    control: Schedule = Schedule(epochs=4, learning_rate=2e-4, new_layer_rate=1e-3, min_steps=100)
    teaching: Teaching | None = Teaching(
        imitation=Schedule(epochs=1, learning_rate=5e-4, batch_size=64, new_layer_rate=3e-3),
        imitation_share=0.7,
        scores=Schedule(epochs=1, learning_rate=1e-4, batch_size=32, new_layer_rate=1e-3, min_steps=200),
        vector_weight=0.3,
        contrast_weight=1,
        contrast_share=0.25,
        contrast_margin=0.2,
    )

    def label(self, start: str) -> str:
        return f"Tower, {self.layers}-layer, {self.heads} heads, {self.feed_forward} units"


class StaticSettings(StudentSettings):
    shapes = tuple({"token_width": width} for width in (256, 128, 64))

    token_width: PositiveInt = 256
    control: Schedule = Schedule(epochs=8, learning_rate=1e-3, batch_size=64, new_layer_rate=1e-2, min_steps=200)
    teaching: Teaching | None = Teaching(
        imitation=Schedule(epochs=2, learning_rate=5e-3, batch_size=512, new_layer_rate=2e-2),
        scores=Schedule(epochs=4, learning_rate=2e-3, batch_size=256, new_layer_rate=1e-2, min_steps=200),
        gold_weight=0.65,
        gold_repeats=5,
        mined_share=0.085,
        contrast_weight=1,
        contrast_share=0.125,
    )

    def label(self, start: str) -> str:
        return f"Static table, {self.token_width} wide"


class AssistantSettings(Settings):
    """A sentence encoder that learns a cross-encoder's scores, so that small students have vectors to match."""

    max_length: int = Field(128, ge=8)
    teaching: ScoreTeaching = ScoreTeaching(
        scores=Schedule(epochs=1, learning_rate=5e-5, min_steps=100), gold_repeats=2
    )
