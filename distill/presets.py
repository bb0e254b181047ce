"""The models that a study can name, and their settings at each effort."""

from collections.abc import Mapping
from typing import Any

from baselines.forest import ForestSettings
from baselines.siamese import BioSentVecSettings, CnnSettings
from clinsim_torch.checkpoints.catalog import PAPER_BERTS
from clinsim_torch.family import Settings
from clinsim_torch.pruning import PruningSettings
from clinsim_torch.transformer import CrossEncoderSettings, TowersSettings
from distill.families import STUDENTS
from distill.settings import (
    AgreementSettings,
    ClinicalSettings,
    CompressSettings,
    Int8Settings,
    PassageSettings,
    ProbeSettings,
    SearchSettings,
    TimingSettings,
)
from distill.students.assistant import AssistantSettings
from distill.students.family import Effort
from distill.transfer.transfer_set import MiningSettings, SubstitutionSettings, TransferSettings

TEACHERS = (*PAPER_BERTS, "minilm")
BASELINES = ("cnn", "biosentvec", *PAPER_BERTS, "forest", "ensemble")


_STANDARD: dict[str, Settings] = {
    "cross-encoder": CrossEncoderSettings(),
    "towers": TowersSettings(),
    "cnn": CnnSettings(),
    "biosentvec": BioSentVecSettings(),
    "forest": ForestSettings(),
    **{name: student.settings for name, student in STUDENTS.items()},
    "assistant": AssistantSettings(),
    "transfer": TransferSettings(),
    "substitution": SubstitutionSettings(),
    "mining": MiningSettings(),
    "agreement": AgreementSettings(),
    "clinical": ClinicalSettings(),
    "probes": ProbeSettings(),
    "search": SearchSettings(),
    "passages": PassageSettings(),
    "compress": CompressSettings(),
    "pruning": PruningSettings(),
    "int8": Int8Settings(),
    "timing": TimingSettings(),
}

_DEPARTURES: dict[Effort, dict[str, dict[str, Any]]] = {
    "quick": {
        "cross-encoder": {"schedule": {"epochs": 2, "min_steps": 50}},
        "towers": {"schedule": {"epochs": 2, "min_steps": 50}},
        "cnn": {"schedule": {"epochs": 2, "min_steps": 100}},
        "biosentvec": {"schedule": {"epochs": 4, "min_steps": 500}},
        "forest": {"trees": 100},
        "assistant": {"teaching": {"scores": {"min_steps": 50}, "gold_repeats": 1}},
        "transfer": {
            "edits_per_sentence": 4,
            "max_edits": 40_000,
            "pairs_per_gold": 2,
            "max_pairs": 2000,
            "max_contrasts": 5000,
        },
        "substitution": {"copies": 0},
        "mining": {"pairs_per_sentence": 3, "max_pairs": 12_000},
        "clinical": {"written_triples": 800, "rule_made_triples": 300, "gold_pairs": 2500},
        "agreement": {"queries": 120, "training_pairs": 3000},
        "search": {
            "max_queries": 200,
            "long_test_queries": 100,
            "unjudged_queries": 80,
            "checked_queries": 50,
            "full_depth_tokens": 500_000,
        },
        "passages": {"budgets": (96, 160)},
        "timing": {"rounds": 3, "round_seconds": 0.3, "fewest_pairs": 24, "every_bundle": False},
    },
    "standard": {},
    "full": {
        "cross-encoder": {"schedule": {"epochs": 6}},
        "towers": {"schedule": {"epochs": 4}},
        "cnn": {"schedule": {"epochs": 6}},
        "biosentvec": {"schedule": {"epochs": 20}},
        "forest": {"trees": 500},
        "transfer": {
            "edits_per_sentence": 40,
            "max_edits": 300_000,
            "max_text": 300_000,
            "pairs_per_gold": 20,
            "max_pairs": 20_000,
            "max_contrasts": 100_000,
        },
        "mining": {"pairs_per_sentence": 40, "max_pairs": 200_000},
        "substitution": {"copies": 12, "max_sentences": 300_000},
        "timing": {"rounds": 10, "round_seconds": 2.0},
    },
}

SECTIONS = tuple(_STANDARD)


def preset(section: str, effort: Effort, *overrides: Mapping[str, Any]) -> Any:
    """A section's typed settings. Later overrides win; a bad one raises pydantic's ValidationError."""
    values = _STANDARD[section].model_dump()
    departure = (
        STUDENTS[section].efforts.get(effort, {}) if section in STUDENTS else _DEPARTURES[effort].get(section, {})
    )
    for override in (departure, *overrides):
        values = _merged(values, override)
    return type(_STANDARD[section]).model_validate(values)


def _merged(base: Mapping[str, Any], override: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, value in override.items():
        nested = isinstance(value, Mapping) and isinstance(base.get(name), Mapping)
        merged[name] = _merged(base[name], value) if nested else value
    return merged
