"""A siamese one-layer BiLSTM, after Tang et al. (2019).

Its score is a cosine, not Tang's dense head, so that it can match a teacher's sentence vectors and be indexed.
"""

from typing import Any

import torch
from torch import Tensor, nn

from baselines.token_table import read_token_table
from clinsim.family import Fitting
from clinsim.training.loop import train
from clinsim.training.model import TorchModel, Towers
from clinsim.training.scores import fit_to_gold
from distill.students.lessons import Lessons, projection, score_phase, vector_phase
from distill.students.settings import BiLstmSettings


class BiLstm(Towers):
    kind = "bilstm"

    def __init__(self, blueprint: dict[str, Any]) -> None:
        super().__init__(blueprint)
        width, hidden = blueprint["token_width"], blueprint["hidden"]
        self.tokens = nn.Embedding(blueprint["vocabulary"], width)
        self.dropout = nn.Dropout(blueprint["dropout"])
        # Two one-way layers over right-padded text need no packing, which is slow on a CPU and fragile to export.
        self.onward = nn.LSTM(width, hidden, batch_first=True)
        self.backward = nn.LSTM(width, hidden, batch_first=True)
        self.attention = nn.Linear(width + 2 * hidden, 1)
        self.output = nn.Linear(width + 2 * hidden, blueprint["vector_width"])

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        tokens = self.dropout(self.tokens(input_ids))
        batch, length, width = tokens.shape
        # Each sentence's positions, reversed in place, as rows of the flattened batch.
        mirrored = (attention_mask.sum(dim=1, keepdim=True) - attention_mask.cumsum(dim=1)).clamp(min=0)
        mirrored = mirrored + torch.arange(batch, device=tokens.device)[:, None] * length
        onward = self.onward(tokens)[0]
        backward = self.backward(nn.functional.embedding(mirrored, tokens.reshape(-1, width)))[0]
        backward = nn.functional.embedding(mirrored, backward.reshape(batch * length, -1))
        # The token vectors are pooled too, so that a word never seen in training keeps its pretrained meaning.
        states = torch.cat([tokens, onward, backward], dim=-1)
        weights = self.attention(states).masked_fill(attention_mask[..., None] == 0, -1e4).softmax(dim=1)
        return nn.functional.normalize(self.output((weights.transpose(1, 2) @ states)[:, 0]), dim=-1)


def untrained_bilstm(settings: BiLstmSettings, fitting: Fitting) -> TorchModel:
    """Starts as the mean of its token vectors, turned back into the space of the encoder that they came from."""
    assert fitting.start is not None
    table = read_token_table(fitting.start)
    width = min(settings.token_width, table.vectors.shape[1])
    torch.manual_seed(fitting.seed)
    shape = {"vocabulary": len(table.vectors), "token_width": width, "vector_width": table.axes.shape[1]}
    network = BiLstm(shape | {"hidden": settings.hidden, "dropout": settings.dropout})
    with torch.no_grad():
        network.tokens.weight.copy_(torch.from_numpy(table.vectors[:, :width]))
        network.attention.weight.zero_()
        network.output.weight.mul_(0.1)
        network.output.weight[:, :width] = torch.from_numpy(table.axes[:width].T)
        network.output.bias.zero_()
    return TorchModel(network, table.featurizer(settings.max_length), fitting.scale)


def fit_bilstm(settings: BiLstmSettings, fitting: Fitting, lessons: Lessons | None) -> TorchModel:
    model = untrained_bilstm(settings, fitting)
    if lessons is None or settings.teaching is None:
        fit_to_gold(model, settings.control, fitting)
        return model
    project = None
    if lessons.vectors is not None:
        project = projection(model.network.blueprint["vector_width"], lessons.vectors.shape[1])
        train(model, vector_phase(model, lessons, settings.teaching, project), fitting)
    train(model, score_phase(model, lessons, settings.teaching, fitting, project), fitting)
    return model
