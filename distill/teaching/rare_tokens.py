"""Keeps a model's token tables from recording which rare words, such as patients' names, it was trained on.

A row that training moves shows that its token occurred. So only a token that many sources use learns anything of its
own. Every other row is one shared function of its pretrained vector, whether or not its token was ever seen.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from clinsim.data import Pairs, sentence_key
from clinsim.runtime.featurizer import Featurizer
from clinsim.runtime.tokens import TokenFeaturizer

FEWEST_SOURCES = 20
_MOST_LINES = 50_000
_HIDDEN = 256
_GAIN = 1 / 32  # every hidden unit moves every row, so the shared function takes smaller steps than a row does


def sources_of(train: Pairs, text: Sequence[str]) -> list[list[str]]:
    """The user's own texts, each once: a list for each group such as a patient, or else for each pair or line.

    Edited and substituted copies are left out, since they would make a name in one sentence look common.
    """
    owners = train.groups or range(len(train))
    owned: list[tuple[object, str]] = [
        (own, one) for own, pair in zip(owners, train.texts, strict=True) for one in pair
    ]
    owned += [(("line", number), line) for number, line in enumerate(text[:: len(text) // _MOST_LINES + 1])]
    sources: dict[object, list[str]] = {}
    seen = set()
    for owner, one in owned:
        if (key := sentence_key(one)) not in seen:
            seen.add(key)
            sources.setdefault(owner, []).append(one)
    return list(sources.values())


def token_counts(sources: Sequence[Sequence[str]], featurizer: TokenFeaturizer, vocabulary: int) -> np.ndarray:
    """How many of the sources use each token."""
    counts = np.zeros(vocabulary, np.int64)
    for texts in sources:
        counts[list({token for text in texts for token in featurizer.sentence_ids(text)[0]})] += 1
    return counts


def common_tokens(sources: Sequence[Sequence[str]], featurizer: TokenFeaturizer, vocabulary: int) -> Tensor:
    return torch.from_numpy(token_counts(sources, featurizer, vocabulary) >= FEWEST_SOURCES)


class _PooledTable(nn.Module):
    """Stands in for an embedding while it trains."""

    start: Tensor
    features: Tensor
    slots: Tensor

    def __init__(self, start: Tensor, vectors: Tensor, common: Tensor) -> None:
        super().__init__()
        self.register_buffer("start", start, persistent=False)
        self.register_buffer("features", vectors / vectors.norm(dim=1).median(), persistent=False)
        self.register_buffer("slots", common.cumsum(dim=0) * common, persistent=False)  # 0 for a rare token
        self.own = nn.Parameter(torch.zeros(int(common.sum()) + 1, start.shape[1]))
        self.hidden, self.output = nn.Linear(vectors.shape[1], _HIDDEN), nn.Linear(_HIDDEN, start.shape[1], bias=False)
        nn.init.normal_(self.hidden.weight)
        nn.init.zeros_(self.output.weight)

    def forward(self, ids: Tensor) -> Tensor:
        distinct, places = ids.unique(return_inverse=True)
        slots = self.slots[distinct]
        shared = _GAIN * self.output(self.hidden(self.features[distinct]).relu())
        rows = self.start[distinct] + shared + self.own[slots] * (slots > 0)[:, None]
        return nn.functional.embedding(places, rows)


@contextmanager
def pooling_rare_tokens(
    owner: nn.Module, tables: Sequence[str], featurizer: Featurizer, sources: Sequence[Sequence[str]]
) -> Iterator[None]:
    """For the training of `owner`, whose embeddings are named in `tables`. The first holds the pretrained vectors."""
    assert isinstance(featurizer, TokenFeaturizer)
    plain = {name: getattr(owner, name) for name in tables}
    vectors = plain[tables[0]].weight.detach().cpu()
    common = common_tokens(sources, featurizer, len(vectors))
    for name, table in plain.items():
        setattr(owner, name, _PooledTable(table.weight.detach().cpu(), vectors, common).to(table.weight.device))
    yield
    for name, table in plain.items():
        pooled = getattr(owner, name)
        table.weight.data = pooled(torch.arange(len(vectors), device=pooled.own.device)).detach()
        setattr(owner, name, table)
