"""The report's tables, each defined once for every format. Those about compression are built here."""

from functools import partial

from distill.points import Band, Change, CombinedPoint, Miss, Point, PrunedPoint
from distill.report import formatting as fmt
from distill.report import paper, probe_tables
from distill.report.formatting import Wording
from distill.report.table import PAIRED_VARIANT, VARIANT, Column, Table, each_point, tabulate
from distill.results import Results

Step = tuple[Point, Change]
WorstPair = tuple[Point, Miss]

PEARSON_CHANGE = [
    Column[Step]("Change in\nPearson", lambda step: step[1].pearson, fmt.difference),
    Column[Step]("95% interval", lambda step: step[1].interval, fmt.difference_range, "range"),
    Column[Step]("Verdict", lambda step: _verdict(step[1]), kind="word"),
]
COST_CHANGE = [
    Column[Step]("Speed", lambda step: step[1].speed, fmt.ratio),
    Column[Step]("Speed's\n95% interval", lambda step: step[1].speed_interval, fmt.ratio_range, "range", optional=True),
    Column[Step]("Size", lambda step: step[1].size, fmt.ratio),
]


def tables(results: Results, words: Wording) -> list[Table]:
    """All of them, in reading order. Those that do not apply have no rows."""
    return [
        _overview(results, words),
        _steps(results),
        _against_unpruned(results),
        pruned_shapes(results),
        _against_members(results),
        _against_teacher(results),
        _against_control(results),
        _against_assistant_control(results),
        probe_tables.conflict_heads(results),
        probe_tables.other_tests(results),
        probe_tables.probe_sets(results),
        probe_tables.probes(results),
        probe_tables.probe_drops(results),
        _bands(results, words),
        *paper.rankings(results),
        paper.accuracy(results, words),
        paper.beside_published(results),
        _timing(results),
        _worst_pairs(results, words),
    ]


def _overview(results: Results, words: Wording) -> Table:
    budget = fmt.milliseconds(results.budget_ms)
    seeded = any(len(point.seeds) > 1 for point in results.points)
    columns: list[Column[Point]] = [
        VARIANT,
        Column("Seeds", lambda point: len(point.seeds) if seeded else None, fmt.count, optional=True),
        Column("Dev\nPearson", lambda point: point.dev.pearson, fmt.score),
        Column("Test\nPearson", lambda point: point.test.pearson, fmt.score),
        Column("Bundle's\nown", lambda point: point.bundle_test.pearson if seeded else None, fmt.score, optional=True),
        Column("95% interval", _test_interval, fmt.score_range, "range"),
        Column("Dev Spearman\nin a query", lambda point: point.dev.query_spearman, fmt.score, optional=True),
        Column("Test Spearman\nin a query", lambda point: point.test.query_spearman, fmt.score, optional=True),
        Column("Same\ntop hit", lambda point: point.test.top_hit, fmt.percent, optional=True),
        Column(f"Pairs in\n{budget}", lambda point: point.pairs_in_budget, fmt.amount),
        Column("Candidates\nreranked", lambda point: point.rerank_in_budget, fmt.count),
        Column("Size\n(MB)", lambda point: point.size_mb, fmt.amount),
        Column("Status", partial(_status, results), kind="word"),
    ]
    spare = results.method.spare and f",{results.method.spare}"
    caption = (
        f"A bundle fits when it reranks {fmt.counted(results.candidates, 'candidate')} in {budget}{spare}. "
        "The frontier holds the points that no other beats on both dev and speed. A dash marks what was "
        "not measured, or the correlation of constant scores."
    )
    if words.reference != "gold":
        caption += " Every correlation is with the teacher's scores."
    if seeded:
        caption += (
            " Dev and test Pearson and the interval are for the mean over seeds; the bundle's own is the test Pearson "
            "of the seed that was kept."
        )
    return Table("points", "Every model", caption, *tabulate(columns, each_point(results)))


