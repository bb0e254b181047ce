"""Every model family. A new model is one module and one row here."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from baselines.biosentvec import SentenceVectorNetwork, fit_biosentvec
from baselines.cnn import Cnn, fit_cnn
from baselines.forest import Forest, fit_forest
from baselines.transformer import CrossEncoder, TransformerTowers, fit_cross_encoder, fit_towers
from clinsim.family import Fitting, Trained
from clinsim.training.model import DESCRIPTION_FILE, TorchModel
from distill.students.assistant import fit_assistant
from distill.students.bilstm import BiLstm, fit_bilstm, untrained_bilstm
from distill.students.static import Static, fit_static, untrained_static
from distill.students.tinybert import fit_tinybert
from distill.students.tower import PrunedTowers, fit_tower, untrained_tower
from distill.teaching.lessons import Lessons

Fit = Callable[[Any, Fitting, Lessons | None], Trained]


@dataclass(frozen=True)
class Family:
    fit: Fit
    # Floating-point operations to read one token, from its settings and its checkpoint's config. For time estimates.
    token_flops: Callable[[Any, Mapping[str, Any]], float]
    two_towers: bool
    published: tuple[int | None, int] | None = None  # Table 1's length and batch size, for the paper's models
    gains_from_gpu: bool = True
    no_int8: str | None = None  # why that rung does not apply
    static_int8: bool = False  # calibrated on training sentences, which lets a transformer keep its batches
    untrained: Callable[[Any, Fitting], Trained] | None = None  # for timing its shapes before one is trained


def _untaught(fit: Callable[[Any, Fitting], Trained]) -> Fit:
    return lambda settings, fitting, _: fit(settings, fitting)


def _transformer_flops(settings: Any, config: Mapping[str, Any]) -> float:
    width = config.get("hidden_size", 768)
    depth = min(config.get("num_hidden_layers", 6), getattr(settings, "layers", 99))
    return 2 * depth * width * (4 * width + 2 * config.get("intermediate_size", 4 * width))


def _bilstm_flops(settings: Any, _: Mapping[str, Any]) -> float:
    # Trebled: a recurrence of small products runs at about a third of a transformer's pace.
    return 3 * 16 * settings.hidden * (min(settings.input_width, settings.token_width) + settings.hidden)


def _tower_flops(settings: Any, config: Mapping[str, Any]) -> float:
    width = config.get("hidden_size", 384)
    attended = width * min(1, settings.heads / config.get("num_attention_heads", 12))
    return 2 * settings.layers * width * (4 * attended + 2 * settings.feed_forward)


def _static_flops(settings: Any, _: Mapping[str, Any]) -> float:
    return 600 * settings.token_width  # its time goes to moving memory, and to updating the whole table at each step


def _cnn_flops(settings: Any, _: Mapping[str, Any]) -> float:
    return 2 * settings.filters * (300 + settings.character_width)


def _biosentvec_flops(settings: Any, _: Mapping[str, Any]) -> float:
    # Its work is for each pair, so it is spread over a usual pair's tokens. Small batches run far below the peak.
    return 0.3 * sum(inputs * outputs for inputs, outputs in pairwise((1400, *settings.dense, 1)))


def _forest_flops(settings: Any, _: Mapping[str, Any]) -> float:
    return 5e5  # what a core could do in the time that Python spends on the features


FAMILIES = {
    "cross-encoder": Family(_untaught(fit_cross_encoder), _transformer_flops, two_towers=False, published=(128, 32)),
    "towers": Family(_untaught(fit_towers), _transformer_flops, two_towers=True),
    "tinybert-cross-encoder": Family(partial(fit_tinybert, two_towers=False), _transformer_flops, two_towers=False),
    "tinybert-towers": Family(partial(fit_tinybert, two_towers=True), _transformer_flops, two_towers=True),
    "assistant": Family(fit_assistant, _transformer_flops, two_towers=True),
    "bilstm": Family(fit_bilstm, _bilstm_flops, two_towers=True, untrained=untrained_bilstm),
    "tower": Family(fit_tower, _tower_flops, two_towers=True, static_int8=True, untrained=untrained_tower),
    "static": Family(fit_static, _static_flops, two_towers=False, untrained=untrained_static),
    "cnn": Family(_untaught(fit_cnn), _cnn_flops, two_towers=False, published=(170, 64)),
    "biosentvec": Family(_untaught(fit_biosentvec), _biosentvec_flops, two_towers=False, published=(None, 16)),
    "forest": Family(
        _untaught(fit_forest),
        _forest_flops,
        two_towers=False,
        gains_from_gpu=False,
        no_int8="trees have no matrix products to quantize",
    ),
}

_LOADERS: dict[str, Callable[[Path], Trained]] = {
    Forest.kind: Forest.load,
    **{
        network.kind: partial(TorchModel.load, build=network)
        for network in (CrossEncoder, TransformerTowers, PrunedTowers, BiLstm, Static, Cnn, SentenceVectorNetwork)
    },
}


def load_trained(folder: Path) -> Trained:
    return _LOADERS[json.loads((folder / DESCRIPTION_FILE).read_bytes())["kind"]](folder)
