"""A siamese one-layer BiLSTM, after Tang et al. (2019).

In place of Tang's dense head it has a cosine, so that it can match a teacher's sentence vectors and be indexed, and a
head that aligns the two sentences' tokens.
"""

from collections.abc import Mapping
from typing import Any

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from clinsim_torch.family import Fitting, Schedule
from clinsim_torch.token_table import read_token_table
from clinsim_torch.training.head import AlignmentHead
from clinsim_torch.training.model import TorchModel, Towers
from distill.students.family import Family, Student
from distill.teaching.rare_tokens import pooling_rare_tokens, sources_of
from distill.teaching.score_matching import teach_towers
from distill.teaching.settings import StudentSettings, Teaching
from distill.teaching.targets import TeacherTargets


class BiLstmSettings(StudentSettings):
    shapes = tuple(
        {"token_width": tokens, "input_width": read, "hidden": hidden}
        for tokens, read, hidden in ((384, 256, 192), (384, 128, 128), (256, 128, 96), (256, 64, 64), (128, 64, 32))
    )

    token_width: PositiveInt = 384  # the width of a token's vector
    input_width: PositiveInt = 256  # the recurrence reads this many of a token's numbers; pooling reads them all
    hidden: PositiveInt = 192  # the width of the LSTM's state, in each direction
    head: bool = True  # whether a head that matches tokens corrects the cosine
    dropout: float = Field(0.0, ge=0, lt=1)  # the share of units that are dropped in training
    control: Schedule = Schedule(epochs=6, learning_rate=1e-3, batch_size=64, min_steps=200, patience=2)
    teaching: Teaching = Teaching(
        imitation=Schedule(epochs=3, learning_rate=3e-3, batch_size=256),
        scores=Schedule(epochs=2, learning_rate=2e-3, batch_size=128, min_steps=200),
        gold_repeats=3,
        mined_share=0.085,
        vector_weight=0.3,
        contrast_weight=1,
        contrast_share=0.25,
    )

    def label(self, start: str) -> str:
        return f"BiLSTM, 2 × {self.hidden} units"


class BiLstm(Towers):
    kind = "bilstm"
    mixed_precision = False

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        width, hidden = config["token_width"], config["hidden"]
        self.input_width = config.get("input_width", width)
        self.tokens = nn.Embedding(config["vocabulary"], width)
        self.dropout = nn.Dropout(config["dropout"])
        # Two one-way layers over right-padded text need no packing, which is slow on a CPU and fragile to export.
        self.onward = nn.LSTM(self.input_width, hidden, batch_first=True)
        self.backward = nn.LSTM(self.input_width, hidden, batch_first=True)
        self.attention = nn.Linear(width + 2 * hidden, 1)
        self.output = nn.Linear(width + 2 * hidden, config["vector_width"])
        self.head = AlignmentHead(self.input_width + 2 * hidden) if config.get("head") else None

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self._read(input_ids, attention_mask)[0]

    def encode(self, **feeds: Tensor) -> tuple[Tensor, ...]:
        vectors, states, weights = self._read(**feeds)
        if self.head is None:
            return (vectors,)
        return vectors, self.head.token_states(states, weights, feeds["attention_mask"][..., None])

    def _read(self, input_ids: Tensor, attention_mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Vectors [batch, width]; what the recurrence read and wrote; and the pooling weights [batch, tokens, 1]."""
        tokens = self.dropout(self.tokens(input_ids))
        read = tokens[..., : self.input_width]  # the strongest principal axes
        batch, length, width = read.shape
        # Each sentence's positions, reversed in place, as rows of the flattened batch.
        mirrored = (attention_mask.sum(dim=1, keepdim=True) - attention_mask.cumsum(dim=1)).clamp(min=0)
        mirrored = mirrored + torch.arange(batch, device=tokens.device)[:, None] * length
        onward = self.onward(read)[0]
        backward = self.backward(nn.functional.embedding(mirrored, read.reshape(-1, width)))[0]
        backward = nn.functional.embedding(mirrored, backward.reshape(batch * length, -1))
        states = torch.cat([read, onward, backward], dim=-1)
        # The token vectors are pooled too, so that a word never seen in training keeps its pretrained meaning.
        # They are pooled apart from the states, since joining the two would take longer than pooling them.
        of_tokens, of_states = self.attention.weight.tensor_split([self.config["token_width"]], dim=1)
        of_states = torch.cat([torch.zeros(1, self.input_width, device=tokens.device), of_states], dim=1)
        logits = of_tokens @ tokens.transpose(1, 2) + of_states @ states.transpose(1, 2) + self.attention.bias
        weights = logits.masked_fill(attention_mask[:, None] == 0, -1e4).softmax(dim=2)  # [batch, 1, tokens]
        pooled = torch.cat([weights @ tokens, (weights @ states)[..., self.input_width :]], dim=-1)
        vectors = self.output(pooled)[:, 0]  # with three axes it is exported as a product that int8 can take
        return nn.functional.normalize(vectors, dim=-1), states, weights.transpose(1, 2)


def untrained_bilstm(settings: BiLstmSettings, fitting: Fitting) -> TorchModel:
    """Starts as the mean of its token vectors, turned back into the space of the encoder that they came from."""
    assert fitting.start is not None
    table = read_token_table(fitting.start)
    width = min(settings.token_width, table.vectors.shape[1])
    torch.manual_seed(fitting.seed)
    shape = {"vocabulary": len(table.vectors), "token_width": width, "vector_width": table.axes.shape[1]}
    recurrence = {"input_width": min(settings.input_width, width), "hidden": settings.hidden}
    network = BiLstm(shape | recurrence | {"dropout": settings.dropout, "head": settings.head})
    with torch.no_grad():
        network.tokens.weight.copy_(torch.from_numpy(table.vectors[:, :width]))
        network.attention.weight.zero_()
        network.output.weight.mul_(0.1)
        network.output.weight[:, :width] = torch.from_numpy(table.axes[:width].T)
        network.output.bias.zero_()
    return TorchModel(network, table.featurizer(settings.max_length), fitting.scale)


def fit_bilstm(settings: BiLstmSettings, fitting: Fitting, teachers: TeacherTargets) -> TorchModel:
    model = untrained_bilstm(settings, fitting)
    with pooling_rare_tokens(model.network, ["tokens"], model.featurizer, sources_of(fitting.train, teachers.text)):
        return teach_towers(model, settings, fitting, teachers)


def _token_flops(settings: BiLstmSettings, _: Mapping[str, Any]) -> float:
    # Trebled: a recurrence of small products runs at about a third of a transformer's pace.
    return 3 * 16 * settings.hidden * (min(settings.input_width, settings.token_width) + settings.hidden)


STUDENT = Student(
    family=Family(
        name="bilstm",
        fit=fit_bilstm,
        networks=(BiLstm,),
        token_flops=_token_flops,
        two_towers=True,
        version=3,
        needs=("table",),
        learns=("vectors", "substituted words"),
        untrained=untrained_bilstm,
    ),
    settings=BiLstmSettings(),
    efforts={
        "quick": {
            **BiLstmSettings.shapes[2],
            "dropout": 0.1,
            "teaching": {
                "imitation": {"batch_size": 128},
                "scores": {"epochs": 3, "learning_rate": 1e-3, "batch_size": 64, "min_steps": 0},
                "gold_repeats": 1,
                "mined_share": 0,
                "vector_weight": 0.1,
            },
        },
        "full": {"control": {"epochs": 10}, "teaching": {"imitation": {"epochs": 8}}},
    },
    usual_at=("quick", "standard", "full"),
)
