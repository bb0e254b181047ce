"""Tables 2 and 3 of Chen et al. (2021) for this run, and their published figures beside ours."""

from dataclasses import dataclass
from functools import partial

from clinsim.report import formatting as fmt
from clinsim.report.ladders import each_point, full_label, ladders
from clinsim.report.table import PAIRED_VARIANT, VARIANT, Column, Table, Value, tabulate
from clinsim.report.wording import wording
from clinsim.results import Comparison, Point, Results, Standing

Ranked = tuple[Point, Standing]

_METRICS = {"pearson": "Pearson", "spearman": "Spearman", "r2": "R²", "mse": "MSE", "auc": "AUC"}


@dataclass(frozen=True)
class _Published:
    pearson: float
    spearman: float | None = None
    r2: float | None = None
    mse: float | None = None
    seconds: float | None = None


# Means over ten runs, from Tables 2 and 3 of the paper.
_CHEN = {
    "biosentvec": _Published(0.8497, 0.7708, 0.6705, 0.8709, 1.48),
    "biobert": _Published(0.8481, 0.7951, 0.6636, 0.8803, 85.05),
    "clinicalbert": _Published(0.8442, 0.8066, 0.6357, 0.9155, 85.20),
    "bluebert": _Published(0.8320, 0.7701, 0.6520, 0.8935, 84.81),
    "cnn": _Published(0.8224, 0.7674, 0.6136, 0.9428, 4.35),
    "forest": _Published(0.6848, 0.6572, 0.4154, 1.1614, 0.03),
    "ensemble": _Published(0.8782),
}
_CHEN_TEST_PAIRS = 429


def ranking_before(results: Results) -> Table:
    comparison = results.comparisons[0] if results.comparisons else None
    return _ranking(results, comparison, "ranking", "Models ranked, before export", "first")


def ranking_after(results: Results) -> Table:
    comparison = results.comparisons[-1] if len(results.comparisons) > 1 else None
    return _ranking(results, comparison, "ranking-compressed", "Models ranked, after export and int8", "last")


def _ranking(results: Results, comparison: Comparison | None, name: str, title: str, rung: str) -> Table:
    if comparison is None:
        return Table(name, title, "", [], [])

    def p(value: float | None, is_reference: bool, word: str) -> Value:
        return word if is_reference else "too few" if value is None else value

    columns: list[Column[Ranked]] = [
        PAIRED_VARIANT,
        Column("Seeds", lambda row: len(row[0].seeds), fmt.count),
        Column("Mean\nPearson", lambda row: row[0].over_seeds["pearson"].mean, fmt.precise),
        Column("Pearson\nSD", lambda row: row[0].over_seeds["pearson"].sd, fmt.precise),
        Column("Highest\nPearson", lambda row: row[0].over_seeds["pearson"].max, fmt.precise),
        Column("Pearson\nP", lambda row: p(row[1].pearson_p, row[0].id == comparison.best, "best"), fmt.p_value),
        Column("Mean\nseconds", lambda row: row[0].test_seconds.mean, fmt.seconds),
        Column("Seconds\nSD", lambda row: row[0].test_seconds.sd, fmt.seconds),
        Column("Most\nseconds", lambda row: row[0].test_seconds.max, fmt.seconds),
        Column("Seconds\nP", lambda row: p(row[1].seconds_p, row[0].id == comparison.fastest, "fastest"), fmt.p_value),
    ]
    ranked = [(results.point(standing.point), standing) for standing in comparison.standings]
    rounds = fmt.counted(len(ranked[0][0].test_seconds.values), "timing period")
    caption = (
        f"As Table 2 of Chen et al. 2021, with each model at its {rung} rung. Pearson is on test, over seeds. Seconds "
        f"are for the {fmt.counted(results.data.rows['test'], 'test pair')} on one core, over {rounds}; a slow model's "
        "are scaled up from a sample. P is from Wilcoxon's two-sided rank-sum test against the best or the fastest "
        'single model. "Too few" means too few seeds or periods for a test; four of each are enough.'
    )
    sources = [(point, full_label(results, point), (point, standing)) for point, standing in ranked]
    seeded = any(len(point.seeds) > 1 for point, _ in ranked)
    return Table(name, title, caption, *tabulate(columns, sources), folded=not seeded or rung == "last")


def accuracy(results: Results) -> Table:
    def mean(metric: str, point: Point) -> float | None:
        return getattr(point.test, metric)

    def spread(metric: str, figure: str, point: Point) -> float | None:
        summary = point.over_seeds.get(metric)
        return getattr(summary, figure) if summary and len(summary.values) > 1 else None

    columns: list[Column[Point]] = [VARIANT]
    for metric, title in _METRICS.items():
        columns += [
            Column(title, partial(mean, metric), fmt.score, optional=metric == "auc"),
            Column(f"{title}\nSD", partial(spread, metric, "sd"), fmt.precise, optional=True),
            Column(f"{title}\nmax", partial(spread, metric, "max"), fmt.score, optional=True),
        ]
    quality = wording(results).quality
    caption = "As Table 3 of Chen et al. 2021: on the whole test split, as means over seeds."
    return Table(quality.lower(), f"{quality} in detail", caption, *tabulate(columns, each_point(results)), folded=True)


def beside_published(results: Results) -> Table:
    def theirs(metric: str, point: Point) -> float | None:
        return getattr(_CHEN[point.model], metric)

    def their_pairs(point: Point) -> float | None:
        seconds = _CHEN[point.model].seconds
        return seconds and results.budget_ms / 1000 * _CHEN_TEST_PAIRS / seconds

    def ours(metric: str, point: Point) -> float | None:
        return getattr(point.test, metric)

    columns: list[Column[Point]] = [VARIANT]
    for metric in ("pearson", "spearman", "r2", "mse"):
        columns += [
            Column(f"{_METRICS[metric]}\nhere", partial(ours, metric), fmt.score),
            Column(f"{_METRICS[metric]}\nChen", partial(theirs, metric), fmt.score),
        ]
    columns += [
        Column("Pairs\nhere", lambda point: point.pairs_in_budget, fmt.amount),
        Column("Pairs\nChen", their_pairs, fmt.amount),
    ]
    where = (
        "They were measured on ClinicalSTS, as this run's were, but on other hardware."
        if results.data.clinical_sts
        else "They were measured on other data (ClinicalSTS) and other hardware, so they cannot be compared with ours."
    )
    caption = (
        f"The columns marked Chen are the means of Tables 2 and 3 in Chen et al. 2021, for the real checkpoints and "
        f"vectors. {where} Pairs are those scored in {fmt.milliseconds(results.budget_ms)}."
    )
    firsts = [ladder[0] for ladder in ladders(results) if ladder[0].model in _CHEN]
    sources = [(point, full_label(results, point), point) for point in firsts]
    return Table("published", "Beside the published figures", caption, *tabulate(columns, sources), folded=True)
