"""How a student is taught, and what the settings of every student have in common."""

from typing import ClassVar, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from clinsim_torch.family import Schedule, Settings
from clinsim_torch.training.lengths import MAX_LENGTH


class ScoreTeaching(Settings):
    scores: Schedule  # the schedule for learning scores
    gold_weight: float = Field(0.5, ge=0, le=1)  # the gold label's share of a target; the rest is the teacher's score
    gold_repeats: PositiveInt = 1  # times that each gold pair is read in an epoch, lest made pairs swamp them
    vector_weight: NonNegativeFloat = 0.1  # the weight that holds vectors near the teacher's while scores are learned
    mined_share: NonNegativeFloat = Field(0.0, le=1)  # the share of sentences that are paired with a neighbour
    contrast_weight: NonNegativeFloat = 0.0  # the weight of the loss on contrasts; 0 leaves them out
    contrast_share: PositiveFloat = 0.5  # contrasts for each pair of a batch
    # The share of the scale by which a kept meaning should beat a changed one. More ranks better, and costs Pearson.
    contrast_margin: float = Field(0.1, gt=0, le=1)
    within_query: bool | None = None  # learn only how the teacher ranks each query's candidates, as for search


class Teaching(ScoreTeaching):
    imitation: Schedule  # the schedule for matching the teacher's vectors or layers, before its scores
    imitation_share: PositiveFloat = Field(1.0, le=1)  # the share of the transfer sentences that imitation reads


class StudentSettings(Settings):
    # Its sizes, the largest first. A study that sets none of their fields times them, and trains the first that fits.
    shapes: ClassVar[tuple[dict[str, int], ...]] = ()

    max_length: int = Field(MAX_LENGTH, ge=8)  # the most tokens read of a text, or by a cross-encoder of a pair
    control: Schedule  # the schedule of its control, which has no teacher
    teaching: Teaching  # how it is taught

    def label(self, start: str) -> str:
        """What a report calls it, given the label of the checkpoint that it starts from."""
        return start

    def as_control(self) -> Self:
        """The same network, with all of its teaching that needs no teacher: the gold labels and the contrasts."""
        contrasts = self.teaching.model_dump(include={"contrast_weight", "contrast_share", "contrast_margin"})
        alone = Teaching(scores=self.control, imitation=self.control, gold_weight=1, vector_weight=0, **contrasts)
        return self.model_copy(update={"teaching": alone})
