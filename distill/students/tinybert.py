"""TinyBERT's task distillation: layers, then scores. It is a cross-encoder or two towers, as its teacher is."""

from functools import partial
from typing import Any

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import nn

from baselines.checkpoints.pretrained import load_encoder, load_featurizer
from baselines.transformer import CrossEncoder, TransformerTowers
from clinsim.errors import ClinsimError
from clinsim.family import Fitting
from clinsim.training.loop import train
from clinsim.training.model import TorchModel
from clinsim.training.schedule import Schedule
from distill.students.family import Family, Student, transformer_flops
from distill.teaching.layer_matching import layer_phase
from distill.teaching.lessons import Lessons, target_vectors
from distill.teaching.score_matching import score_phase
from distill.teaching.settings import StudentSettings, Teaching

_HEAD_DROPOUT = 0.1


class TinyBertSettings(StudentSettings):
    layers: PositiveInt = 4
    dense: tuple[int, ...] = (128, 32)  # the head, when the teacher is a cross-encoder
    # In place of the imitation's rate. Another model's attention pulls hard, and a faster pull wrecks the student.
    cross_encoder_rate: PositiveFloat = 3e-5
    control: Schedule = Schedule(epochs=3, learning_rate=1e-4, new_layer_rate=1e-3, min_steps=100, patience=2)
    teaching: Teaching = Teaching(
        imitation=Schedule(epochs=1, learning_rate=2e-4, batch_size=32, new_layer_rate=1e-3),
        imitation_share=0.3,
        scores=Schedule(epochs=2, learning_rate=1e-4, new_layer_rate=1e-3, min_steps=100),
    )


def keep_layers(encoder: Any, count: int) -> None:
    """Evenly spaced, with the first and the last. A checkpoint with no more than `count` is left whole."""
    depth = encoder.config.num_hidden_layers
    if depth <= count:
        return
    if not hasattr(getattr(encoder, "encoder", None), "layer"):
        raise ClinsimError("tinybert can drop layers only from a BERT-like checkpoint. Change --path tinybert=.")
    kept = np.linspace(0, depth - 1, count).round().astype(int)
    encoder.encoder.layer = nn.ModuleList(encoder.encoder.layer[place] for place in kept)
    encoder.config.num_hidden_layers = count


def untrained_tinybert(settings: TinyBertSettings, fitting: Fitting, two_towers: bool) -> TorchModel:
    assert fitting.start is not None
    encoder = load_encoder(fitting.start)
    keep_layers(encoder, settings.layers)
    encoder.get_input_embeddings().requires_grad_(False)  # most of the weights, and a transfer set touches few of them
    torch.manual_seed(fitting.seed)
    network = (
        TransformerTowers.around(encoder) if two_towers else CrossEncoder.around(encoder, settings.dense, _HEAD_DROPOUT)
    )
    return TorchModel(network, load_featurizer(fitting.start, settings.max_length), fitting.scale)


def fit_tinybert(settings: TinyBertSettings, fitting: Fitting, lessons: Lessons, two_towers: bool) -> TorchModel:
    model = untrained_tinybert(settings, fitting, two_towers)
    teaching, vectors = settings.teaching, None
    model.network.to(fitting.device)
    if lessons.load_teacher:
        vectors = target_vectors(model, lessons) if two_towers else None
        texts = lessons.first_sentences(teaching.imitation_share) if two_towers else lessons.transfer.pairs
        rate = {} if two_towers else {"learning_rate": settings.cross_encoder_rate}
        schedule = teaching.imitation.model_copy(update=rate)
        train(model, layer_phase(model, lessons.load_teacher(), texts, schedule, vectors), fitting)
    train(model, score_phase(model, lessons, teaching, fitting, vectors), fitting)
    return model


STUDENT = Student(
    Family(
        "tinybert-towers",
        partial(fit_tinybert, two_towers=True),
        (TransformerTowers,),
        transformer_flops,
        two_towers=True,
        starts_from="tinybert",
        learns=("layers", "vectors"),
    ),
    TinyBertSettings(),
    {
        "quick": {"control": {"epochs": 2, "min_steps": 50, "patience": 1}, "teaching": {"scores": {"epochs": 1}}},
        "full": {"control": {"epochs": 5}, "teaching": {"imitation_share": 1, "scores": {"epochs": 3}}},
    },
    under_cross_encoder=Family(
        "tinybert-cross-encoder",
        partial(fit_tinybert, two_towers=False),
        (CrossEncoder,),
        transformer_flops,
        two_towers=False,
        starts_from="tinybert",
        learns=("layers",),
    ),
    usual_at=("quick", "standard", "full"),
)
