"""How a student is taught, and what the settings of every student have in common."""

from typing import ClassVar, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from clinsim.family import Settings
from clinsim.training.schedule import Schedule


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
    within_query: bool | None = None  # learn only how the teacher ranks each query's candidates, as for search


class Teaching(ScoreTeaching):
    imitation: Schedule  # matching the teacher's vectors or layers, before its scores
    imitation_share: PositiveFloat = Field(1.0, le=1)  # of the transfer sentences


class StudentSettings(Settings):
    # Its sizes, the largest first. A study that sets none of their fields times them, and trains the first that fits.
    shapes: ClassVar[tuple[dict[str, int], ...]] = ()

    max_length: int = Field(128, ge=8)
    control: Schedule
    teaching: Teaching

    def label(self, start: str) -> str:
        """What a report calls it, given the label of the checkpoint that it starts from."""
        return start

    def as_control(self) -> Self:
        """The same network, with all of its teaching that needs no teacher: the gold labels and the contrasts."""
        contrasts = self.teaching.model_dump(include={"contrast_weight", "contrast_share", "contrast_margin"})
        alone = Teaching(scores=self.control, imitation=self.control, gold_weight=1, vector_weight=0, **contrasts)
        return self.model_copy(update={"teaching": alone})