def _steps(results: Results) -> Table:
    def name(step: Step) -> str:
        below = results.find(step[1].against)
        return f"{below.variant if below else step[1].against} → {step[0].variant}"

    columns = [Column("Step", name, kind="word"), *PEARSON_CHANGE, *COST_CHANGE]
    caption = (
        "Each variant against the one before it, on test. Speed and size are ratios, new over old. A change is clear "
        "when its interval leaves out zero."
    )
    sources = _changes(results, "from_parent")
    return Table("steps", "What each step changed", caption, *tabulate(columns, sources))


def _against_unpruned(results: Results) -> Table:
    caption = "Each pruned size against the int8 bundle of the whole model, on test. Ratios are pruned over whole."
    sources = (row for row in _changes(results, "from_plain") if row[0].role == "pruned")
    return Table("pruning", "What pruning changed", caption, *tabulate([*PEARSON_CHANGE, *COST_CHANGE], sources))


def pruned_shapes(results: Results) -> Table:
    columns: list[Column[PrunedPoint]] = [
        Column("Multiply-adds\nkept", lambda point: point.shape.share, fmt.percent),
        Column("Heads", lambda point: " ".join(map(str, point.shape.heads)), kind="word"),
        Column("Feed-forward units", lambda point: " ".join(map(str, point.shape.units)), kind="word"),
    ]
    rows = ((point, model, point) for point, model, _ in each_point(results) if isinstance(point, PrunedPoint))
    caption = "What is left in each layer, from the first to the last."
    return Table("pruned-shapes", "The pruned sizes", caption, *tabulate(columns, rows), folded=True)


def _against_members(results: Results) -> Table:
    def weight(step: Step) -> float | None:
        point, change = step
        assert isinstance(point, CombinedPoint) and point.weight
        return point.weight if change.against == point.members[1] else 1 - point.weight

    columns = [
        Column[Step]("Against", lambda step: step[1].against, kind="word"),
        Column[Step]("Its weight", weight, "{:.2f}".format),
        *PEARSON_CHANGE,
        *COST_CHANGE,
    ]
    caption = "Each ensemble bundle against the two bundles in it, on test. Ratios are ensemble over member."
    sources = (
        (point, model, (point, change))
        for point, model, _ in each_point(results)
        for change in getattr(point, "from_members", None) or ()
    )
    return Table("ensembles", "What an ensemble added", caption, *tabulate(columns, sources))


def _against_teacher(results: Results) -> Table:
    columns: list[Column[Step]] = [PAIRED_VARIANT, *PEARSON_CHANGE, *COST_CHANGE]
    caption = "Each student against the same variant of its teacher, on test. Ratios are student over teacher."
    sources = _changes(results, "from_teacher")
    return Table("against-teacher", "Students against their teachers", caption, *tabulate(columns, sources))


def _against_control(results: Results) -> Table:
    caption = (
        "Each student against its control, on test. A control is the same network with the same starting weights, "
        "trained with no teacher until dev stops improving."
    )
    sources = _changes(results, "from_control")
    return Table("against-control", "What distillation bought", caption, *tabulate(_controlled(results), sources))


def _against_assistant_control(results: Results) -> Table:
    caption = (
        "A small student learns a cross-encoder through a two-tower assistant, which brings knowledge of its own. "
        "This control is the same student, taught by an assistant that saw the gold labels and never the cross-encoder."
    )
    rows = tabulate(_controlled(results), _changes(results, "from_assistant_control"))
    return Table("against-assistant", "What the cross-encoder added", caption, *rows)


def _controlled(results: Results) -> list[Column[Step]]:
    def control_pearson(step: Step) -> float | None:
        control = results.find(step[1].against)
        return control.test.pearson if control else None

    return [
        PAIRED_VARIANT,
        Column("Control's\nPearson", control_pearson, fmt.score),
        Column("Student's\nPearson", lambda step: step[0].test.pearson, fmt.score),
        *PEARSON_CHANGE,
    ]


