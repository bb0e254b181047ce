"""TinyBERT's task distillation: layers, then scores. It is a cross-encoder or two towers, as its teacher is."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from baselines.checkpoints.pretrained import load_encoder, load_featurizer
from baselines.transformer import CrossEncoder, TransformerTowers
from clinsim.errors import ClinsimError
from clinsim.family import Fitting
from clinsim.training.loop import train
from clinsim.training.model import TorchModel
from clinsim.training.schedule import Schedule
from distill.students.family import Fallback, Family, Student, transformer_flops
from distill.teaching.layer_matching import layer_phase
from distill.teaching.lessons import Lessons, target_vectors, vector_gaps
from distill.teaching.score_matching import score_phase
from distill.teaching.settings import StudentSettings, Teaching

_HEAD_DROPOUT = 0.1
_VECTOR_WEIGHT = 10.0  # the one output that two towers are judged by must outweigh the layers
_BERT_LIKE = ("bert", "electra", "roberta", "xlm-roberta")  # their layers can be dropped
_WIDEST_TEACHER = 512  # whose own layers still make a small student


class TinyBertSettings(StudentSettings):
    layers: PositiveInt = 4
    dense: tuple[int, ...] = (128, 32)  # the head, when the teacher is a cross-encoder
    # Under a cross-encoder, layers and scores are learned together: at this rate, and with this weight on the layers.
    cross_encoder_rate: PositiveFloat = 1e-4
    layer_weight: NonNegativeFloat = 0.05
    control: Schedule = Schedule(epochs=3, learning_rate=1e-4, new_layer_rate=1e-3, min_steps=100, patience=2)
    teaching: Teaching = Teaching(
        imitation=Schedule(epochs=1, learning_rate=2e-4, batch_size=32, new_layer_rate=1e-3),
        imitation_share=0.3,
        scores=Schedule(epochs=1, learning_rate=1e-4, new_layer_rate=1e-3, min_steps=200),
        gold_repeats=2,
    )

    def label(self, start: str) -> str:
        return start.replace("4 layers of", f"{self.layers} layers of", 1)


class FirstTokenCrossEncoder(CrossEncoder):
    """Scores a pair from its opening token, so that the last layer need be computed for that token alone."""

    kind = "first-token-cross-encoder"

    def forward(self, **feeds: Tensor) -> Tensor:
        return self.read_out(self.encoder(**feeds)[0])

    def read_out(self, states: Tensor) -> Tensor:
        return self.head(states[:, 0])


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
    return TorchModel(network, load_featurizer(fitting.start, settings.max_length), fitting.scale)


def fit_towers(settings: TinyBertSettings, fitting: Fitting, lessons: Lessons) -> TorchModel:
    model, teaching, vectors = untrained_tinybert(settings, fitting, two_towers=True), settings.teaching, None
    network: Any = model.network.to(fitting.device)
    if lessons.load_teacher:
        vectors = targets = target_vectors(model, lessons)

        def vector_loss(rows: list[int], states: Tensor, mask: Tensor) -> Tensor:
            return _VECTOR_WEIGHT * vector_gaps(network.pool(states, mask), targets[rows]).mean()

        texts = lessons.first_sentences(teaching.imitation_share)
        phase = layer_phase(model, lessons.load_teacher(), texts, teaching.imitation, vector_loss)
        train(model, replace(phase, choose_on_dev=False), fitting)  # its cosine is not calibrated yet
    train(model, score_phase(model, lessons, teaching, fitting, vectors), fitting)
    return model


def fit_cross_encoder(settings: TinyBertSettings, fitting: Fitting, lessons: Lessons) -> TorchModel:
    model, teaching = untrained_tinybert(settings, fitting, two_towers=False), settings.teaching
    network: Any = model.network.to(fitting.device)
    if lessons.load_teacher and settings.layer_weight:

        def score_loss(rows: list[int], states: Tensor, _: Tensor) -> Tensor:
            gaps = network.read_out(states)[:, 0].float() - model.tensor(lessons.scores[rows])
            return gaps.square().mean() / settings.layer_weight

        pairs = lessons.transfer.pairs[: math.ceil(teaching.imitation_share * len(lessons.transfer.pairs))]
        schedule = teaching.imitation.model_copy(update={"learning_rate": settings.cross_encoder_rate})
        train(model, layer_phase(model, lessons.load_teacher(), pairs, schedule, score_loss), fitting)
    train(model, score_phase(model, lessons, teaching, fitting), fitting)
    return model


def _is_small_bert(config: Mapping[str, Any]) -> bool:
    return config.get("model_type", "bert") in _BERT_LIKE and config.get("hidden_size", 768) <= _WIDEST_TEACHER


STUDENT = Student(
    Family(
        "tinybert-towers",
        fit_towers,
        (TransformerTowers,),
        transformer_flops,
        two_towers=True,
        version=2,
        starts_from="tinybert",
        learns=("layers", "vectors"),
    ),
    TinyBertSettings(),
    {
        "quick": {
            "control": {"epochs": 2, "min_steps": 50, "patience": 1},
            "teaching": {"scores": {"min_steps": 100}, "gold_repeats": 1},
        },
        "full": {"control": {"epochs": 5}, "teaching": {"imitation_share": 1, "scores": {"epochs": 2}}},
    },
    under_cross_encoder=Family(
        "tinybert-cross-encoder",
        fit_cross_encoder,
        (FirstTokenCrossEncoder, CrossEncoder),
        transformer_flops,
        two_towers=False,
        version=2,
        starts_from="tinybert",
        fallback=Fallback(_is_small_bert, "cross-encoder/ms-marco-MiniLM-L6-v2", "4 layers of ms-marco-MiniLM-L6-v2"),
        learns=("layers",),
    ),
    usual_at=("quick", "standard", "full"),
)
