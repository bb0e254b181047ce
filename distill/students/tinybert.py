"""TinyBERT's task distillation: layers, then scores. It is a cross-encoder or two towers, as its teacher is."""

from typing import Any

import numpy as np
import torch
from torch import nn

from baselines.checkpoints.pretrained import load_encoder, load_featurizer
from baselines.transformer import CrossEncoder, TransformerTowers
from clinsim.errors import ClinsimError
from clinsim.family import Fitting
from clinsim.training.loop import train
from clinsim.training.model import TorchModel
from clinsim.training.scores import fit_to_gold
from distill.students.settings import TinyBertSettings
from distill.teaching.layer_matching import layer_phase
from distill.teaching.lessons import Lessons, target_vectors
from distill.teaching.score_matching import score_phase

_HEAD_DROPOUT = 0.1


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


def fit_tinybert(settings: TinyBertSettings, fitting: Fitting, lessons: Lessons | None, two_towers: bool) -> TorchModel:
    model = untrained_tinybert(settings, fitting, two_towers)
    teaching = settings.teaching
    if lessons is None or teaching is None:
        fit_to_gold(model, settings.control, fitting)
        return model
    model.network.to(fitting.device)
    vectors = target_vectors(model, lessons) if two_towers else None
    texts = lessons.first_sentences(teaching.imitation_share) if two_towers else lessons.transfer.pairs
    train(model, layer_phase(model, lessons.load_teacher(), texts, settings, vectors), fitting)
    train(model, score_phase(model, lessons, teaching, fitting, vectors), fitting)
    return model
