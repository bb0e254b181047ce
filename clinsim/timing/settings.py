"""How long a study's timing runs."""

from pydantic import NonNegativeFloat, PositiveInt

from clinsim.family import Settings


class TimingSettings(Settings):
    rounds: PositiveInt = 5  # periods of the timing; each gives one value to the spread and to the tests between models
    round_seconds: NonNegativeFloat = 1.0  # a model is timed for this long in each, in short turns
    fewest_pairs: PositiveInt = 48  # of a turn, however slow the model
    every_bundle: bool = True  # else `rerank_in_budget` is found only for the bundles that the verdict names
