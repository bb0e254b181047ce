"""Settings of the tasks that make their own pairs."""

from pydantic import Field, PositiveInt

from clinsim.family import Settings


class AgreementSettings(Settings):
    queries: PositiveInt = 200  # in dev, and again in test
    candidates: int = Field(10, ge=2)  # for each of those
    training_pairs: int = Field(4000, ge=20)  # they take the place of labelled pairs


class SearchSettings(Settings):
    max_queries: PositiveInt = 1000  # of the judged ones, in dev and again in test
    unjudged_queries: int = Field(150, ge=2)  # for a split with no judgments; the teacher scores all their candidates
    hits_per_query: int = Field(10, ge=2)  # that the teacher scores for a student to learn
    checked_queries: PositiveInt = 80  # in each split, on which epochs and int8 are held against the teacher
