"""`distill run --prune`."""

import shutil

import pytest
import yaml

from clinsim import ClinsimError
from distill import StudyConfig, run_study
from distill.entry import check_study
from distill.report.speedup import stages
from distill.results import read_results
from distill.study.planning.plan import plan_study
from distill.study.steps.pruning import RankParts
from tests.lookalikes import RERANKER
from tests.shortcuts import SMALL_PRUNING


def planned(values):
    config = StudyConfig(**values)
    return plan_study(config, check_study(config))


def pruned(plan):
    return [series.name for series in plan.series if series.role == "pruned"]


def test_teachers_berts_and_transformer_students_are_pruned_and_nothing_else(tiny):
    values = tiny | {"teacher": "clinicalbert", "baseline": "biobert", "student": ["tinybert", "bilstm"]}
    plain, plan = planned(values), planned(values | {"prune": "3,2"})
    assert pruned(plain) == []
    assert pruned(plan) == [f"{name}-pruned{n}" for name in ("clinicalbert", "biobert", "tinybert") for n in (2, 3)]
    assert sum(isinstance(step, RankParts) for step in plan.steps) == 3
    assert {step.key for step in plain.steps} < {step.key for step in plan.steps}


def test_a_model_can_have_sizes_of_its_own(tiny):
    values = tiny | {"teacher": "clinicalbert", "trained_teacher": RERANKER, "student": "tinybert", "prune": 2}
    plan = planned(values | {"model_prune": {RERANKER: [3, 4], "clinicalbert": "none"}})
    assert pruned(plan) == ["ms-marco-minilm-l6-v2-pruned3", "ms-marco-minilm-l6-v2-pruned4", "tinybert-pruned2"]
    with pytest.raises(ClinsimError, match="Unknown model_prune name 'tinibert'"):
        StudyConfig(**values, model_prune={"tinibert": 2})


@pytest.mark.parametrize(("prune", "sizes"), [(None, ["ms-marco-minilm-l6-v2-pruned3"]), ("none", [])])
def test_with_no_labels_the_teacher_is_pruned_by_default(tiny, prune, sizes):
    values = tiny | {"data": None, "search": "sample", "trained_teacher": RERANKER}
    plan = planned(values | {"prune": prune})
    assert pruned(plan) == sizes
    assert {step.key for step in planned(values | {"prune": "none"}).steps} <= {step.key for step in plan.steps}


def test_a_pruned_student_is_reported_with_its_stage_of_the_speed_up(small_study, own_store, tmp_path, quickly):
    shutil.copytree(small_study.store, own_store)
    values = yaml.safe_load(small_study.config.read_bytes())
    own = {"prune": 2, "settings": values["settings"] | SMALL_PRUNING, "out": tmp_path / "run"}
    outcome = run_study(StudyConfig(**values | own))
    results = read_results(outcome.folder)
    point = results.point("tinybert-pruned2-int8")
    assert outcome.failures == () and (point.role, point.variant, point.fits) == ("pruned", "int8", True)
    assert point.from_plain.against == "tinybert-int8" and point.from_plain.size < 1
    names = [stage.name for stage in stages(results.updated(recommended=point.id))]
    assert names[-4:] == ["distillation", "ONNX", "int8", "pruning"]
    assert "What pruning changed" in (outcome.folder / "report.md").read_text()
