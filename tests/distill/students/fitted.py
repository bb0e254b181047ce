"""Fits any family briefly, with no study round it."""

from clinsim_torch.family import Fitting
from distill.families import FAMILIES
from distill.presets import preset
from distill.teaching.targets import TeacherTargets
from tests.conftest import TINY_SETTINGS

SECTIONS = {  # of each family that reads tokens
    "cross-encoder": "cross-encoder",
    "towers": "towers",
    "assistant": "assistant",
    "tinybert-towers": "tinybert",
    "tinybert-cross-encoder": "tinybert",
    "tower": "tower",
    "bilstm": "bilstm",
    "static": "static",
    "matcher": "matcher",
}


def fitted(name, train, checkpoint, table, work, lessons=None, **overrides):
    family, section = FAMILIES[name], SECTIONS[name]
    brief = {"teaching": {"scores": {"epochs": 2, "min_steps": 0}}} if name == "matcher" else TINY_SETTINGS[section]
    start = checkpoint if "layers" in family.needs else table
    fitting = Fitting(train, train.take(range(12)), (0, 5), 0, work, start=start, table=table)
    return family.fit(preset(section, "quick", brief, overrides), fitting, lessons or TeacherTargets())
