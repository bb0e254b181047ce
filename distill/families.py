"""Every model family. A new model is one module and one row here."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from baselines.transformer import CrossEncoder, TransformerTowers, fit_cross_encoder, fit_towers
from clinsim.family import Fitting, Trained
from clinsim.training.model import DESCRIPTION_FILE, TorchModel
from distill.students.bilstm import BiLstm, fit_bilstm
from distill.students.lessons import Lessons
from distill.students.tinybert import fit_tinybert

Fit = Callable[[Any, Fitting, Lessons | None], Trained]


@dataclass(frozen=True)
class Family:
    fit: Fit
    # Floating-point operations to read one token, from its settings and its checkpoint's config. For time estimates.
    token_flops: Callable[[Any, Mapping[str, Any]], float]
    two_towers: bool
    published: tuple[int | None, int] | None = None  # Table 1's length and batch size, for the paper's models
    gains_from_gpu: bool = True


def _untaught(fit: Callable[[Any, Fitting], Trained]) -> Fit:
    return lambda settings, fitting, _: fit(settings, fitting)


def _transformer_flops(settings: Any, config: Mapping[str, Any]) -> float:
    width = config.get("hidden_size", 768)
    depth = min(config.get("num_hidden_layers", 6), getattr(settings, "layers", 99))
    return 2 * depth * width * (4 * width + 2 * config.get("intermediate_size", 4 * width))


def _bilstm_flops(settings: Any, _: Mapping[str, Any]) -> float:
    # Trebled: a recurrence of small products runs at about a third of a transformer's pace.
    return 3 * 16 * settings.hidden * (settings.token_width + settings.hidden)


FAMILIES = {
    "cross-encoder": Family(_untaught(fit_cross_encoder), _transformer_flops, two_towers=False, published=(128, 32)),
    "towers": Family(_untaught(fit_towers), _transformer_flops, two_towers=True),
    "tinybert-cross-encoder": Family(partial(fit_tinybert, two_towers=False), _transformer_flops, two_towers=False),
    "tinybert-towers": Family(partial(fit_tinybert, two_towers=True), _transformer_flops, two_towers=True),
    "bilstm": Family(fit_bilstm, _bilstm_flops, two_towers=True),
}

_LOADERS: dict[str, Callable[[Path], Trained]] = {
    network.kind: partial(TorchModel.load, build=network) for network in (CrossEncoder, TransformerTowers, BiLstm)
}


def load_trained(folder: Path) -> Trained:
    return _LOADERS[json.loads((folder / DESCRIPTION_FILE).read_bytes())["kind"]](folder)
