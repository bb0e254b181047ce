"""The paper's CNN, and its dense layers over two frozen sentence vectors. Settings default to its Table 1."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from clinsim.runtime.linked_file import LinkedFile
from clinsim.runtime.sentence_vectors import SentenceVectorSettings
from clinsim.runtime.word_grid import CHARACTERS, WordGridFeaturizer, WordGridSettings
from clinsim.runtime.word_table import WordTable
from clinsim_torch.family import Fitting, Graph, Schedule, Settings
from clinsim_torch.training.loop import fit_to_gold
from clinsim_torch.training.model import Network, TorchModel

_BYTE_WIDTH = 8
_WORD_GAIN = 4.0  # brings the table's vectors near the length of GloVe's own, which Table 1's rate suits


class DenseHead(nn.Module):
    """Scores two sentence vectors from their absolute difference, their product and their cosine."""

    def __init__(self, width: int, dense: Sequence[int], dropout: float) -> None:
        super().__init__()
        widths = [2 * width, *dense]
        hidden = [layer for shape in pairwise(widths) for layer in (nn.Linear(*shape), nn.ReLU())]
        # Dropout only before the first dense layer: after a ReLU it would shift the scores between training and use.
        self.layers = nn.Sequential(nn.Dropout(dropout), *hidden, nn.Linear(widths[-1], 1))
        # The cosine goes straight to the score, so that a few thousand pairs need only teach a correction to it.
        self.slope = nn.Parameter(torch.ones(1))

    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        joined = torch.cat([(left - right).abs(), left * right], dim=-1)
        cosine = (nn.functional.normalize(left, dim=-1) * nn.functional.normalize(right, dim=-1)).sum(-1, keepdim=True)
        # With a third axis the layers export as MatMul, which int8 quantizes, and not as Gemm, which it leaves.
        return self.layers(joined[:, None])[:, 0] + self.slope * cosine


class CnnSettings(Settings):
    max_length: int = Field(170, ge=8)  # the most words that it reads of a text
    filters: PositiveInt = 1800  # filters of the convolution
    character_width: PositiveInt = 16  # the width of a character's vector
    dense: tuple[PositiveInt, ...] = (128,)  # the widths of the head's layers
    dropout: float = Field(0.5, ge=0, lt=1)  # the share of units that are dropped in training
    # The schedule of its training.
    schedule: Schedule = Schedule(epochs=3, learning_rate=1e-3, batch_size=64, optimizer="adam", min_steps=200)


class Cnn(Network):
    """After Shao (2017): filters one word wide over frozen word vectors, then max pooling."""

    kind = "cnn"

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        # Frozen, or a row that moved would show that some word had a rare letter.
        self.bytes = nn.Embedding(256, _BYTE_WIDTH, padding_idx=0).requires_grad_(False)
        self.spelling = nn.Linear(CHARACTERS * _BYTE_WIDTH, config["character_width"])
        nn.init.normal_(self.spelling.weight, std=0.01)  # or it would start as noise on top of the word vectors
        # A convolution of width 1 is a matrix product, which quantizes well. ConvInteger does not.
        self.filters = nn.Linear(config["word_width"] + 1 + config["character_width"], config["filters"])
        self.head = DenseHead(config["filters"], config["dense"], config["dropout"])

    def forward(self, vectors: Tensor, shared: Tensor, characters: Tensor) -> Tensor:
        spelling = self.spelling(self.bytes(characters).flatten(3)).tanh()
        words = torch.cat([_WORD_GAIN * vectors, shared, spelling], dim=-1)
        pooled = self.filters(words).amax(dim=1).relu()
        return self.head(pooled[:, 0], pooled[:, 1])

    def graph(self) -> Graph:
        return Graph(batch_size=8)  # the filters' output for a larger batch leaves the cache


def fit_cnn(settings: CnnSettings, fitting: Fitting) -> TorchModel:
    assert fitting.start is not None
    table = WordTable(fitting.start)
    featurizer = WordGridFeaturizer(table, WordGridSettings(lowercase=table.lowercase, max_length=settings.max_length))
    torch.manual_seed(fitting.seed)
    shape = settings.model_dump(mode="json", include={"filters", "character_width", "dense", "dropout"})
    model = TorchModel(Cnn(shape | {"word_width": table.width}), featurizer, fitting.scale)
    fit_to_gold(model, settings.schedule, fitting)
    return model


class BioSentVecSettings(Settings):
    max_length: int = Field(512, ge=8)  # the most words read; the paper has no limit, and this bounds a huge input
    dense: tuple[PositiveInt, ...] = (512, 256, 128, 32)  # the widths of the head's layers
    dropout: float = Field(0.5, ge=0, lt=1)  # the share of units that are dropped in training
    # The schedule of its training.
    schedule: Schedule = Schedule(epochs=12, learning_rate=5e-3, batch_size=16, optimizer="sgd", min_steps=2000)


class SentenceVectorNetwork(Network):
    kind = "biosentvec"

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self.head = DenseHead(config["width"], config["dense"], config["dropout"])

    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        gain = self.config["width"] ** 0.5  # the elements of a unit vector are too small for plain SGD
        return self.head(gain * left, gain * right)

    def graph(self) -> Graph:
        return Graph(batch_size=64)


def fit_biosentvec(settings: BioSentVecSettings, fitting: Fitting) -> TorchModel:
    """`fitting.start` is a sent2vec file, or the folder of the word table that stands in for one."""
    assert fitting.start is not None
    linked = LinkedFile.to(fitting.start) if fitting.start.is_file() else None
    featurizer = SentenceVectorSettings(max_length=settings.max_length, sent2vec=linked).load(fitting.start)
    torch.manual_seed(fitting.seed)
    shape = {"width": featurizer.source.width, "dense": list(settings.dense), "dropout": settings.dropout}
    model = TorchModel(SentenceVectorNetwork(shape), featurizer, fitting.scale)
    fit_to_gold(model, settings.schedule, fitting)
    return model
