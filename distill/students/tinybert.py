"""TinyBERT's task distillation: layers, then scores. It is a cross-encoder or two towers, as its teacher is."""

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from clinsim.errors import ClinsimError
from clinsim_torch.checkpoints.pretrained import load_encoder, load_featurizer
from clinsim_torch.family import Fitting, Schedule
from clinsim_torch.training.loop import train
from clinsim_torch.training.model import TorchModel
from clinsim_torch.transformer import CrossEncoder, TransformerTowers
from distill.students.family import Fallback, Family, Student, transformer_flops
from distill.teaching.layer_matching import layer_phase
from distill.teaching.score_matching import score_phase
from distill.teaching.settings import StudentSettings, Teaching
from distill.teaching.targets import TeacherTargets, target_vectors, vector_gaps

_HEAD_DROPOUT = 0.1
_VECTOR_WEIGHT = 10.0  # the one output that two towers are judged by must outweigh the layers
_BERT_LIKE = ("bert", "electra", "roberta", "xlm-roberta")  # their layers can be dropped
_WIDEST_TEACHER = 512  # whose own layers still make a small student


class TinyBertSettings(StudentSettings):
    layers: PositiveInt = 4  # transformer layers
    dense: tuple[int, ...] = (128, 32)  # the widths of the head's layers, under a cross-encoder
    cross_encoder_rate: PositiveFloat = 1e-4  # under a cross-encoder, the rate for learning layers and scores together
    layer_weight: NonNegativeFloat = 0.05  # the weight of the layers' loss in that phase
    control: Schedule = Schedule(
        epochs=2, learning_rate=1.2e-4, batch_size=24, new_layer_rate=1e-3, min_steps=100, patience=1
    )
    teaching: Teaching = Teaching(
        imitation=Schedule(epochs=1, learning_rate=2e-4, batch_size=32, new_layer_rate=1e-3),
        imitation_share=0.3,
        scores=Schedule(epochs=1, learning_rate=1.2e-4, batch_size=24, new_layer_rate=1e-3, min_steps=200),
        gold_repeats=2,
    )

    def label(self, start: str) -> str:
        return start.replace("4 layers of", f"{self.layers} layers of", 1)


class FirstTokenCrossEncoder(CrossEncoder):
    """Scores a pair from its opening token, so that the last layer need be computed for that token alone."""

    kind = "first-token-cross-encoder"

    def forward(self, **feeds: Tensor) -> Tensor:
        with self._last_layer_narrowed() if self.training else nullcontext():
            return self.read_out(self.encoder(**feeds)[0])

    def read_out(self, states: Tensor) -> Tensor:
        output = self.head(states[:, 0]).float()
        # The head starts at 0.5, where this has the same value and slope.
        return (4 * output - 2).sigmoid() if self.config.get("bounded") else output

    def _last_layer_narrowed(self) -> AbstractContextManager[object]:
        """Once the last layer has attended, the other tokens are dropped. That is 3/4 of its work."""
        if self.encoder.config.model_type not in _BERT_LIKE:
            return nullcontext()
        attended = self.encoder.encoder.layer[-1].attention.output
        return attended.register_forward_pre_hook(lambda _, states: tuple(one[:, :1] for one in states))


def keep_layers(encoder: Any, count: int, lowest: bool = False) -> None:
    """Drops all but `count` layers: the `lowest`, or evenly spaced ones with the first and the last."""
    depth = encoder.config.num_hidden_layers
    if depth <= count:
        return
    if not hasattr(getattr(encoder, "encoder", None), "layer"):
        raise ClinsimError("tinybert can drop layers only from a BERT-like checkpoint. Change --path tinybert=.")
    kept = range(count) if lowest else np.linspace(0, depth - 1, count).round().astype(int)
    encoder.encoder.layer = nn.ModuleList(encoder.encoder.layer[place] for place in kept)
    encoder.config.num_hidden_layers = count


