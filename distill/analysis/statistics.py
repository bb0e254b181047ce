"""The statistics of a study: the frontier, drops on the probes, and the tests and errors of Chen et al. 2021."""

import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from scipy.stats import binomtest

from clinsim.data import Pairs, Scale, fingerprint
from clinsim.errors import ClinsimError
from clinsim.evaluation.metrics import resampled_mean, resampled_pearson
from clinsim.evaluation.probes import ALL_KINDS, Probe, ranked_rightly, rows_by_kind
from clinsim.evaluation.significance import LEVEL, rank_sum_p
from distill.points import VARIANTS, Band, ClinicalPoint, Miss, Point, ProbeDrop, Variant, by_series, nearest
from distill.results import Comparison, Standing


def compare_models(points: Sequence[Point]) -> list[Comparison]:
    """One for each variant. A model without that variant takes part at its nearest, unless it is only ever int8."""
    # Rules are no model of the paper's kind.
    ranked = [point for point in points if "pearson" in point.over_seeds and not isinstance(point, ClinicalPoint)]
    models = by_series(ranked).values()
    return [
        _compare(variant, [nearest(own, variant) for own in models if variant == "int8" or own[0].variant != "int8"])
        for variant in VARIANTS
        if any(point.variant == variant for point in ranked)
    ]


def _compare(variant: Variant, points: list[Point]) -> Comparison:
    ranked = sorted(points, key=lambda point: -point.over_seeds["pearson"].mean)
    singles = [point for point in ranked if point.role != "ensemble"] or ranked  # as in the paper
    best, fastest = singles[0], min(singles, key=lambda point: point.test_seconds.mean)
    standings = [
        Standing(
            point=point.id,
            pearson_p=None
            if point is best
            else rank_sum_p(point.over_seeds["pearson"].values, best.over_seeds["pearson"].values),
            seconds_p=None if point is fastest else rank_sum_p(point.test_seconds.values, fastest.test_seconds.values),
        )
        for point in ranked
    ]
    return Comparison(variant=variant, best=best.id, fastest=fastest.id, standings=standings)


def probe_drops(probes: Sequence[Probe], after: np.ndarray, before: np.ndarray, against: str) -> list[ProbeDrop]:
    """The kinds that are clearly worse in `after`, by a one-sided sign test over the test probes."""
    now, earlier = (ranked_rightly(probes, scores).mean(axis=0) for scores in (after, before))
    drops = []
    for kind, rows in rows_by_kind(probes, "test").items():
        lost, won = int((now[rows] < earlier[rows]).sum()), int((now[rows] > earlier[rows]).sum())
        if kind != ALL_KINDS and lost and now[rows].mean() < earlier[rows].mean():
            p = binomtest(lost, lost + won, alternative="greater").pvalue
            if p < LEVEL:
                drops.append(
                    ProbeDrop(against=against, kind=kind, before=earlier[rows].mean(), after=now[rows].mean(), p=p)
                )
    return drops


def on_frontier(points: Sequence[tuple[float, float]]) -> list[bool]:
    """For (speed, accuracy) points: whether no other is at least as good on both and better on one."""
    kept, best = set(), -np.inf
    for speed, accuracy in sorted(set(points), reverse=True):
        if accuracy > best:
            kept.add((speed, accuracy))
            best = accuracy
    return [point in kept for point in points]


_BANDS = 5
_WORST = 3


def _band_of(gold: np.ndarray, scale: Scale) -> np.ndarray:
    """A score on a boundary goes up, as 4.0 does in the paper. Rounded, since a product may fall just short."""
    return np.floor(np.round((gold - scale[0]) / (scale[1] - scale[0]) * _BANDS, 6)).clip(0, _BANDS - 1)


def band_errors(gold: Sequence[float], predicted: np.ndarray, scale: Scale) -> list[Band]:
    """`predicted` has a row for each seed."""
    truth = np.asarray(gold)
    errors, bands, edges = (predicted - truth) ** 2, _band_of(truth, scale), np.linspace(*scale, _BANDS + 1)
    return [
        Band(
            low=edges[band],
            high=edges[band + 1],
            count=inside.sum(),
            mse=errors[:, inside].mean() if inside.any() else None,
            sd=errors[:, inside].mean(axis=1).std(ddof=1) if inside.any() and len(errors) > 1 else None,
        )
        for band, inside in enumerate(bands == band for band in range(_BANDS))
    ]


def worst_pairs(test: Pairs, predicted: np.ndarray, scale: Scale, show_text: bool) -> list[Miss]:
    truth = np.asarray(test.scores)
    bands, order = _band_of(truth, scale), np.argsort(-np.abs(predicted - truth), kind="stable")
    ends: dict[Literal["low", "high"], int] = {"low": 0, "high": _BANDS - 1}
    return [
        Miss(
            similarity=end,
            row=row + 1,
            gold=truth[row],
            predicted=float(predicted[row]),
            sentences=test.texts[row] if show_text else None,
        )
        for end, band in ends.items()
        for row in order[bands[order] == band][:_WORST].tolist()
    ]


RESAMPLES_FILE = "resamples.npz"


@dataclass(frozen=True)
class Resamples:
    """Each point's test figure in every bootstrap resample. Two runs' resamples pair up, with no need of the labels."""

    test_set: str  # its fingerprint
    figures: Mapping[str, np.ndarray]  # by point id

    @classmethod
    def of_pairs(cls, test: Pairs, scores: Mapping[str, np.ndarray]) -> "Resamples":
        """`scores` are [seeds, pairs]."""
        figures = {name: resampled_pearson(test.scores or (), own, test.groups) for name, own in scores.items()}
        return cls(_identity([test.texts, test.scores, test.groups]), figures)

    @classmethod
    def of_queries(cls, judged_queries: object, ndcgs: Mapping[str, np.ndarray]) -> "Resamples":
        return cls(_identity(judged_queries), {name: resampled_mean(own) for name, own in ndcgs.items()})

    def save(self, run: Path) -> None:
        figures = np.array(list(self.figures.values()), np.float32)
        np.savez(run / RESAMPLES_FILE, test_set=self.test_set, points=list(self.figures), figures=figures)

    @classmethod
    def read(cls, run: Path) -> "Resamples | None":
        """None for a run folder that has no such file."""
        try:
            with np.load(run / RESAMPLES_FILE) as saved:
                return cls(str(saved["test_set"]), dict(zip(saved["points"].tolist(), saved["figures"], strict=True)))
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile):
            raise ClinsimError(f"{run / RESAMPLES_FILE} is damaged. Copy the whole run folder again.") from None


def _identity(test_set: object) -> str:
    # NumPy may change its stream of draws, and resamples from two streams would not pair up.
    return fingerprint([test_set, np.random.default_rng(0).integers(1000, size=8).tolist()])
