"""How much text, and how many pairs, a transfer set has."""

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from clinsim.family import Settings


class TransferSettings(Settings):
    """Sizes grow with the training split, up to a cap."""

    edits_per_sentence: NonNegativeFloat = 16
    max_edits: NonNegativeInt = 45_000
    max_text: NonNegativeInt = 20_000  # sentences taken from --text
    pairs_per_gold: NonNegativeFloat = 8
    max_pairs: NonNegativeInt = 4000
    contrasts_per_sentence: NonNegativeFloat = 4
    max_contrasts: NonNegativeInt = 20_000


class SubstitutionSettings(Settings):
    """Copies of the training sentences with other words. Only two-tower teachers read them."""

    copies: NonNegativeFloat = 4.5  # of each sentence
    max_sentences: NonNegativeInt = 100_000


class MiningSettings(Settings):
    """The further pairs that a cross-encoder scores. `--teacher-pairs` overrides the first two."""

    pairs_per_sentence: NonNegativeFloat = 8
    max_pairs: NonNegativeInt = 40_000
    shard: PositiveInt = 4000  # pairs; a larger run keeps the shards of a smaller one
