"""Prints the first seed of a study's students and peers, timed in one run beside BERT-base as the paper ran it.

    python benchmarks/students.py configs/stsb.yaml [--peer-python FILE]

It makes only what that table needs, through the store, and so takes a small part of the whole study's time.
"""

import argparse
from pathlib import Path

import numpy as np

from clinsim.evaluation.metrics import pearson, pearson_difference
from clinsim.files import megabytes
from distill import StudyConfig
from distill.entry import check_study
from distill.report import formatting as fmt
from distill.study.measuring.timing import timing_step
from distill.study.running.runner import Runner
from distill.study.steps.step import run_goals

BERT = "clinicalbert"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config", type=Path)
    parser.add_argument("--peer-python")
    given = parser.parse_args()
    peers = {"peer_python": given.peer_python} if given.peer_python else {"peer": ()}
    config = StudyConfig.from_file(given.config, baseline=BERT, named_students={}, seeds=1, model_seeds={}, **peers)
    runner = Runner(config, check_study(config).downloaded())
    store, data, series = runner.store, runner.inputs.dataset, {one.name: one for one in runner.plan.series}
    store.create()
    nodes = {name: one.variants["as-published"] if name == BERT else one.last for name, one in series.items()}
    shown = [one for one in series.values() if one.role != "control"]
    steps = {name: nodes[name].predictions[0] for one in shown for name in (one.name, one.assistant_control) if name}
    timing = timing_step(((nodes[one.name], steps[one.name].model) for one in shown), runner.plan)
    run_goals([*steps.values(), timing], store, runner.device)

    scores = {name: dict(np.load(store.folder(step.key) / "predictions.npz")) for name, step in steps.items()}
    speeds = timing.speeds(store).points
    bert = speeds[f"{BERT}-as-published"].throughput
    print("| Point | Dev | Test | Over MiniLM's student, on test | Pairs in the budget | Over BERT | MB | Fits |")
    print("|:--|--:|--:|--:|--:|--:|--:|:--|")
    for one in shown:
        name, own, gain = nodes[one.name].id, scores[one.name], fmt.MISSING
        if one.assistant_control:
            twin = scores[one.assistant_control]["test"]
            change, interval = pearson_difference(data.test.scores, own["test"][None], twin[None], data.test.groups)
            gain = f"{fmt.difference(change)} ({fmt.difference_range(interval)})"
        speed = speeds[name]
        within = fmt.amount_range(speed.throughput.ratio_interval(bert))
        cells = [
            *(f"`{name}`", *(fmt.precise(pearson(data.splits[at].scores, own[at])) for at in ("dev", "test")), gain),
            fmt.amount(speed.throughput.in_budget(config.budget_ms)),
            f"{fmt.amount(speed.throughput.rate / bert.rate)} ({within})",
            f"{speed.size_mb or megabytes(store.folder(steps[one.name].model.key)):.1f}",
            {True: "yes", False: "no", None: fmt.MISSING}[speed.fits],
        ]
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
