"""The paper's siamese CNN, after Shao (2017): filters one word wide over frozen word vectors, then max pooling."""

from typing import Any

import torch
from torch import Tensor, nn

from baselines.dense_head import DenseHead
from baselines.settings import CnnSettings
from clinsim.family import Fitting, Graph
from clinsim.runtime.word_grid import CHARACTERS, WordGridFeaturizer, WordGridSettings
from clinsim.runtime.word_table import WordTable
from clinsim.training.model import Network, TorchModel
from clinsim.training.scores import fit_to_gold

_BYTE_WIDTH = 8
_WORD_GAIN = 4.0  # brings the table's vectors near the length of GloVe's own, which Table 1's rate suits


class Cnn(Network):
    kind = "cnn"

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self.bytes = nn.Embedding(256, _BYTE_WIDTH, padding_idx=0)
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