def _bands(results: Results, words: Wording) -> Table:
    def column(index: int, band: Band) -> Column[Point]:
        header = f"{band.low:g} to {band.high:g}\n({fmt.counted(band.count, 'pair')})"
        return Column(header, lambda point: point.bands[index].mse, fmt.score)

    sources = [source for source in each_point(results) if source[0].bands]
    # The gold scores decide the bands and their counts, so every point has the same ones.
    bands = sources[0][0].bands if sources else []
    columns = [
        VARIANT,
        *(column(index, band) for index, band in enumerate(bands)),
        Column[Point]("All pairs", lambda point: point.test.mse, fmt.score),
    ]
    scale = words.reference
    caption = f"Mean squared error on the test pairs in each fifth of the {scale} scale. Lower is better."
    return Table("bands", "Error by similarity band", caption, *tabulate(columns, sources))


def _timing(results: Results) -> Table:
    budget = fmt.milliseconds(results.budget_ms)
    columns: list[Column[Point]] = [
        VARIANT,
        Column(f"Pairs in\n{budget}", lambda point: point.pairs_in_budget, fmt.amount),
        Column("95% interval", lambda point: point.pairs_interval, fmt.amount_range, "range", optional=True),
        Column("Range over\nperiods", lambda point: point.pairs_spread, fmt.amount_range, "range"),
        Column("Candidates\nreranked", lambda point: point.rerank_in_budget, fmt.count),
        Column("Their\ninterval", lambda point: point.rerank_interval, fmt.amount_range, "range", optional=True),
        Column(
            "Candidates\nencoded beforehand", lambda point: point.indexed_in_budget, fmt.indexed_count, optional=True
        ),
        Column("CPU share", lambda point: point.cpu_share, "{:.2f}".format),
    ]
    caption = f"What one core does in {budget}. CPU share is CPU over wall time: well under 1, the core was shared."
    if any(point.indexed_in_budget is not None for point in results.points):
        caption += " With candidates encoded beforehand, only the query is encoded within the budget."
    return Table("timing", "Timing in detail", caption, *tabulate(columns, each_point(results)), folded=True)


def _worst_pairs(results: Results, words: Wording) -> Table:
    def sentence(index: int, worst: WorstPair) -> str | None:
        return worst[1].sentences[index] if worst[1].sentences else None

    columns: list[Column[WorstPair]] = [
        PAIRED_VARIANT,
        Column("Similarity", lambda worst: worst[1].similarity, kind="word"),
        Column("Test row", lambda worst: worst[1].row, str),
        Column(words.reference.capitalize(), lambda worst: worst[1].gold, "{:.2f}".format),
        Column("Predicted", lambda worst: worst[1].predicted, "{:.2f}".format),
        Column("Sentence 1", partial(sentence, 0), kind="prose", optional=True),
        Column("Sentence 2", partial(sentence, 1), kind="prose", optional=True),
    ]
    sources = [(point, model, (point, miss)) for point, model, _ in each_point(results) for miss in point.misses]
    caption = "The largest errors among pairs of low and of high similarity. Rows count from 1, as in predictions.csv."
    if not any(miss.sentences for point in results.points for miss in point.misses):
        caption += " Sentences appear only for a run with --show-text."
    return Table("worst-pairs", "Worst pairs", caption, *tabulate(columns, sources), folded=True)


def _changes(results: Results, field: str) -> list[tuple[Point, str, Step]]:
    return [
        (point, model, (point, change))
        for point, model, _ in each_point(results)
        if (change := getattr(point, field, None))
    ]


def _test_interval(point: Point) -> tuple[float, float] | None:
    return None if point.test.pearson is None else point.test_interval


def _status(results: Results, point: Point) -> str:
    words = []
    if point.id == results.recommended:
        words.append("recommended")
    elif point.fits:
        words.append("fits")
    if point.on_frontier:
        words.append("frontier")
    return ", ".join(words)


def _verdict(change: Change) -> str:
    # Judged on the digits shown, or an exact export would be "worse" by a rounding error.
    low, high = (round(end, fmt.DIFFERENCE_DIGITS) for end in change.interval)
    return "better" if low > 0 else "worse" if high < 0 else "no clear change"
