"""Compares bundles of one model on one core: their speed, their error, and how far batch mates move a score.

    python benchmarks/side_by_side.py FLOAT_BUNDLE BUNDLE... [--data NAME]

Error is against the float bundle, and speed is over the first of the others. In each round every bundle scores the same
few dev pairs, in shuffled order and in CPU time, so a busy machine slows them alike.
"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import clinsim
from clinsim.data import Pair, load_dataset

_PAIRS_ALONE = 32


def timed(scorers: Sequence[clinsim.Scorer], rounds: Sequence[Sequence[Pair]]) -> tuple[np.ndarray, np.ndarray]:
    """Seconds shaped [scorers, rounds], and scores shaped [scorers, rounds, pairs]."""
    generator = np.random.default_rng(0)
    seconds, scores = np.empty((len(scorers), len(rounds))), np.empty((len(scorers), len(rounds), len(rounds[0])))
    for scorer in scorers:
        scorer.score_counted(rounds[0][:8])  # the first call allocates
    for number, pairs in enumerate(rounds):
        for place in generator.permutation(len(scorers)):
            start = time.thread_time()
            scores[place, number] = scorers[place].score_counted(pairs).scores
            seconds[place, number] = time.thread_time() - start
    return seconds, scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("float_bundle", type=Path)
    parser.add_argument("bundles", nargs="+", type=Path)
    parser.add_argument("--data", default="sample")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--pairs", type=int, default=100, help="in one call")
    given = parser.parse_args()
    dev, bundles = load_dataset(given.data).dev.texts, [given.float_bundle, *given.bundles]
    drawn = np.resize(np.random.default_rng(0).permutation(len(dev)), (given.rounds, given.pairs))
    rounds = [[dev[place] for place in places] for places in drawn]
    scorers = [clinsim.load(bundle) for bundle in bundles]
    seconds, scores = timed(scorers, rounds)

    print("| Bundle | Speed (quartiles) | RMS error | Largest error | Largest move with batch mates |")
    print("|---|--:|--:|--:|--:|")
    for bundle, scorer, spent, own in zip(bundles, scorers, seconds, scores, strict=True):
        low, speed, high = np.percentile(seconds[1] / spent, [25, 50, 75])
        error = np.abs(own - scores[0])
        alone = [scorer.score_counted([pair]).scores[0] for pair in rounds[0][:_PAIRS_ALONE]]
        print(
            f"| {bundle.name} | {speed:.2f} ({low:.2f} to {high:.2f}) | {np.sqrt(np.mean(error**2)):.4f} "
            f"| {error.max():.4f} | {np.abs(own[0, :_PAIRS_ALONE] - alone).max():.1g} |"
        )


if __name__ == "__main__":
    main()
