"""A token table with learned weights, and a small head over how well each word finds a match in the other sentence."""

from collections.abc import Mapping
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from clinsim.runtime.token_pairs import TokenPairFeaturizer
from clinsim.runtime.tokens import TokenFeaturizer
from clinsim_torch.family import Fitting, Schedule
from clinsim_torch.token_table import read_token_table
from clinsim_torch.training.head import both_sides
from clinsim_torch.training.loop import train
from clinsim_torch.training.model import Network, TorchModel, Towers
from distill.students.family import Family, Student
from distill.teaching.rare_tokens import pooling_rare_tokens, sources_of
from distill.teaching.score_matching import score_phase
from distill.teaching.settings import StudentSettings, Teaching
from distill.teaching.targets import TeacherTargets, target_vectors, vector_phase

# Each token has this many weights: the first for the sentence's mean, the rest for what it costs when unmatched.
# With several, a missing "no" and a missing noun can count differently.
_CHANNELS = 8
_HEAD_WIDTH = 32


class StaticSettings(StudentSettings):
    shapes = tuple({"token_width": width} for width in (256, 128, 64))

    token_width: PositiveInt = 256  # the width of a token's vector
    control: Schedule = Schedule(
        epochs=8, learning_rate=1e-3, batch_size=64, new_layer_rate=1e-2, min_steps=200, patience=2
    )
    teaching: Teaching = Teaching(
        imitation=Schedule(epochs=2, learning_rate=5e-3, batch_size=512, new_layer_rate=2e-2),
        scores=Schedule(epochs=4, learning_rate=2e-3, batch_size=256, new_layer_rate=1e-2, min_steps=200),
        gold_weight=0.65,
        gold_repeats=5,
        mined_share=0.085,
        contrast_weight=1,
        contrast_share=0.125,
    )

    def label(self, start: str) -> str:
        return f"Static table, {self.token_width} wide"


def trimmed(ids: Tensor, pad_id: int) -> Tensor:
    """Without the columns that hold only padding. Both sides arrive at one length, and a query is far the shorter."""
    return ids[:, : (ids != pad_id).any(dim=0).nonzero()[-1, 0] + 1]


