"""Every model family. A new student is one module, and one row of `STUDENTS`."""

import json
from collections.abc import Callable, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

from baselines.forest import Forest, fit_forest
from baselines.siamese import Cnn, SentenceVectorNetwork, fit_biosentvec, fit_cnn
from clinsim_torch.checkpoints.hub import Checkpoint, Retriever
from clinsim_torch.family import Fitting, Settings, Trained
from clinsim_torch.imported import import_trained
from clinsim_torch.scale_map import fit_scale_map
from clinsim_torch.training.model import DESCRIPTION_FILE, TorchModel
from clinsim_torch.transformer import (
    CrossEncoder,
    DotProductTowers,
    ImportedCrossEncoder,
    TransformerTowers,
    fit_cross_encoder,
    fit_towers,
)
from distill.students import assistant, bilstm, matcher, static, tinybert, tower
from distill.students.family import Family, Student, transformer_flops
from distill.teaching.targets import TeacherTargets


class TrainedSettings(Settings):
    """Of a teacher that someone has trained already, and that teaches as it is."""

    identity: str  # of all that decides its scores, which is more than fine-tuning reads


def _adopt(settings: TrainedSettings, fitting: Fitting, targets: TeacherTargets) -> TorchModel:
    assert fitting.start is not None
    model = import_trained(fitting.start)
    if not fitting.train.scores:
        return model
    model.network.to(fitting.device)
    return fit_scale_map(model, fitting.train.texts, fitting.train.scores, fitting.scale)


TRAINED_CROSS_ENCODER = Family(
    "trained-cross-encoder", _adopt, (ImportedCrossEncoder,), transformer_flops, two_towers=False, version=2
)
TRAINED_TOWERS = Family("trained-towers", _adopt, (TransformerTowers,), transformer_flops, two_towers=True, version=3)
RETRIEVER = Family("trained-retriever", _adopt, (DotProductTowers,), transformer_flops, two_towers=False, version=2)


def trained_family_of(checkpoint: Checkpoint) -> Family:
    if isinstance(checkpoint, Retriever):
        return RETRIEVER
    return TRAINED_TOWERS if checkpoint.two_towers else TRAINED_CROSS_ENCODER


STUDENTS: dict[str, Student] = {
    "bilstm": bilstm.STUDENT,
    "tinybert": tinybert.STUDENT,
    "tower": tower.STUDENT,
    "static": static.STUDENT,
    "matcher": matcher.STUDENT,
}


def _untaught(fit: Callable[[Any, Fitting], Trained]) -> Callable[[Any, Fitting, TeacherTargets], Trained]:
    return lambda settings, fitting, _: fit(settings, fitting)


def _cnn_flops(settings: Any, _: Mapping[str, Any]) -> float:
    return 2 * settings.filters * (300 + settings.character_width)


def _biosentvec_flops(settings: Any, _: Mapping[str, Any]) -> float:
    # Its work is for each pair, so it is spread over a usual pair's tokens. Small batches run far below the peak.
    return 0.3 * sum(inputs * outputs for inputs, outputs in pairwise((1400, *settings.dense, 1)))


def _forest_flops(settings: Any, _: Mapping[str, Any]) -> float:
    return 5e5  # what a core could do in the time that Python spends on the features


_OTHERS = (
    Family(
        "cross-encoder",
        _untaught(fit_cross_encoder),
        (CrossEncoder,),
        transformer_flops,
        two_towers=False,
        version=2,
        published=(128, 32),
    ),
    Family("towers", _untaught(fit_towers), (TransformerTowers,), transformer_flops, two_towers=True),
    TRAINED_CROSS_ENCODER,
    TRAINED_TOWERS,
    RETRIEVER,
    assistant.FAMILY,
    Family("cnn", _untaught(fit_cnn), (Cnn,), _cnn_flops, two_towers=False, version=2, published=(170, 64)),
    Family(
        "biosentvec",
        _untaught(fit_biosentvec),
        (SentenceVectorNetwork,),
        _biosentvec_flops,
        two_towers=False,
        published=(None, 16),
    ),
    Family(
        "forest",
        _untaught(fit_forest),
        (),
        _forest_flops,
        two_towers=False,
        gains_from_gpu=False,
        lacks={"int8": "trees have no matrix products to quantize"},
    ),
)

FAMILIES = {
    family.name: family
    for family in (*_OTHERS, *(one.form(towers) for one in STUDENTS.values() for towers in (True, False)))
}


def load_trained(folder: Path) -> Trained:
    kind = json.loads((folder / DESCRIPTION_FILE).read_bytes())["kind"]
    networks = {network.kind: network for family in FAMILIES.values() for network in family.networks}
    return Forest.load(folder) if kind == Forest.kind else TorchModel.load(folder, networks[kind])
