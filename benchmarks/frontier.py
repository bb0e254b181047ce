"""Prints a study's int8 bundles and their ensembles against the first teacher's int8, all timed whole in one run.

    python benchmarks/frontier.py configs/stsb.yaml SERIES...

It makes only those bundles, through the store. The last table has the best on dev at each speed.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from clinsim.evaluation.metrics import pearson, pearson_interval
from clinsim.runtime.ensemble import blend
from clinsim.runtime.manifest import read_manifest
from distill import StudyConfig
from distill.analysis.blending import fitted_weight
from distill.entry import check_study
from distill.report import formatting as fmt
from distill.study.measuring.timing import timing_step
from distill.study.running.runner import Runner
from distill.study.steps.ensemble import JoinEnsemble
from distill.study.steps.model import ModelStep
from distill.study.steps.step import run_goals

SPEEDS = (2.5, 3.5, 3.7, 6, 10, 14, 15, 22)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config", type=Path)
    parser.add_argument("series", nargs="+", help="Shell patterns, such as 'tinybert-pruned?'.")
    given = parser.parse_args()
    config = StudyConfig.from_file(given.config, baseline=(), peer=())
    runner = Runner(config, check_study(config).downloaded())
    store, data = runner.store, runner.inputs.dataset
    store.create()

    nodes = [one.last for one in runner.plan.series if any(map(Path(one.name).match, given.series))]
    run_goals((node.predictions[0] for node in nodes), store, runner.device)
    models: dict[str, ModelStep] = {node.series.name: node.models[0] for node in nodes}
    scores = {
        node.series.name: dict(np.load(store.folder(node.predictions[0].key) / "predictions.npz")) for node in nodes
    }
    towers = [name for name, model in models.items() if read_manifest(store.folder(model.key)).encodes_apart]
    for cross, second in [(one, other) for one in models if one not in towers for other in towers]:
        if weight := fitted_weight(data.dev.scores or (), scores[cross]["dev"], scores[second]["dev"]):
            name = f"{cross} + {weight:g} {second}"
            models[name] = JoinEnsemble(models[cross], models[second], weight, title=f"Join {name}")
            scores[name] = {at: blend(scores[cross][at], scores[second][at], weight) for at in ("dev", "test")}
    # All read the same pairs, so that no ratio owes anything to a sample.
    first = next(one for one in runner.plan.series if one.role == "teacher")
    models = {first.name: first.last.models[0]} | models
    points = tuple((name, "all", "int8", model) for name, model in models.items())
    timing = replace(timing_step((), runner.plan), points=points, title=f"Time {len(points)} bundles")
    run_goals([timing], store, runner.device)

    timed = {name: speed.throughput for name, speed in timing.speeds(store).points.items()}
    teacher = next(iter(timed.values()))
    dev = {name: pearson(data.dev.scores or (), own["dev"]) or 0 for name, own in scores.items()}

    def row(name: str) -> str:
        test, speed = scores[name]["test"], timed[name]
        within = pearson_interval(data.test.scores or (), test[None], data.test.groups)
        return (
            f"`{name}` | {dev[name]:.4f} | {pearson(data.test.scores or (), test):.4f} ({fmt.score_range(within)}) | "
            f"{speed.rate / teacher.rate:.2f} ({fmt.amount_range(speed.ratio_interval(teacher))})"
        )

    header = "Bundle | Dev | Test (95% interval) | Times the teacher's speed"
    print(f"The teacher scores {teacher.rate:.1f} pairs a second.\n\n| {header} |\n|:--|--:|--:|--:|")
    for name in sorted(scores, key=lambda name: timed[name].rate):
        print(f"| {row(name)} |")
    print(f"\n| At least | {header} |\n|--:|:--|--:|--:|--:|")
    for times in SPEEDS:
        if fast := [name for name in scores if timed[name].rate >= times * teacher.rate]:
            print(f"| {times:g}× | {row(max(fast, key=dev.__getitem__))} |")


if __name__ == "__main__":
    main()
