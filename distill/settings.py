"""The sections of `settings` that belong to the study itself, and to no model."""

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from clinsim_torch.family import Settings
from export.guard import MAX_DROP


class TimingSettings(Settings):
    rounds: PositiveInt = 5  # periods of timing; each gives one value to the spread and to the tests between models
    round_seconds: NonNegativeFloat = 1.0  # seconds for which each model is timed in each period
    fewest_pairs: PositiveInt = 48  # the fewest pairs that are timed at once, however slow the model
    every_bundle: bool = True  # whether `rerank_in_budget` is found for all bundles, or only those of the verdict


class AgreementSettings(Settings):
    queries: PositiveInt = 200  # held-out queries in dev, and again in test
    candidates: int = Field(10, ge=2)  # candidates for each of those
    training_pairs: int = Field(4000, ge=20)  # pairs that the teacher scores, in place of labelled ones


class SearchSettings(Settings):
    max_queries: PositiveInt = 1000  # the most judged queries in dev, and again in test
    unjudged_queries: int = Field(150, ge=2)  # queries made for a split that has no judgments
    long_test_queries: PositiveInt = 1000  # the most judged queries in test, where documents are paragraphs
    hits_per_query: int = Field(10, ge=2)  # hits of each query that the teacher scores for a student
    checked_queries: PositiveInt = 80  # queries in each split on which epochs and int8 are held to the teacher
    full_depth_tokens: PositiveInt = 3_000_000  # about how many the teacher reads of a split with no deadline


class PassageSettings(Settings):
    budgets: tuple[PositiveInt, ...] = (64, 112, 192)  # the tokens of a candidate to try, where that would save time


class CompressSettings(Settings):
    """The held-out queries of `distill compress`, in dev and again in test."""

    scored_tokens: PositiveInt = 130_000  # about how many of their tokens each model reads
    hits: int = Field(30, ge=4)  # candidates of a query; long texts get as few as half
    fewest_queries: int = Field(30, ge=2)  # the fewest queries, however long the texts
    most_queries: int = Field(150, ge=2)  # the most queries, however short the texts


class ProbeSettings(Settings):
    most: PositiveInt | None = None  # the most built-in probes of each kind in each half; None is all of them


class ClinicalSettings(Settings):
    strictness: NonNegativeFloat | None = None  # how hard conflicts lower a score; None is chosen on dev
    verified_strictness: NonNegativeFloat | None = None  # how far a verifier moves a score; None is chosen on dev
    max_drop: float = Field(0.004, ge=0, le=1)  # the most that the chosen strictness may cost on dev
    written_triples: NonNegativeInt = 3000  # the most model-written triples that the conflict head learns from
    rule_made_triples: NonNegativeInt = 1500  # the most triples made by rule that it learns from
    gold_pairs: NonNegativeInt = 6000  # the most labelled pairs that it learns from


class Int8Settings(Settings):
    # The most that int8 may lose on dev, or a few times that if pruned. Past it, sensitive layers stay in float.
    max_drop: float = Field(MAX_DROP, ge=0, le=1)
