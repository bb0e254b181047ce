"""Trains a study's student and its control over several seeds, and prints their dev Pearson with the paired gain.

    python benchmarks/teaching.py CONFIG STUDENT [--seeds 3] [--settings YAML] [--every N]

STUDENT is one of the config's `named_students`, and `--settings` goes on top of its own. It reads dev only.
To save time, `--every 3` trains both on a third of the training pairs, and the student on a third of the made pairs.
"""

import argparse
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np
import yaml

from clinsim.evaluation.metrics import pearson, pearson_difference
from clinsim.progress import notice
from clinsim_torch.family import Fitting
from clinsim_torch.training.device import choose_device
from distill import StudyConfig
from distill.entry import check_study
from distill.report import formatting as fmt
from distill.study.planning.plan import plan_study
from distill.study.steps.model import Predict
from distill.study.steps.step import Context, in_order, is_done, run_step
from distill.study.steps.training import Train
from distill.study.store import Store
from distill.teaching.targets import TeacherTargets


@dataclass(frozen=True, eq=False)
class TrainOnShare(Train):
    every: int = 1

    def fitting(self, context: Context) -> Fitting:
        return replace(super().fitting(context), train=self.train.take(range(0, len(self.train), self.every)))

    def _targets(self, context: Context) -> TeacherTargets:
        whole = super()._targets(context)
        pairs, gold_rows = whole.transfer.pairs, whole.transfer.gold_rows
        gold = {place: row // self.every for place, row in enumerate(gold_rows) if row % self.every == 0}
        places = [*gold, *range(len(gold_rows), len(pairs), self.every)]
        transfer = replace(whole.transfer, pairs=[pairs[place] for place in places], gold_rows=[*gold.values()])
        return replace(whole, transfer=transfer, scores=whole.scores[places])


def on_share(step: Predict, every: int) -> Predict:
    own = {one.name: getattr(step.model, one.name) for one in fields(step.model)}
    return replace(step, model=TrainOnShare(**own, every=every), test=step.test[:1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config", type=Path)
    parser.add_argument("student")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--settings", type=yaml.safe_load, default={})
    parser.add_argument("--every", type=int, default=1)
    given = parser.parse_args()
    named = StudyConfig.from_file(given.config).named_students[given.student]
    alone = {given.student: named.model_dump() | {"settings": named.settings | given.settings}}
    config = StudyConfig.from_file(given.config, named_students=alone, seeds=given.seeds, controls=True)
    plan = plan_study(config, check_study(config).downloaded())
    series = {one.name: one for one in plan.series}
    nodes = (series[name].variants["torch"] for name in (given.student, f"{given.student}-control"))
    rows = [[on_share(step, given.every) for step in node.predictions if isinstance(step, Predict)] for node in nodes]
    store, device, dev = Store(), choose_device(config.device), plan.data.dev
    store.create()
    for step in in_order(step for seed in zip(*rows, strict=True) for step in seed):
        if not is_done(step, store):
            notice(step.title)
            run_step(step, store, device)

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
