"""What the report says of the clinical probes and of other test sets."""

from functools import partial

from clinsim.report import formatting as fmt
from clinsim.report.clinical_tables import set_title
from clinsim.report.ladders import each_point, find
from clinsim.report.table import PAIRED_VARIANT, VARIANT, Column, Table, tabulate
from clinsim.results import ALL_KINDS, NOTES, Interval, OtherTest, Point, ProbeDrop, ProbeResult, Results

_KINDS = {"order": "word order", "side": "side of the body"}


def probe_summary(point: Point | None) -> str | None:
    """The failures of the bundle that the report recommends."""
    others = [
        f"{one.bundle_wrong} of {one.count} {'' if name == NOTES else 'in '}{set_title(name)}"
        for name, found in (point.probe_sets.items() if point else ())
        for one in found
        if (one.kind, one.split) == (ALL_KINDS, "test")
    ]
    sentences = [_plain_summary(point), f"It misses {', and '.join(others)}." if others else None]
    return " ".join(filter(None, sentences)) or None


def _plain_summary(point: Point | None) -> str | None:
    tested = {probed.kind: probed for probed in point.probes if probed.split == "test"} if point else {}
    overall = tested.pop(ALL_KINDS, None)
    if overall is None:
        return None
    if not overall.bundle_wrong:
        return f"It ranks all {overall.count} model-written clinical probes rightly."
    failed = [one for one in tested.values() if one.bundle_wrong]
    kinds = ", ".join(f"{_named(one.kind)} {one.bundle_wrong} of {one.count}" for one in failed)
    return f"It ranks {overall.bundle_wrong} of {overall.count} model-written clinical probes wrongly: {kinds}."


def probe_warning(point: Point | None) -> str | None:
    """The same, with the worst of them."""
    worst = next((probed.worst for probed in point.probes if probed.worst), None) if point else None
    if worst is None:
        return probe_summary(point)
    sentence, same, changed = worst.sentences
    return (
        f'{probe_summary(point)} Against "{sentence}" it gives {worst.changed:.2f} to "{changed}" '
        f'and {worst.same:.2f} to "{same}"'
    )


def probes(results: Results) -> Table:
    def figure(kind: str, split: str, name: str, point: Point) -> float | None:
        return next((getattr(one, name) for one in point.probes if (one.kind, one.split) == (kind, split)), None)

    sources = [source for source in each_point(results) if source[0].probes]
    tested: list[ProbeResult] = [one for one in sources[0][0].probes if one.split == "test"] if sources else []
    columns: list[Column[Point]] = [VARIANT]
    for one in tested:
        header = f"{one.kind.capitalize()}\n({one.count})"
        columns.append(Column(header, partial(figure, one.kind, "test", "right"), fmt.percent))
    columns += [
        Column("All,\ndev half", partial(figure, ALL_KINDS, "dev", "right"), fmt.percent),
        Column("Same meaning,\nbelow the top", partial(figure, ALL_KINDS, "test", "same_gap"), "{:.2f}".format),
        Column("Moved by\nswapping", partial(figure, ALL_KINDS, "test", "swap_shift"), "{:.2f}".format),
    ]
    caption = (
        "A probe is a model-written sentence with one version that keeps its meaning and one that changes it. The "
        "shares are of the test probes where the first scores higher; guessing gets 50%, and going by shared words "
        "gets less. The last two columns are in points of the scale: how far below its top the same meaning is "
        "scored, and how far that score moves when the two sentences swap places."
    )
    return Table("probes", "Clinical probes", caption, *tabulate(columns, sources))


def probe_drops(results: Results) -> Table:
    def step(row: tuple[Point, ProbeDrop]) -> str:
        source = find(results, row[1].against)
        before = source.variant if source and source.series == row[0].series else row[1].against
        return f"{before} → {row[0].variant if before != row[1].against else row[0].id}"

    columns: list[Column[tuple[Point, ProbeDrop]]] = [
        Column("Step", step, kind="word"),
        Column("Kind", lambda row: _named(row[1].kind), kind="word"),
        Column("Before", lambda row: row[1].before, fmt.percent),
        Column("After", lambda row: row[1].after, fmt.percent),
        Column("P", lambda row: row[1].p, fmt.p_value),
    ]
    sources = [(point, model, (point, drop)) for point, model, _ in each_point(results) for drop in point.probe_drops]
    caption = "After these steps, a kind of test probe is ranked rightly less often, by a one-sided sign test."
    return Table("probe-drops", "Steps that made a kind of probe clearly worse", caption, *tabulate(columns, sources))


def other_tests(results: Results) -> Table:
    def interval(row: tuple[Point, OtherTest]) -> Interval | None:
        return None if row[1].pearson is None else row[1].interval

    columns: list[Column[tuple[Point, OtherTest]]] = [
        PAIRED_VARIANT,
        Column("Test set", lambda row: row[1].name, kind="word"),
        Column("Pairs", lambda row: row[1].pairs, fmt.count),
        Column("Pearson", lambda row: row[1].pearson, fmt.score),
        Column("95% interval", interval, fmt.score_range, "range"),
        Column("Spearman", lambda row: row[1].spearman, fmt.score),
        Column("AUC", lambda row: row[1].auc, fmt.score, optional=True),
    ]
    sources = [(point, model, (point, other)) for point, model, _ in each_point(results) for other in point.other_tests]
    caption = "Sets that no model was trained or chosen on, as means over seeds."
    return Table("other-tests", "Other test sets", caption, *tabulate(columns, sources))


def _named(kind: str) -> str:
    return _KINDS.get(kind, kind)
