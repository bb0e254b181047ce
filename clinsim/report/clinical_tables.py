"""What the report says of the harder probes, the user's own, and what a conflict head changed."""

from functools import partial

from clinsim.report import formatting as fmt
from clinsim.report.ladders import each_point, find
from clinsim.report.table import PAIRED_VARIANT, Column, Table, tabulate
from clinsim.results import ALL_KINDS, NOTES, PLAIN, Point, ProbeResult, Results

Compared = tuple[Point, Point]  # with a conflict head, and without
ProbeSet = tuple[Point, str]

_MOST_KINDS = 8  # columns; results.json has every kind of a user's set


def set_title(name: str) -> str:
    return {PLAIN: "plain probes", NOTES: "probes worded as notes"}.get(name, fmt.one_line(name))


def conflict_heads(results: Results) -> Table:
    def both(name: str, row: Compared) -> str | None:
        after, before = (_result(point, name, ALL_KINDS, "test") for point in row)
        return f"{fmt.percent(before.right)} → {fmt.percent(after.right)}" if before and after else None

    def dev_change(row: Compared) -> float | None:
        after, before = (getattr(point.dev, results.criterion) for point in row)
        return None if after is None or before is None else after - before

    def change(field: str, row: Compared) -> float | None:
        return getattr(row[0].from_plain, field)

    sources = [
        (point, model, (point, plain))
        for point, model, _ in each_point(results)
        if point.from_plain and (plain := find(results, point.from_plain.against))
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
        "Each student without and with its word lists and conflict head: the share of test probes ranked rightly, "
        "and what that cost. The network is the same, so none of this is owed to distillation."
    )
    return Table("conflict-heads", "What the conflict head changed", caption, *tabulate(columns, sources))


def probe_sets(results: Results) -> Table:
    def share(kind: str, split: str, row: ProbeSet) -> float | None:
        found = _result(*row, kind, split)
        return found.right if found else None

    def count(row: ProbeSet) -> int | None:
        found = _result(*row, ALL_KINDS, "test")
        return found.count if found else None

    sources = [(point, model, (point, name)) for point, model, _ in each_point(results) for name in point.probe_sets]
    kinds = dict.fromkeys(one.kind for point, _, (_, name) in sources for one in point.probe_sets[name])
    columns: list[Column[ProbeSet]] = [
        PAIRED_VARIANT,
        Column("Set", lambda row: set_title(row[1]), kind="word"),
        Column("Probes", count, fmt.count),
        *(
            Column(fmt.one_line(kind).capitalize(), partial(share, kind, "test"), fmt.percent, optional=True)
            for kind in list(kinds)[: 1 + _MOST_KINDS]
        ),
        Column("All,\ndev half", partial(share, ALL_KINDS, "dev"), fmt.percent, optional=True),
    ]
    caption = (
        "The share of test probes ranked rightly by each bundle. Those worded as notes are model-written, with "
        "abbreviations, false alarms for word lists, and changes of context: whose finding it is, when, and how sure. "
        "A set named for a file was given with --probes, and chose nothing."
    )
    return Table("probe-sets", "Harder probes, and your own", caption, *tabulate(columns, sources))


def _header(name: str) -> str:
    return {PLAIN: "Plain\nprobes", NOTES: "Worded\nas notes"}.get(name, fmt.one_line(name))


def _result(point: Point, name: str, kind: str, split: str) -> ProbeResult | None:
    return next((one for one in point.probes_by_set.get(name, ()) if (one.kind, one.split) == (kind, split)), None)