def untrained_tinybert(settings: TinyBertSettings, fitting: Fitting, two_towers: bool) -> TorchModel:
    assert fitting.start is not None
    encoder = load_encoder(fitting.start)
    # A cross-encoder learns to compare in an unbroken run of layers, and skipping one loses that.
    keep_layers(encoder, settings.layers, lowest=not two_towers)
    encoder.get_input_embeddings().requires_grad_(False)  # most of the weights, and a transfer set touches few of them
    torch.manual_seed(fitting.seed)
    network = (
        TransformerTowers.around(encoder)
        if two_towers
        else FirstTokenCrossEncoder.around(encoder, settings.dense, _HEAD_DROPOUT)
    )
    if not (two_towers or settings.teaching.within_query):  # a ranking needs room at both ends of the scale
        network.config["bounded"] = True
    return TorchModel(network, load_featurizer(fitting.start, settings.max_length), fitting.scale)


def fit_towers(settings: TinyBertSettings, fitting: Fitting, teachers: TeacherTargets) -> TorchModel:
    model, teaching, vectors = untrained_tinybert(settings, fitting, two_towers=True), settings.teaching, None
    network: Any = model.network.to(fitting.device)
    if teachers.load_teacher:
        vectors = targets = target_vectors(model, teachers)

        def vector_loss(rows: list[int], states: Tensor, mask: Tensor) -> Tensor:
            return _VECTOR_WEIGHT * vector_gaps(network.pool(states, mask), targets[rows]).mean()

        texts = teachers.first_sentences(teaching.imitation_share)
        phase = layer_phase(model, teachers.load_teacher(), texts, teaching.imitation, vector_loss)
        train(model, replace(phase, choose_on_dev=False), fitting)  # its cosine is not calibrated yet
    train(model, score_phase(model, teachers, teaching, fitting, vectors), fitting)
    return model


def fit_cross_encoder(settings: TinyBertSettings, fitting: Fitting, teachers: TeacherTargets) -> TorchModel:
    model, teaching = untrained_tinybert(settings, fitting, two_towers=False), settings.teaching
    network: Any = model.network.to(fitting.device)
    if teachers.load_teacher and settings.layer_weight:

        def score_loss(rows: list[int], states: Tensor, _: Tensor) -> Tensor:
            gaps = network.read_out(states)[:, 0].float() - model.tensor(teachers.scores[rows])
            return gaps.square().mean() / settings.layer_weight

        pairs = teachers.transfer.pairs[: math.ceil(teaching.imitation_share * len(teachers.transfer.pairs))]
        schedule = teaching.imitation.model_copy(update={"learning_rate": settings.cross_encoder_rate})
        train(model, layer_phase(model, teachers.load_teacher(), pairs, schedule, score_loss), fitting)
    train(model, score_phase(model, teachers, teaching, fitting), fitting)
    return model


def _is_small_bert(config: Mapping[str, Any]) -> bool:
    return config.get("model_type", "bert") in _BERT_LIKE and config.get("hidden_size", 768) <= _WIDEST_TEACHER


STUDENT = Student(
    family=Family(
        name="tinybert-towers",
        fit=fit_towers,
        networks=(TransformerTowers,),
        token_flops=transformer_flops,
        two_towers=True,
        version=2,
        starts_from="tinybert",
        learns=("layers", "vectors"),
    ),
    settings=TinyBertSettings(),
    efforts={
        "quick": {
            "control": {"min_steps": 50},
            "teaching": {"scores": {"min_steps": 100}, "gold_repeats": 1},
        },
        "full": {"control": {"epochs": 4, "patience": 2}, "teaching": {"imitation_share": 1, "scores": {"epochs": 2}}},
    },
    under_cross_encoder=Family(
        name="tinybert-cross-encoder",
        fit=fit_cross_encoder,
        networks=(FirstTokenCrossEncoder, CrossEncoder),
        token_flops=transformer_flops,
        two_towers=False,
        version=3,
        starts_from="tinybert",
        fallback=Fallback(_is_small_bert, "cross-encoder/ms-marco-MiniLM-L6-v2", "4 layers of ms-marco-MiniLM-L6-v2"),
        learns=("layers",),
    ),
    usual_at=("quick", "standard", "full"),
)
