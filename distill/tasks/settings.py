"""Settings of the tasks that make their own pairs."""

from pydantic import Field, PositiveInt

from clinsim.family import Settings


class AgreementSettings(Settings):
    queries: PositiveInt = 200  # in dev, and again in test
    candidates: int = Field(10, ge=2)  # for each of those
    training_pairs: int = Field(4000, ge=20)  # they take the place of labelled pairs
