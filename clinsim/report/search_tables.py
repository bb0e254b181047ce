"""The tables of a search study."""

from clinsim.report import formatting as fmt
from clinsim.report.ladders import each_point
from clinsim.report.search_advice import figure_name, reach
from clinsim.report.table import PAIRED_VARIANT, VARIANT, Column, Table, tabulate
from clinsim.results import AtDepth, FirstStageResult, Gain, Point, Results


def search_tables(results: Results, first_stage: FirstStageResult) -> list[Table]:
    return [
        _rankings(results, first_stage, "test"),
        _rankings(results, first_stage, "dev"),
        _depths(results, first_stage),
        _costs(results),
    ]


def _header(first_stage: FirstStageResult, split: str) -> str:
    return figure_name(first_stage, split).replace(split, split.title(), 1).replace(" against", "\nagainst")


def _rankings(results: Results, first_stage: FirstStageResult, split: str) -> Table:
    def gain(point: Point) -> Gain:
        assert point.from_first_stage is not None
        return point.from_first_stage[split]

    columns: list[Column[Point]] = [
        VARIANT,
        Column("Candidates", reach, kind="word"),
        Column("p95, ms", lambda point: point.p95_ms, fmt.amount),
        Column(_header(first_stage, split), lambda point: getattr(point, split).ndcg10, fmt.score),
        Column(f"Change from\n{first_stage.name}", lambda point: gain(point).ndcg10, fmt.difference),
        Column("95% interval", lambda point: gain(point).interval, fmt.difference_range, "range"),
        Column("MRR", lambda point: getattr(point, split).mrr, fmt.score),
        Column("Recall@10", lambda point: getattr(point, split).recall10, fmt.score),
    ]
    own = getattr(first_stage, split)
    caption = (
        f"On {own.queries:,} {split} queries, within {fmt.milliseconds(results.budget_ms)}. With {first_stage.name} "
        f"alone, nDCG@10 is {fmt.score(own.ndcg10)}, MRR {fmt.score(own.mrr)} and recall@10 {fmt.score(own.recall10)}."
    )
    title = "Rankings on test" if split == "test" else "Rankings on dev, which choose"
    return Table(f"search-{split}", title, caption, *tabulate(columns, each_point(results)))


def _depths(results: Results, first_stage: FirstStageResult) -> Table:
    columns: list[Column[tuple[Point, AtDepth]]] = [
        PAIRED_VARIANT,
        Column("Depth", lambda row: row[1].depth, fmt.count),
        Column(_header(first_stage, "dev"), lambda row: row[1].dev, fmt.score),
        Column(_header(first_stage, "test"), lambda row: row[1].test, fmt.score),
    ]
    rows = ((point, model, (point, at)) for point, model, _ in each_point(results) for at in point.by_depth or ())
    caption = "The depth is the number of candidates that the last model reranks, up to what it can afford."
    return Table("search-depths", "Quality at each depth", caption, *tabulate(columns, rows), folded=True)


def _costs(results: Results) -> Table:
    columns: list[Column[Point]] = [
        VARIANT,
        Column(f"Reranks in\n{fmt.milliseconds(results.budget_ms)}", lambda point: point.rerank_in_budget, fmt.count),
        Column("Spearman with the\nteacher in a query", lambda point: point.test.query_spearman, fmt.score),
        Column("MB", lambda point: point.size_mb, fmt.amount),
    ]
    rows = (row for row in each_point(results) if row[0].role != "cascade")
    caption = "Each model alone, with no limit on the candidates offered. Spearman is on a sample of the test hits."
    return Table("search-models", "The models", caption, *tabulate(columns, rows))
