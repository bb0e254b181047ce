"""What a step asks of a cluster."""

from dataclasses import dataclass

from baselines.checkpoints.hub import Checkpoint
from distill.families import FAMILIES
from distill.study.steps.ladder import Export, Quantize, trained_behind
from distill.study.steps.peers import FitPeer
from distill.study.steps.step import Step
from distill.study.steps.training import JoinVectors, Label, LabelShard, Train

_LIBRARIES_BYTES = 1_000_000_000  # a worker with PyTorch loaded, a word table and a small model
_LARGE_MODEL_BYTES = 200_000_000
_LARGE_MODEL_CPUS = 4  # batches of short sentences gain little from more
# In copies of the weights. Training holds gradients, two moments, the best epoch, a save in progress and activations.
_TRAINING_COPIES, _EXPORT_COPIES, _SCORING_COPIES = 12, 6, 3


@dataclass(frozen=True)
class Needs:
    cpus: int
    memory_bytes: int
    gpu: bool  # if the cluster has any


def needs_of(step: Step) -> Needs:
    if isinstance(step, Label):
        return Needs(1, _LIBRARIES_BYTES + _SCORING_COPIES * _weight_bytes(step.teacher[0]), gpu=False)
    if isinstance(step, JoinVectors):
        return Needs(1, 4 * _LIBRARIES_BYTES, gpu=True)
    model = step.teacher[0] if isinstance(step, LabelShard) else trained_behind(step)
    if model is None:
        return Needs(1, 2 * _LIBRARIES_BYTES, gpu=False)
    own = _weight_bytes(model)
    if isinstance(step, Export | Quantize):
        return Needs(1, _LIBRARIES_BYTES + _EXPORT_COPIES * own, gpu=False)
    teacher = _weight_bytes(step.teachers[0].teacher[0]) if isinstance(step, Train) and step.teachers else 0
    copies = _TRAINING_COPIES if isinstance(step, Train) else _SCORING_COPIES
    return Needs(
        cpus=_LARGE_MODEL_CPUS if own > _LARGE_MODEL_BYTES else 1,
        memory_bytes=_LIBRARIES_BYTES + copies * own + _SCORING_COPIES * teacher,
        gpu=isinstance(step, Train | LabelShard) and _gains_from_gpu(model),
    )


def _gains_from_gpu(model: Train) -> bool:
    return (
        model.family == "sentence-transformers" if isinstance(model, FitPeer) else FAMILIES[model.family].gains_from_gpu
    )


def _weight_bytes(model: Train) -> int:
    start = model.start
    return start.weight_bytes if isinstance(start, Checkpoint) else 0
