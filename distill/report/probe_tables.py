"""What the report says of the probes, of what a conflict head changed, and of other test sets."""

from functools import partial

from clinsim.display import one_line
from clinsim.evaluation.probes import ALL_KINDS, NOTES, PLAIN, ProbeResult
from clinsim.records import Interval
from distill.points import ClinicalPoint, OtherTest, Point, ProbeDrop
from distill.report import formatting as fmt
from distill.report.table import PAIRED_VARIANT, VARIANT, Column, Table, each_point, tabulate
from distill.results import Results

Compared = tuple[ClinicalPoint, Point]  # with a conflict head, and without
ProbeSet = tuple[Point, str]
_MOST_KINDS = 8  # columns; results.json has every kind of a user's set
_KINDS = {"order": "word order", "side": "side of the body"}


def probe_summary(point: Point) -> str | None:
    """The failures of the bundle that the report recommends."""
    missed = {
        name: f"{one.bundle_wrong:,} of {one.count:,}" for name in point.probe_sets if (one := point.probed(name))
    }
    outside = [f"{count} probes in {set_title(name)}" for name, count in missed.items() if name != NOTES]
    sentences = [
        f"It misses {', and '.join(outside)}." if outside else None,
        _plain_summary(point),
        f"It misses {missed[NOTES]} {set_title(NOTES)}." if NOTES in missed else None,
    ]
    return " ".join(filter(None, sentences)) or None


def _plain_summary(point: Point) -> str | None:
    tested = {probed.kind: probed for probed in point.probes if probed.split == "test"}
    overall = tested.pop(ALL_KINDS, None)
    if overall is None:
        return None
    if not overall.bundle_wrong:
        return f"It ranks all {overall.count} model-written clinical probes rightly."
    failed = [one for one in tested.values() if one.bundle_wrong]
    kinds = ", ".join(f"{_named(one.kind)} {one.bundle_wrong} of {one.count}" for one in failed)
    return f"It ranks {overall.bundle_wrong} of {overall.count} model-written clinical probes wrongly: {kinds}."


def probe_warning(point: Point) -> str | None:
    """The same, with the worst of them."""
    worst = next((probed.worst for probed in point.probes if probed.worst), None)
    if worst is None:
        return probe_summary(point)
    sentence, same, changed = worst.sentences
    return (
        f'{probe_summary(point)} Against "{sentence}" it gives {worst.changed:.2f} to "{changed}" '
        f'and {worst.same:.2f} to "{same}"'
    )


def probe_figures(point: Point) -> dict[str, str]:
    """For its card."""
    figures = {}
    for name, own in point.probes_by_set.items():
        for one in (one for one in own if one.split == "test" and (name == PLAIN or one.kind == ALL_KINDS)):
            title = f"Model-written probes ranked wrongly: {one.kind}"
            figures[title if name == PLAIN else f"Ranked wrongly: {set_title(name)}"] = (
                f"{one.bundle_wrong} of {one.count}"
            )
    return figures


def probes(results: Results) -> Table:
    def figure(kind: str, split: str, name: str, point: Point) -> float | None:
        return getattr(found, name) if (found := point.probed(PLAIN, kind, split)) else None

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
        point, source = row[0], results.find(row[1].against)
        within = source and source.series == point.series
        return f"{source.variant} → {point.variant}" if source and within else f"{row[1].against} → {point.id}"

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


def set_title(name: str) -> str:
    return {PLAIN: "plain probes", NOTES: "probes worded as notes"}.get(name, one_line(name))


def conflict_heads(results: Results) -> Table:
    def both(name: str, row: Compared) -> str | None:
        after, before = (point.probed(name) for point in row)
        return f"{fmt.percent(before.right)} → {fmt.percent(after.right)}" if before and after else None

    def dev_change(row: Compared) -> float | None:
        after, before = (getattr(point.dev, results.criterion) for point in row)
        return None if after is None or before is None else after - before

    def change(field: str, row: Compared) -> float | None:
        return getattr(row[0].from_plain, field)

    sources = [
        (point, model, (point, plain))
        for point, model, _ in each_point(results)
        if isinstance(point, ClinicalPoint) and point.from_plain and (plain := results.find(point.from_plain.against))
    ]
    names = dict.fromkeys(name for point, *_ in sources for name in point.probes_by_set)
    columns: list[Column[Compared]] = [
        PAIRED_VARIANT,
        Column("Strictness", lambda row: row[0].strictness, "{:g}".format),
        *(Column(_header(name), partial(both, name), kind="word") for name in names),
        Column("Change\non dev", dev_change, fmt.difference),
        Column("Change in\ntest Pearson", partial(change, "pearson"), fmt.difference),
        Column("95% interval", partial(change, "interval"), fmt.difference_range, "range"),
        Column("Speed", partial(change, "speed"), fmt.ratio),
    ]
    caption = (
        "Each model without and with its conflict head or its verifier: the share of test probes ranked rightly, "
        "and what that cost. The network is the same, so none of this is owed to distillation."
    )
    return Table("conflict-heads", "What the rules and the verifier changed", caption, *tabulate(columns, sources))


def probe_sets(results: Results) -> Table:
    def share(kind: str, split: str, row: ProbeSet) -> float | None:
        found = row[0].probed(row[1], kind, split)
        return found.right if found else None

    def count(row: ProbeSet) -> int | None:
        found = row[0].probed(row[1])
        return found.count if found else None

    sources = [
        (point, model, (point, name))
        for point, model, _ in each_point(results)
        for name in point.probes_by_set
        if name != PLAIN
    ]
    kinds = dict.fromkeys(one.kind for point, _, (_, name) in sources for one in point.probe_sets[name])
    columns: list[Column[ProbeSet]] = [
        PAIRED_VARIANT,
        Column("Set", lambda row: set_title(row[1]), kind="word"),
        Column("Probes", count, fmt.count),
        *(
            Column(one_line(kind).capitalize(), partial(share, kind, "test"), fmt.percent, optional=True)
            for kind in list(kinds)[: 1 + _MOST_KINDS]
        ),
        Column("All,\ndev half", partial(share, ALL_KINDS, "dev"), fmt.percent, optional=True),
    ]
    caption = (
        "The share of test probes ranked rightly by each bundle. A set named for a file was given with --probes, and "
        "chose nothing. Those worded as notes are model-written, with abbreviations, false alarms for word lists, and "
        "changes of context: whose finding it is, when, and how sure."
    )
    return Table("probe-sets", "Your probes, and our harder ones", caption, *tabulate(columns, sources))


def _header(name: str) -> str:
    return {PLAIN: "Plain\nprobes", NOTES: "Worded\nas notes"}.get(name, one_line(name))
