"""The row that a family's module fills in. It is all that a study knows of the family."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from clinsim_torch.family import Fitting, Trained
from clinsim_torch.training.model import Network
from distill.teaching.settings import StudentSettings
from distill.teaching.targets import TeacherTargets

Effort = Literal["quick", "standard", "full"]


@dataclass(frozen=True)
class Fallback:
    """Where a cross-encoder student starts when its checkpoint cannot be had: from weights that compare sentences."""

    fits: Callable[[Mapping[str, Any]], bool]  # whether a trained teacher with this config can lend its own layers
    stand_in: str  # if not, this hub id
    title: str


@dataclass(frozen=True)
class Family:
    name: str  # part of its models' keys
    fit: Callable[[Any, Fitting, TeacherTargets], Trained]
    networks: tuple[type[Network], ...]  # what its saved models are rebuilt from
    # Floating-point operations to read one token, from its settings and its checkpoint's config. For time estimates.
    token_flops: Callable[[Any, Mapping[str, Any]], float]
    two_towers: bool
    version: int = 1  # raised when the same settings would train another model
    # What it starts from: a named checkpoint, and of that its layers, its token table or both.
    starts_from: str = "minilm"
    fallback: Fallback | None = None
    needs: tuple[Literal["layers", "table"], ...] = ("layers",)
    # What it learns beside scores. Vectors come from an assistant where no teacher has any.
    learns: tuple[Literal["vectors", "substituted words", "layers"], ...] = ()
    untrained: Callable[[Any, Fitting], Trained] | None = None  # for timing its shapes before one is trained
    published: tuple[int | None, int] | None = None  # Table 1's length and batch size, for the paper's models
    gains_from_gpu: bool = True
    lacks: Mapping[str, str] = field(default_factory=dict)  # the rungs that do not apply to it, and why
    static_int8: bool = False  # calibrated on training sentences, which lets a transformer keep its batches

    @property
    def prunable(self) -> bool:
        return any(network.prunable for network in self.networks)


@dataclass(frozen=True)
class Student:
    """What `--student` names."""

    family: Family
    settings: StudentSettings  # at standard effort
    efforts: Mapping[Effort, Mapping[str, Any]] = field(default_factory=dict)  # what the others change
    under_cross_encoder: Family | None = None  # its form when its first teacher reads both sentences together
    usual_at: tuple[Effort, ...] = ("standard", "full")  # the efforts that train it when no student is named
    for_search: bool = False  # the usual student of a search study, which other studies train only if it is named

    def form(self, two_tower_teacher: bool) -> Family:
        return self.family if two_tower_teacher else self.under_cross_encoder or self.family


def transformer_flops(settings: Any, config: Mapping[str, Any]) -> float:
    width = config.get("hidden_size", 768)
    depth = min(config.get("num_hidden_layers", 6), getattr(settings, "layers", 99))
    return 2 * depth * width * (4 * width + 2 * config.get("intermediate_size", 4 * width))
