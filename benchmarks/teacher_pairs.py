"""Prints a student's dev Pearson against the number of pairs that its teacher scored.

    python benchmarks/teacher_pairs.py CONFIG [--student NAME] [--pairs N]...

It trains one seed of each through the store, so the teacher's shards are scored once. It reads dev only.
"""

import argparse
from pathlib import Path

import numpy as np

from distill import StudyConfig
from distill.entry import check_study
from distill.study.running.runner import Runner
from distill.study.steps.step import run_goals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config", type=Path)
    parser.add_argument("--student", default="bilstm")
    parser.add_argument("--pairs", type=int, action="append")
    given = parser.parse_args()
    alone = {"student": given.student, "baseline": (), "peer": (), "named_students": {}, "seeds": 1, "model_seeds": {}}
    print("| Further pairs | Dev |\n|--:|--:|")
    for count in given.pairs or (4000, 20_000):
        config = StudyConfig.from_file(given.config, **alone, teacher_pairs=count, controls=False, clinical=False)
        runner = Runner(config, check_study(config).downloaded())
        runner.store.create()
        runner.run_first()
        goal = runner.plan.series[-1].variants["int8"].predictions[0]
        run_goals([goal], runner.store, runner.device)
        scores = np.load(runner.store.folder(goal.key) / "predictions.npz")["dev"]
        print(
            f"| {count:,} | {runner.inputs.task.criterion.quality(runner.inputs.dataset.dev, scores):.3f} |", flush=True
        )


if __name__ == "__main__":
    main()
