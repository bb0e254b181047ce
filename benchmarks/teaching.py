"""Trains a study's student and its control over several seeds, and prints their dev Pearson with the paired gain.

    python benchmarks/teaching.py configs/stsb.yaml tinybert [--seeds 3] [--settings YAML]

`--settings` goes on top of the config's settings for that student. It reads dev only.
"""

import argparse
from pathlib import Path

import numpy as np
import yaml

from clinsim.evaluation.metrics import pearson, pearson_difference
from clinsim_torch.training.device import choose_device
from distill import StudyConfig
from distill.entry import check_study
from distill.report import formatting as fmt
from distill.study.planning.plan import plan_study
from distill.study.steps.step import run_goals
from distill.study.store import Store


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config", type=Path)
    parser.add_argument("student")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--settings", type=yaml.safe_load, default={})
    given = parser.parse_args()
    settings = StudyConfig.from_file(given.config).settings
    own = {given.student: settings.get(given.student, {}) | given.settings}
    config = StudyConfig.from_file(given.config, settings=settings | own, seeds=given.seeds, controls=True, peer=())
    plan = plan_study(config, check_study(config).downloaded())
    series = {one.name: one for one in plan.series}
    rows = [series[name].variants["torch"].predictions for name in (given.student, f"{given.student}-control")]
    store, device, dev = Store(), choose_device(config.device), plan.data.dev
    store.create()
    run_goals((step for seed in zip(*rows, strict=True) for step in seed), store, device)

    taught, control = (
        np.stack([np.load(store.folder(step.key) / "predictions.npz")["dev"] for step in row]) for row in rows
    )
    print("| Dev Pearson | Each seed | Mean |\n|:--|:--|--:|")
    for name, scores in (("Student", taught), ("Control", control)):
        each = [pearson(dev.scores or (), seed) or 0 for seed in scores]
        print(f"| {name} | {', '.join(f'{one:.4f}' for one in each)} | {np.mean(each):.4f} |")
    gain, interval = pearson_difference(dev.scores or (), taught, control, dev.groups)
    print(f"\nThe teacher adds {fmt.difference(gain)} (95% interval {fmt.difference_range(interval)}).")


if __name__ == "__main__":
    main()
