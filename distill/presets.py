"""The models that a study can name, and their settings at each effort. Nothing here imports PyTorch."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import NonNegativeFloat, PositiveInt

from baselines.checkpoints.catalog import PAPER_BERTS
from baselines.settings import BioSentVecSettings, CnnSettings, CrossEncoderSettings, ForestSettings, TowersSettings
from clinsim.family import Settings
from distill.students.settings import (
    AssistantSettings,
    BiLstmSettings,
    StaticSettings,
    SubstitutionSettings,
    TinyBertSettings,
    TowerSettings,
    TransferSettings,
)

Effort = Literal["quick", "standard", "full"]

TEACHERS = (*PAPER_BERTS, "minilm")
STUDENTS = ("bilstm", "tinybert", "tower", "static")
QUICK_STUDENTS = ("bilstm", "tinybert")
BASELINES = ("cnn", "biosentvec", *PAPER_BERTS, "forest", "ensemble")


class TimingSettings(Settings):
    rounds: PositiveInt = 5
    round_seconds: NonNegativeFloat = 2.0  # a model gets as many test pairs as it scores in this time...
    fewest_pairs: PositiveInt = 96  # ...but no fewer than this
    every_bundle: bool = True  # else `rerank_in_budget` is found only for bundles that could be recommended


_STANDARD: dict[str, Settings] = {
    "cross-encoder": CrossEncoderSettings(),
    "towers": TowersSettings(),
    "cnn": CnnSettings(),
    "biosentvec": BioSentVecSettings(),
    "forest": ForestSettings(),
    "bilstm": BiLstmSettings(),
    "tinybert": TinyBertSettings(),
    "tower": TowerSettings(),
    "static": StaticSettings(),
    "assistant": AssistantSettings(),
    "transfer": TransferSettings(),
    "substitution": SubstitutionSettings(),
    "timing": TimingSettings(),
}

_DEPARTURES: dict[Effort, dict[str, dict[str, Any]]] = {
    "quick": {
        "cross-encoder": {"schedule": {"epochs": 2, "min_steps": 50}},
        "towers": {"schedule": {"epochs": 2, "min_steps": 50}},
        "cnn": {"schedule": {"epochs": 2, "min_steps": 100}},
        "biosentvec": {"schedule": {"epochs": 4, "min_steps": 500}},
        "forest": {"trees": 100},
        "bilstm": {
            **BiLstmSettings.shapes[2],
            "dropout": 0.1,
            "teaching": {
                "imitation": {"batch_size": 128},
                "scores": {"epochs": 3, "learning_rate": 1e-3, "batch_size": 64, "min_steps": 0},
                "gold_repeats": 1,
                "mined_share": 0,
                "vector_weight": 0.1,
            },
        },
        "tinybert": {"control": {"epochs": 2, "min_steps": 50}, "teaching": {"scores": {"epochs": 1}}},
        "tower": {"control": {"epochs": 2, "min_steps": 50}},
        "static": {  # it is cheap, so it makes up for the small transfer set with more passes
            "teaching": {
                "imitation": {"epochs": 3},
                "gold_weight": 0.5,
                "gold_repeats": 4,
                "mined_share": 0.2,
                "contrast_share": 0.5,
            }
        },
        "assistant": {"teaching": {"scores": {"min_steps": 50}, "gold_repeats": 1}},
        "transfer": {
            "edits_per_sentence": 4,
            "max_edits": 40_000,
            "pairs_per_gold": 2,
            "max_pairs": 4000,
            "max_contrasts": 5000,
        },
        "substitution": {"copies": 0},
        "timing": {"rounds": 3, "round_seconds": 0.5, "fewest_pairs": 64, "every_bundle": False},
    },
    "standard": {},
    "full": {
        "cross-encoder": {"schedule": {"epochs": 6}},
        "towers": {"schedule": {"epochs": 4}},
        "cnn": {"schedule": {"epochs": 6}},
        "biosentvec": {"schedule": {"epochs": 20}},
        "forest": {"trees": 500},
        "bilstm": {"control": {"epochs": 10}, "teaching": {"imitation": {"epochs": 8}, "scores": {"epochs": 2}}},
        "tinybert": {"control": {"epochs": 5}, "teaching": {"imitation_share": 1, "scores": {"epochs": 3}}},
        "tower": {
            "control": {"epochs": 6},
            "teaching": {"imitation": {"epochs": 3}, "imitation_share": 1, "scores": {"epochs": 2}},
        },
        "transfer": {
            "edits_per_sentence": 40,
            "max_edits": 300_000,
            "max_text": 300_000,
            "pairs_per_gold": 20,
            "max_pairs": 60_000,
            "max_contrasts": 100_000,
        },
        "substitution": {"copies": 12, "max_sentences": 300_000},
        "timing": {"rounds": 10, "round_seconds": 4.0},
    },
}

SECTIONS = tuple(_STANDARD)


def preset(section: str, effort: Effort, *overrides: Mapping[str, Any]) -> Any:
    """A section's typed settings. Later overrides win; a bad one raises pydantic's ValidationError."""
    values = _STANDARD[section].model_dump()
    for override in (_DEPARTURES[effort].get(section, {}), *overrides):
        values = _merged(values, override)
    return type(_STANDARD[section]).model_validate(values)


def _merged(base: Mapping[str, Any], override: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, value in override.items():
        nested = isinstance(value, Mapping) and isinstance(base.get(name), Mapping)
        merged[name] = _merged(base[name], value) if nested else value
    return merged