class Static(Network):
    kind = "static"
    mixed_precision = False

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self.tokens = nn.Embedding(config["vocabulary"], config["token_width"])
        self.log_weights = nn.Embedding(config["vocabulary"], _CHANNELS)
        self.ordered: Tensor
        if config.get("signed"):  # it can learn which sentence comes first
            self.register_buffer("ordered", torch.zeros(()))
        features = 1 + (3 if config.get("signed") else 2) * (3 * _CHANNELS + 1)
        self.head = nn.Sequential(nn.Linear(features, _HEAD_WIDTH), nn.ReLU(), nn.Linear(_HEAD_WIDTH, 1))

    def read(self, ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Looks a sentence up: unit token vectors, their weights (zero for padding), and the sentence's unit vector."""
        tokens = self.tokens(ids)  # [batch, tokens, width]
        if not self.config["unit_tokens"]:
            tokens = nn.functional.normalize(tokens, dim=-1)
        weights = self.log_weights(ids).exp() * (ids != self.config["pad_id"])[..., None]  # [batch, tokens, channels]
        mean = (weights[:, None, :, 0] @ tokens)[:, 0]
        return tokens, weights, mean * (mean.square().sum(dim=-1, keepdim=True) + 1e-12).rsqrt()

    def forward(self, left_ids: Tensor, right_ids: Tensor) -> Tensor:
        left, left_weights, left_mean = self.read(trimmed(left_ids, self.config["pad_id"]))
        right, right_weights, right_mean = self.read(trimmed(right_ids, self.config["pad_id"]))
        real = (left_weights[:, :, :1] @ right_weights[:, None, :, 0]) > 0
        cosines = (left @ right.transpose(1, 2)).clamp(min=0) * real  # [batch, left tokens, right tokens]
        first = self._unmatched(cosines.amax(dim=2), left_weights)
        second = self._unmatched(cosines.amax(dim=1), right_weights)
        overall = (left_mean * right_mean).sum(dim=-1, keepdim=True)
        sides = (
            [both_sides(first, second, self.ordered)]
            if self.config.get("signed")
            else [first + second, (first - second).abs()]
        )
        return overall + self.head(torch.cat([overall, *sides], dim=-1))

    @staticmethod
    def _unmatched(best: Tensor, weights: Tensor) -> Tensor:
        gap = (1 - best)[:, None]
        sums = torch.cat([gap, gap.square(), torch.ones_like(gap)], dim=1) @ weights  # [batch, 3, channels]
        totals = sums[:, 2] + 1e-6
        return torch.cat([sums[:, 0] / totals, sums[:, 1] / totals, sums[:, 0].tanh(), totals[:, :1].log() / 4], dim=-1)

    def finish(self) -> None:
        """Stores the token vectors at unit length, which spares every later call that work."""
        self.tokens.weight.data = nn.functional.normalize(self.tokens.weight.data, dim=-1)
        self.config["unit_tokens"] = True

    def new_layers(self) -> list[nn.Parameter]:
        return [*self.log_weights.parameters(), *self.head.parameters()]


class _SentenceMean(Towers):
    """The same table as one tower, for the phase that matches sentence vectors."""

    mixed_precision = False

    def __init__(self, static: Static) -> None:
        super().__init__({})
        self.static = static

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        # The pair featurizer drops each sentence's closing token, so it is dropped here too.
        closing = attention_mask.cumsum(dim=1) == attention_mask.sum(dim=1, keepdim=True)
        return self.static.read(input_ids.masked_fill(closing, self.static.config["pad_id"]))[2]

    def new_layers(self) -> list[nn.Parameter]:
        return self.static.new_layers()


def _start(settings: StaticSettings, fitting: Fitting) -> tuple[Static, TokenFeaturizer]:
    """Starts as the cosine of the two sentences' mean token vectors."""
    assert fitting.start is not None
    table = read_token_table(fitting.start)
    featurizer = table.featurizer(settings.max_length)
    vectors = torch.from_numpy(table.vectors[:, : settings.token_width])
    torch.manual_seed(fitting.seed)
    shape = {"vocabulary": vectors.shape[0], "token_width": vectors.shape[1]}
    network = Static(shape | {"pad_id": featurizer.settings.pad_id, "unit_tokens": False, "signed": True})
    with torch.no_grad():
        lengths = vectors.norm(dim=-1, keepdim=True).clamp(min=1e-6)
        network.tokens.weight.copy_(vectors / lengths * vectors.shape[1] ** 0.5 * 0.2)
        network.log_weights.weight.copy_(2 * (lengths / lengths.median()).log())
        network.log_weights.weight[:, 1:] -= torch.linspace(0, 3, _CHANNELS - 1)
        network.head[-1].weight.mul_(0.1)  # type: ignore[operator]
    return network, featurizer


def untrained_static(settings: StaticSettings, fitting: Fitting) -> TorchModel:
    network, featurizer = _start(settings, fitting)
    network.finish()
    return TorchModel(network, TokenPairFeaturizer(featurizer), fitting.scale)


def fit_static(settings: StaticSettings, fitting: Fitting, teachers: TeacherTargets) -> TorchModel:
    network, featurizer = _start(settings, fitting)
    model = TorchModel(network.to(fitting.device), TokenPairFeaturizer(featurizer), fitting.scale)
    with pooling_rare_tokens(network, ["tokens", "log_weights"], featurizer, sources_of(fitting.train, teachers.text)):
        if teachers.teacher_vectors:
            tower = TorchModel(_SentenceMean(network).to(fitting.device), featurizer, fitting.scale)
            train(tower, vector_phase(tower, teachers, settings.teaching, target_vectors(tower, teachers)), fitting)
        train(model, score_phase(model, teachers, settings.teaching, fitting), fitting)
    network.finish()
    return model


def _token_flops(settings: StaticSettings, _: Mapping[str, Any]) -> float:
    return 600 * settings.token_width  # its time goes to moving memory, and to updating the whole table at each step


STUDENT = Student(
    family=Family(
        name="static",
        fit=fit_static,
        networks=(Static,),
        token_flops=_token_flops,
        two_towers=False,
        version=3,
        needs=("table",),
        learns=("vectors", "substituted words"),
        untrained=untrained_static,
    ),
    settings=StaticSettings(),
    efforts={
        "quick": {  # it is cheap, so it makes up for the small transfer set with more passes
            "teaching": {
                "imitation": {"epochs": 3},
                "gold_weight": 0.5,
                "gold_repeats": 4,
                "mined_share": 0.2,
                "contrast_share": 0.5,
            }
        }
    },
)
