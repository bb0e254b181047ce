"""A step whose output changes must change its key, or a warm store would go on serving the old result.

Each step that a sample's store holds is run again on the stored inputs. If this fails, raise the `version` of that
step, or of its family, and record the steps again:

    python -m tests.formats.make_sample tests/formats/recorded-steps.tar.xz
"""

import json
import tarfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest

import clinsim
from clinsim.clinical.head import ConflictHead, describe
from clinsim.clinical.lexicon import built_in_lexicon
from clinsim.clinical.reading import Reading
from clinsim.data import sample_pairs
from clinsim.runtime.clinical import CONFLICT_HEAD_FILE
from clinsim.timing.throughput import throughputs
from distill import StudyConfig
from distill.entry import check_study
from distill.families import FAMILIES, load_trained
from distill.study.measuring.timing import Timing
from distill.study.planning.plan import plan_study
from distill.study.steps.bundles import Export
from distill.study.steps.model import SourceModel
from distill.study.steps.sizing import FitShape
from distill.study.steps.step import Context
from distill.study.store import Store
from export import fusion
from tests.clinsim.test_timing import largest_within

PAIRS = sample_pairs().texts[::30]


@pytest.fixture
def steps(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("recorded-steps.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    config = StudyConfig.from_file("study.yaml")
    return plan_study(config, check_study(config)).steps


def outcome(folder):
    """What a step left: facts that must match exactly, and numbers that another CPU may round differently."""
    facts, numbers = [sorted(path.name for path in folder.iterdir())], []
    if (folder / "manifest.json").exists():
        facts += [
            Counter(node.op_type for node in onnx.load(path).graph.node) for path in sorted(folder.glob("*.onnx"))
        ]
        numbers.append(clinsim.load(folder).score_counted(PAIRS).scores)
    elif (folder / "model.json").exists():
        numbers.append(load_trained(folder).pipeline().score(PAIRS).scores)
    elif (folder / CONFLICT_HEAD_FILE).exists():
        head = ConflictHead.from_json((folder / CONFLICT_HEAD_FILE).read_text(), 0, 1)
        readings = [[Reading(text, built_in_lexicon()) for text in pair] for pair in PAIRS]
        numbers.append(np.append(head.penalties(describe(readings), np.full(len(PAIRS), 0.7)), 1))
    else:
        facts += [json.loads(path.read_bytes()) for path in sorted(folder.glob("*.json"))]
        numbers += [np.load(path) for path in sorted(folder.glob("*.npy"))]
        numbers += [array for path in sorted(folder.glob("*.npz")) for array in np.load(path).values()]
    numbers = [array for array in numbers if array.size]
    # Sorted sizes, since a principal axis may flip and near neighbours may tie.
    return facts, [np.sort(np.abs(array.astype(float)), axis=None) / (np.abs(array).max() or 1) for array in numbers]


def changed(steps, scratch):
    found = []
    for step in steps:
        context = Context(Store(), "cpu", scratch / step.key, scratch / f"{step.key}-work")
        context.out.mkdir(), context.work.mkdir()
        step.run(context)
        (facts, numbers), (old_facts, old_numbers) = outcome(context.out), outcome(context.folder(step))
        # Hundreds of full-batch steps carry another CPU's rounding as far as 0.05 in a conflict head's penalties.
        slack = 0.1 if step.kind == "conflict-head" else 0.005
        pairs = zip(numbers, old_numbers, strict=True)
        if facts != old_facts or any(new.shape != old.shape or np.abs(new - old).mean() > slack for new, old in pairs):
            found.append(step.title)
    return found


def test_no_step_gives_another_output_under_the_same_key(steps, tmp_path):
    assert [step.title for step in steps if not Store().intact(step.key)] == [], "Record the steps again."
    assert {step.family for step in steps if isinstance(step, SourceModel)} == set(FAMILIES)
    assert changed(steps, tmp_path) == []


def test_an_export_that_changes_is_noticed(steps, tmp_path, monkeypatch):
    monkeypatch.setattr(fusion, "_split_residual_norms", lambda graph: None)
    export = next(step for step in steps if isinstance(step, Export) and step.training.family == "towers")
    assert changed([export], tmp_path) == [export.title]


def test_the_logic_of_timing_is_that_of_its_version():
    """No timing repeats, so its logic is run on set times."""
    tried = []
    largest_within(lambda count: tried.append(count) or 20 + 0.004 * count**2, 300, guess=100)
    seconds = np.array([[3, 4, 9, 3, 5, 3], [6, 9, 15, 7, np.nan, 6]]) / 100
    rates = [round(one.rate, 2) for one in throughputs(seconds, [8, 8], np.ones(2), 2)]
    assert (Timing.version, FitShape.version, rates) == (4, 2, [216.32, 107.88])
    assert (tried[:4], tried[-1], len(tried)) == ([100, 487, 147, 403], 266, 24)
