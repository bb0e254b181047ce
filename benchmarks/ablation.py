"""Trains a study's student again with one part of its teaching left out at a time, and prints what each was worth.

    python benchmarks/ablation.py CONFIG [--student NAME] [--text DIR] [--also-teacher NAME]
        [--device NAME] [--models DIR]

It trains one seed of each, through the store, so whatever the study has finished is reused. It reads dev only.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from clinsim.evaluation.metrics import pearson
from clinsim.evaluation.probes import summarize_probes
from clinsim_torch.training.device import choose_device
from distill import StudyConfig
from distill.entry import check_study
from distill.study.planning.inputs import PROBES, Inputs
from distill.study.planning.plan import plan_study
from distill.study.planning.tree import Series
from distill.study.steps.step import Step, run_goals
from distill.study.store import Store


def variants(config: StudyConfig, student: str, also_teacher: str | None) -> dict[str, StudyConfig]:
    own = config.settings.get(student, {})

    def without(**teaching: Any) -> dict[str, Any]:
        return {"settings": config.settings | {student: own | {"teaching": own.get("teaching", {}) | teaching}}}

    changes: dict[str, dict[str, Any]] = {
        "Everything": {},
        "No contrasts": without(contrast_weight=0),
        "No mined pairs": without(mined_share=0),
        "No vector matching": without(imitation_share=1e-9, vector_weight=0),
        "No substituted words": {"settings": config.settings | {"substitution": {"copies": 0}}},
        **({"No `--text`": {"text": ()}} if config.text else {}),
        **({"The first teacher alone": {"teacher": config.teacher[:1]}} if len(config.teacher) > 1 else {}),
        **({f"With `{also_teacher}` too": {"teacher": (*config.teacher, also_teacher)}} if also_teacher else {}),
    }
    alone = {"student": (student,), "baseline": (), "peer": (), "named_students": {}, "seeds": 1, "model_seeds": {}}
    return {name: config.model_copy(update=alone | change) for name, change in changes.items()}


def planned(
    config: StudyConfig, student: str, also_teacher: str | None
) -> tuple[dict[str, Series], list[Series], Inputs]:
    """The table's rows, and the teachers that they are compared with."""
    rows, teachers = {}, list[Series]()
    for name, variant in variants(config, student, also_teacher).items():
        inputs = check_study(variant).downloaded()
        plan = plan_study(variant, inputs)
        if plan.first:
            raise SystemExit(f"Give {student} a shape in the config's settings, so that every row has the same one.")
        series = {one.name: one for one in plan.series}
        rows[name], control = series[student], series[f"{student}-control"]
        teachers = teachers or [one for one in plan.series if one.role == "teacher"]
    return rows | {"No teacher (the control)": control}, teachers, inputs


def goals(series: Series) -> tuple[Step, Step]:
    node = series.variants["torch"]
    return node.predictions[0], node.side_scores[PROBES][0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config", type=Path)
    parser.add_argument("--student", default="bilstm")
    parser.add_argument("--text", action="append", help="As for `distill run`.")
    parser.add_argument("--also-teacher", help="Adds a row in which this model joins the config's teachers.")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--models", type=Path, help="A folder from `distill fetch`; no connection is then opened.")
    given = parser.parse_args()
    offline = {"models": given.models, "offline": True} if given.models else {}
    config = StudyConfig.from_file(given.config, **offline, **({"text": given.text} if given.text else {}))
    rows, teachers, inputs = planned(config, given.student, given.also_teacher)
    store, device = Store(), choose_device(given.device)
    store.create()
    run_goals((goal for series in (*teachers, *rows.values()) for goal in goals(series)), store, device)

    def dev_scores(series: Series) -> np.ndarray:
        return np.load(store.folder(goals(series)[0].key) / "predictions.npz")["dev"]

    data, taught = inputs.dataset, np.mean([dev_scores(teacher) for teacher in teachers], axis=0)
    print("| Teaching | Dev Pearson | Dev probes right | Pearson with the teachers on dev |\n|---|--:|--:|--:|")
    for name, series in rows.items():
        probed = np.load(store.folder(goals(series)[1].key) / "scores.npy")
        right = summarize_probes(inputs.side_tests.probes, probed[None], 0, data.scale)[0].right
        gold, agreement = (pearson(target, dev_scores(series)) or 0 for target in (data.dev.scores or (), taught))
        print(f"| {name} | {gold:.3f} | {right:.0%} | {agreement:.3f} |")


if __name__ == "__main__":
    main()
