"""The paper's sentence embedding model: dense layers over two frozen sentence vectors."""

from typing import Any

import torch
from torch import Tensor

from baselines.dense_head import DenseHead
from baselines.settings import BioSentVecSettings
from clinsim.family import Fitting, Graph
from clinsim.runtime.linked_file import LinkedFile
from clinsim.runtime.sentence_vectors import SentenceVectorSettings
from clinsim.training.model import Network, TorchModel
from clinsim.training.scores import fit_to_gold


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
