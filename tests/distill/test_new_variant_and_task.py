"""A new variant is one module and one row, and so is a new task. Each class and function here is that module."""

import json
from dataclasses import dataclass

import numpy as np
import pytest

import clinsim
from clinsim.data import load_dataset
from distill import StudyConfig, run_study
from distill.analysis.verdict import Contender, decide
from distill.families import load_trained
from distill.results import read_results
from distill.study.measuring.points import Evaluation, verdict_fields
from distill.study.planning import variants
from distill.study.steps.model import DerivedModel
from distill.study.store import Store
from distill.tasks import table
from distill.tasks.pairs import LabelledPairs


@dataclass(frozen=True, eq=False)
class RoundWeights(DerivedModel):
    kind = "round-weights"

    digits: int

    def run(self, context):
        model = load_trained(context.folder(self.below))
        for weight in model.network.parameters():
            weight.data = weight.data.round(decimals=self.digits)
        model.save(context.out)


def round_weights(plan, parent):
    if (parent.series.role, parent.variant) == ("teacher", "torch"):
        for digits in (2, 3):
            series = plan.branch(parent.series, f"round{digits}", role="rounded", label=f"To {digits} digits")
            models = (RoundWeights(model, digits, title="Round the weights") for model in parent.models)
            yield parent.child("torch", models, step="rounding", series=series)


class Smallest(LabelledPairs):
    name = "smallest"

    @staticmethod
    def applies(config):
        return config.candidates == 1


def evaluate_smallest(study):
    measured = study.measure()
    bundle = min((one.point for one in measured if one.point.bundle), key=lambda point: point.size_mb)
    verdict = decide([Contender(bundle.id, bundle.series, quality=1, speed=1, size_mb=bundle.size_mb)], None)
    return Evaluation.of_pairs(study.results(measured, **verdict_fields(verdict)), measured, study.plan.data.test)


@pytest.fixture
def values(tiny, tmp_path, quickly):
    return tiny | {"teacher": "minilm", "student": "none", "out": tmp_path / "run"}


def test_a_toy_variant_of_a_teacher_is_exported_quantized_and_reported(values, monkeypatch):
    monkeypatch.setattr(variants, "VARIANT_STEPS", (round_weights, *variants.VARIANT_STEPS))
    outcome = run_study(StudyConfig(**values))
    results = read_results(outcome.folder)
    assert outcome.failures == ()
    assert [(point.id, point.made_from) for point in results.points if point.series == "minilm-round2"] == [
        ("minilm-round2-torch", "minilm-torch"),
        ("minilm-round2-onnx", "minilm-round2-torch"),
        ("minilm-round2-int8", "minilm-round2-onnx"),
    ]
    point = results.point("minilm-round3-int8")
    assert (point.role, point.from_plain.against, point.speedup.against) == ("rounded", "minilm-int8", "minilm-torch")
    assert "To 3 digits" in (outcome.folder / "report.md").read_text()

    pairs, rounded = load_dataset(values["data"]).test.texts, results.point("minilm-round2-onnx")
    plain, own = (
        clinsim.load(outcome.folder / one.bundle).score(pairs) for one in (results.point("minilm-onnx"), rounded)
    )
    stored = load_trained(Store().folder(rounded.trained_key)).pipeline().score(pairs).scores
    assert np.abs(own - stored).max() < 1e-3 < np.abs(own - plain).max()


def test_a_toy_task_chooses_with_its_own_evaluator(values, monkeypatch):
    monkeypatch.setattr(table, "TASKS", {Smallest: evaluate_smallest} | table.TASKS)
    outcome = run_study(StudyConfig(**values | {"candidates": 1}))
    results = json.loads((outcome.folder / "results.json").read_text())
    assert (results["task"], results["recommended"], results["comparisons"]) == ("smallest", "minilm-int8", [])
    assert (outcome.folder / "report.md").read_text().startswith("**Deploy minilm-int8")
