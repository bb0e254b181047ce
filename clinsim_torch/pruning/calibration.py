"""Which models and texts pruning can work on, and the sample of text that it reads."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator
from torch import Tensor

from clinsim.data.pairs import Pair
from clinsim.errors import ClinsimError
from clinsim.runtime.featurizer import Encoded
from clinsim.runtime.tokens import TokenFeaturizer
from clinsim_torch.family import Settings
from clinsim_torch.sublayers import ARCHITECTURES, KEPT
from clinsim_torch.training.device import cpu_has_bfloat16
from clinsim_torch.training.lengths import MAX_LENGTH, micro_batches, reading_at_most
from clinsim_torch.training.model import TorchModel

_MOST_UNKNOWN = 0.2  # of the tokens
_MOST_REPAIRED = 5  # a factor
_PROBED_PAIRS, _PROBED_CHARACTERS = 100, 2000


class CannotPruneError(ClinsimError):
    """Pruning does not apply to this model or this text. The model can still be quantized."""


class PruningSettings(Settings):
    """Amounts of text are in tokens, so that paragraphs cost about what sentences do."""

    ranking_tokens: int = Field(30_000, ge=1)  # tokens read to rank heads and units, once for all sizes
    repair_tokens: int = Field(90_000, ge=1)  # tokens read to refit a size of a fifth or less; larger ones read fewer
    min_tokens: int = Field(10_000, ge=1)  # with less text than this, pruning is refused
    seed: int = Field(0, ge=0)  # the seed for drawing that text

    def tokens_to_repair(self, factor: float) -> int:
        """A larger size has less to repair, and each token costs it more time and memory."""
        return max(self.min_tokens, round(self.repair_tokens * min(1, factor / _MOST_REPAIRED) ** 0.5))

    @model_validator(mode="after")
    def _reads_enough(self) -> Self:
        if min(self.ranking_tokens, self.repair_tokens) < self.min_tokens:
            raise ValueError("ranking_tokens and repair_tokens must each be at least min_tokens")
        return self


def unsupported(config: Mapping[str, Any]) -> str | None:
    """Why a model with this config.json cannot be pruned, or None if it can."""
    model_type = config.get("model_type", "bert")  # BlueBERT states none
    if model_type not in ARCHITECTURES:
        return f"Pruning does not know the architecture {model_type!r}. Choose one of {', '.join(ARCHITECTURES)}."
    if config.get("conv_kernel_size"):
        return "Pruning cannot repair the convolution after this model's first layer. Choose a DeBERTa-v3."
    if config.get(KEPT):
        return "This model is pruned already. Prune its original by a larger factor."
    return None


def unsuitable_text(model: TorchModel, pairs: Sequence[Pair], settings: PruningSettings) -> str | None:
    """Why these pairs cannot calibrate this model, or None if they can. It runs only the tokenizer."""
    found = sum(row.length for row in _sample(model, pairs, tokens=settings.min_tokens, seed=settings.seed))
    if found < settings.min_tokens:
        return (
            f"Pruning needs {settings.min_tokens:,} tokens of distinct text, and there are {found:,}. "
            "Give more text like that which the model will read."
        )
    texts = (text for pair in islice(_shuffled(pairs, settings.seed), _PROBED_PAIRS) for text in pair)
    known = [token.known for text in texts for token in model.featurizer.tokens(text[:_PROBED_CHARACTERS])]
    if known.count(False) > _MOST_UNKNOWN * len(known):
        return (
            f"The model's vocabulary lacks {known.count(False) / len(known):.0%} of this text's tokens, so pruning "
            "cannot learn from it what to keep. Choose a model that was trained on the text's language and script."
        )
    return None


def prunable_encoder(model: TorchModel, pairs: Sequence[Pair], settings: PruningSettings) -> Any:
    """The model's transformer, without any head."""
    if not (network := model.network.eval()).prunable:
        raise CannotPruneError(f"Pruning does not apply to a {network.kind!r} model. Choose a whole transformer.")
    if reason := unsupported(network.config["config"]) or unsuitable_text(model, pairs, settings):
        raise CannotPruneError(reason)
    return network.encoder


def batches(model: TorchModel, pairs: Sequence[Pair], tokens: int, seed: int, size: int) -> list[dict[str, Tensor]]:
    """The network's inputs for about `tokens` tokens. A batch has `size` rows, or fewer if they are long."""
    rows = sorted(_sample(model, pairs, tokens=tokens, seed=seed), key=lambda row: row.length)
    # Few shapes: in bfloat16, PyTorch compiles and keeps a kernel for each, which costs time and gigabytes.
    limit, step = model.featurizer.settings.max_length, 8 if cpu_has_bfloat16() else 1
    lengths = [min(row.length + -row.length % (step if row.length < 96 else 4 * step), limit) for row in rows]
    groups = micro_batches(range(len(rows)), lengths=lengths, batch_size=size)
    padded = (model.featurizer.collate([rows[place] for place in group], lengths[group[-1]]) for group in groups)
    return [{name: model.tensor(array) for name, array in feeds.items()} for feeds in padded]


def _sample(model: TorchModel, pairs: Sequence[Pair], tokens: int, seed: int) -> Iterator[Encoded]:
    """Distinct inputs, cut to a length at which attention's memory is bounded."""
    assert isinstance(model.featurizer, TokenFeaturizer)
    featurizer, pipeline, seen = reading_at_most(model.featurizer, MAX_LENGTH), model.pipeline(), set()
    for text in (text for pair in _shuffled(pairs, seed) for text in pipeline.inputs([pair])):
        if tokens <= 0:
            return
        if text not in seen:
            seen.add(text)
            row = featurizer.encode([text])[0]
            tokens -= row.length
            yield row


def _shuffled(pairs: Sequence[Pair], seed: int) -> Iterator[Pair]:
    return (pairs[place] for place in np.random.default_rng(seed).permutation(len(pairs)))
