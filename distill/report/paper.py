"""Tables 2 and 3 and Figure 2 of Chen et al. (2021) for this run, and their published figures beside ours."""

import textwrap
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from distill.points import Point, by_series
from distill.report import formatting as fmt
from distill.report.chart import GRID, INK, MUTED, WARNING, look_of, notice_of
from distill.report.formatting import Wording, counted
from distill.report.table import PAIRED_VARIANT, VARIANT, Column, Table, Value, each_point, full_label, tabulate
from distill.results import Comparison, Results, Standing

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


def rankings(results: Results) -> Iterator[Table]:
    if results.comparisons:
        title = "Models ranked" if results.comparisons[0].variant == "int8" else "Models ranked, before export"
        yield _ranking(results, results.comparisons[0], "ranking", title, "first")
    if len(results.comparisons) > 1:
        title = "Models ranked, after export and int8"
        yield _ranking(results, results.comparisons[-1], "ranking-compressed", title, "last")


def _ranking(results: Results, comparison: Comparison, name: str, title: str, which: str) -> Table:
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
        f"As Table 2 of Chen et al. 2021, with each model at its {which} variant. Pearson is on test, over seeds. "
        f"Seconds are for the {fmt.counted(results.data.rows['test'], 'test pair')} on one core, over {rounds}; a slow "
        "model's are scaled up from a sample. P is from Wilcoxon's two-sided rank-sum test against the best or the "
        'fastest single model. "Too few" means too few seeds or periods for a test; four of each are enough.'
    )
    sources = [(point, full_label(results, point), (point, standing)) for point, standing in ranked]
    seeded = any(len(point.seeds) > 1 for point, _ in ranked)
    return Table(name, title, caption, *tabulate(columns, sources), folded=not seeded or which == "last")


def accuracy(results: Results, words: Wording) -> Table:
    def spread(metric: str, figure: str, point: Point) -> float | None:
        summary = point.over_seeds.get(metric)
        return getattr(summary, figure) if summary and len(summary.values) > 1 else None

    columns: list[Column[Point]] = [VARIANT]
    for metric, title in _METRICS.items():
        columns += [
            Column(title, attrgetter(f"test.{metric}"), fmt.score, optional=metric == "auc"),
            Column(f"{title}\nSD", partial(spread, metric, "sd"), fmt.precise, optional=True),
            Column(f"{title}\nmax", partial(spread, metric, "max"), fmt.score, optional=True),
        ]
    quality = words.quality
    caption = "As Table 3 of Chen et al. 2021: on the whole test split, as means over seeds."
    return Table(quality.lower(), f"{quality} in detail", caption, *tabulate(columns, each_point(results)), folded=True)


def beside_published(results: Results) -> Table:
    def theirs(metric: str, point: Point) -> float | None:
        return getattr(_CHEN[point.model], metric)

    def their_pairs(point: Point) -> float | None:
        seconds = _CHEN[point.model].seconds
        return seconds and results.budget_ms / 1000 * _CHEN_TEST_PAIRS / seconds

    columns: list[Column[Point]] = [VARIANT]
    for metric in ("pearson", "spearman", "r2", "mse"):
        columns += [
            Column(f"{_METRICS[metric]}\nhere", attrgetter(f"test.{metric}"), fmt.score),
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
    firsts = [own[0] for own in by_series(results.points).values() if own[0].model in _CHEN]
    sources = [(point, full_label(results, point), point) for point in firsts]
    return Table("published", "Beside the published figures", caption, *tabulate(columns, sources), folded=True)


_LABEL_WIDTH = 48  # characters
_INCHES_WIDE, _INCHES_A_LINE, _INCHES_ROUND = 10, 0.16, 1.7


def draw_bands(results: Results, words: Wording, only: Collection[str]) -> Figure | None:
    """Squared error in each fifth of the gold scale. Call it, and save the figure, inside `figure_style`."""
    kept = ([one for one in points if one.bands and one.id in only] for points in by_series(results.points).values())
    shown = [points for points in kept if points]
    if not shown:
        return None
    labels = [textwrap.wrap(full_label(results, points[0]), _LABEL_WIDTH, break_on_hyphens=False) for points in shown]
    row_height = _INCHES_A_LINE * (max(map(len, labels)) + 0.8)
    figure = Figure((_INCHES_WIDE, _INCHES_ROUND + row_height * len(shown)), layout="constrained")
    FigureCanvasAgg(figure)
    # Labels of yes or no fill only the outer two.
    bands = {place: band for place, band in enumerate(shown[0][0].bands) if band.count}
    [panels] = figure.subplots(1, len(bands), sharex=True, sharey=True, squeeze=False)
    for panel, (place, band) in zip(panels, bands.items(), strict=True):
        span = f"{words.reference.capitalize()} {band.low:g} to {band.high:g}"
        panel.set_title(f"{span}\n{counted(band.count, 'pair')}", size=9.5, color=INK)
        _draw_panel(panel, shown, place)
    panels[0].set_yticks(range(len(shown)), ["\n".join(lines) for lines in labels], size=8.5, color=INK)
    panels[0].set(ylim=(len(shown) - 0.5, -0.5), xlim=(0, None))
    panels[len(bands) // 2].set_xlabel("Mean squared error on test (lower is better)", color=INK)
    figure.suptitle("Error by similarity band", size=14, weight="bold", color=INK)
    keys = [
        Patch(color=MUTED, alpha=0.6, label="first variant (before export)"),
        Line2D([], [], label="last variant (int8 where there is one)", marker="o", ms=4.5, color=INK, ls=""),
    ]
    if any(band.sd is not None for points in shown for band in points[0].bands):
        keys.append(Line2D([], [], label="SD over seeds", color=MUTED))
    notice = notice_of(results)
    legend = figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False, title=notice)
    legend.get_title().set_color(WARNING)
    return figure


def _draw_panel(panel: Axes, shown: list[list[Point]], place: int) -> None:
    for row, points in enumerate(shown):
        first, last = (points[end].bands[place] for end in (0, -1))
        if first.mse is None or last.mse is None:
            continue
        panel.barh(row, first.mse, 0.55, xerr=first.sd, color=look_of(points[0]).colour, ecolor=MUTED, alpha=0.8)
        panel.plot(last.mse, row, marker="o", ms=4.5, color=INK, zorder=3)
    panel.xaxis.set_major_locator(MaxNLocator(3))
    panel.grid(axis="x", color=GRID)
    panel.set_axisbelow(True)
    panel.tick_params(colors=MUTED, length=0)
    for side, spine in panel.spines.items():
        spine.set(visible=side == "left", color=MUTED, linewidth=0.6)
