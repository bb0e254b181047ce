"""predictions.csv: a row for each test pair, and a column for each point and seed."""

import csv
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from clinsim.errors import ClinsimError
from clinsim.results import Results


def write_predictions(results: Results, scores: Mapping[str, np.ndarray], run: Path) -> None:
    columns = {
        f"{point.id}@{seed}": own
        for point in results.points
        for seed, own in zip(point.seeds, scores[point.id], strict=True)
    }
    with (run / "predictions.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows([f"{score:.7g}" for score in row] for row in zip(*columns.values(), strict=True))


def read_predictions(results: Results, run: Path) -> dict[str, np.ndarray]:
    """Each point's test scores, a row for each seed."""
    path = run / "predictions.csv"
    try:
        rows = list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))
        if len(rows) == results.data.rows["test"]:
            return {
                point.id: np.array([[float(row[f"{point.id}@{seed}"]) for row in rows] for seed in point.seeds])
                for point in results.points
            }
    except (FileNotFoundError, KeyError, TypeError, ValueError):
        pass
    raise ClinsimError(f"{path} is missing or damaged. Copy the whole run folder again.")
