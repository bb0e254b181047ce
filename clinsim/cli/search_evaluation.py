"""What `distill evaluate --search` measures: a bundle's rankings, each against the first stage's."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from clinsim.data import fingerprint
from clinsim.errors import ClinsimError
from clinsim.evaluation.metrics import mean_interval
from clinsim.evaluation.ranking import METRICS, query_metrics, reranked
from clinsim.progress import notice, track
from clinsim.records import Interval, Record
from clinsim.runtime import Ranking, Scorer
from clinsim.runtime.cascade import Cascade
from clinsim.search.collection import Collection, FirstStage, Grades
from clinsim.search.trec import check_writable, write_run

_DEPTHS = (10, 20, 50, 100, 300)
_RECALL_DEPTH = 100


class Figure(Record):
    value: float
    change: float  # from the first stage
    interval: Interval  # of that change, paired over queries


class Reranked(Record):
    depth: float  # the candidates that the model was given or, at the deadline, the mean number that it reached
    ndcg10: Figure
    mrr: Figure
    recall10: Figure
    recall100: Figure


class AtDeadline(Reranked):
    budget_ms: float
    p95_ms: float
    depths: list[float]  # the mean number that each stage reached


class SearchEvaluation(Record):
    collection: str
    split: str
    queries: int
    documents: int
    model_written: bool
    first_stage_name: str
    first_stage: dict[str, float]
    by_depth: list[Reranked]
    deadline: AtDeadline
    truncated: int  # candidates, at the greatest depth

    def describe(self) -> str:
        rows = [["", *METRICS.values()], [self.first_stage_name, *(f"{one:.3f}" for one in self.first_stage.values())]]
        rows += [[f"top {row.depth:g}", *_cells(row)] for row in self.by_depth]
        rows.append([f"in {self.deadline.budget_ms:g} ms", *_cells(self.deadline)])
        widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
        reached = ", then ".join(f"{depth:.1f}" for depth in self.deadline.depths)
        return "\n".join(
            [
                f"{self.collection}: {self.queries:,} {self.split} queries, {self.documents:,} documents",
                *("".join(map(str.ljust, row, widths)).rstrip() for row in rows),
                f"Each change is from {self.first_stage_name}, with a 95% interval paired over queries.",
                f"By the deadline it reached {reached} candidates on average. p95: {self.deadline.p95_ms:.0f} ms.",
                self._verdict(),
            ]
        )

    def _verdict(self) -> str:
        low, high = self.deadline.ndcg10.interval
        if self.queries < 2:
            return "One query cannot show whether this bundle helps."
        if low > 0:
            return f"Within the budget, this bundle ranks better than {self.first_stage_name} alone."
        if high < 0:
            return (
                f"Within the budget, this bundle ranks worse than {self.first_stage_name} alone. Do not rerank with it."
            )
        return f"Within the budget, this bundle does not clearly differ from {self.first_stage_name} alone."


def evaluate_search(
    model: Scorer, collection: Collection, *, split: str, candidates: int, budget_ms: float, run_file: Path | None
) -> SearchEvaluation:
    """`run_file` gets the rankings at the deadline."""
    judged = _judgments(collection, split)
    tag = ""
    if run_file:
        tag = "clinsim-" + fingerprint([model.identity, model.strictness, collection.fingerprint, split])[:8]
        _check_run_file(run_file, collection, tag)
    for warning in collection.warnings:
        notice(warning)
    if collection.model_written:
        notice("The sample is model-written and model-labelled: these figures say nothing of real search.")
    first_stage = FirstStage(collection)
    hits = [first_stage.hits(query, max(candidates, _RECALL_DEPTH)) for query in judged]
    if not any(hits):
        raise ClinsimError(f"The first stage has no hit for any {split} query, so there is nothing to rerank.")
    grades = list(judged.values())
    baseline = query_metrics(hits, grades)

    def figures(orders: Sequence[Sequence[int]]) -> dict[str, Figure]:
        return _against(query_metrics(list(map(reranked, hits, orders)), grades), baseline)

    requests = [
        (collection.queries[query], [collection.texts[place] for place in found[:candidates]])
        for query, found in zip(judged, hits, strict=True)
    ]
    depths = [*(depth for depth in _DEPTHS if depth < candidates), candidates]
    orders, truncated = _orders_by_depth(model, requests, depths)
    rankings, milliseconds = _within_deadline(model, requests, budget_ms)
    if run_file:
        final = map(reranked, hits, map(_order, rankings))
        named = {query: [collection.ids[place] for place in found] for query, found in zip(judged, final, strict=True)}
        write_run(run_file, named, tag)
    if truncated:
        notice(f"{truncated:,} candidates were not read in full.")
    return SearchEvaluation(
        collection=collection.name,
        split=split,
        queries=len(judged),
        documents=collection.size,
        model_written=collection.model_written,
        first_stage_name=first_stage.label,
        first_stage={name: float(values.mean()) for name, values in baseline.items()},
        by_depth=[Reranked(depth=depth, **figures(orders[depth])) for depth in depths],
        deadline=AtDeadline(
            depth=float(np.mean([ranking.scored for ranking in rankings])),
            depths=np.mean([ranking.depths for ranking in rankings], axis=0).tolist(),
            budget_ms=budget_ms,
            p95_ms=float(np.percentile(milliseconds, 95)),
            **figures(list(map(_order, rankings))),
        ),
        truncated=truncated,
    )


def _judgments(collection: Collection, split: str) -> Mapping[str, Grades]:
    if split in collection.judgments:
        return collection.judgments[split]
    if collection.judgments:
        splits = " or ".join(collection.judgments)
        raise ClinsimError(f"{collection.name} has no judged query in the split {split}. Give --split {splits}.")
    raise ClinsimError(
        f"{collection.name} has no judged query, so a ranking cannot be measured. Add queries.jsonl and "
        "qrels/test.tsv, or let `distill run --trained-teacher MODEL --search DIR` measure agreement with a model."
    )


def _check_run_file(path: Path, collection: Collection, tag: str) -> None:
    check_writable([*collection.queries, *collection.ids])
    if path.exists() and not (path.is_file() and _is_own_run(path, tag)):
        raise ClinsimError(
            f"--write-run {path} exists, and is not this bundle's run on this collection and split. Name a new file."
        )


def _is_own_run(path: Path, tag: str) -> bool:
    with path.open("rb") as file:
        return all(line.split()[5:] == [tag.encode()] for line in file)


def _orders_by_depth(
    model: Scorer, requests: Sequence[tuple[str, list[str]]], depths: Sequence[int]
) -> tuple[dict[int, list[list[int]]], int]:
    """With no deadline. One model's scores serve every depth, but a cascade's later stage reads other candidates."""
    orders: dict[int, list[list[int]]] = {depth: [] for depth in depths}
    truncated = 0
    for query, texts in track(requests, "reranking to each depth"):
        deepest = model.rerank(query, texts)
        truncated += deepest.truncated
        for depth in depths:
            again = isinstance(model, Cascade) and depth < len(texts)
            ranking = model.rerank(query, texts[:depth]) if again else deepest
            orders[depth].append([place for place in _order(ranking) if place < depth])
    return orders, truncated


def _within_deadline(
    model: Scorer, requests: Sequence[tuple[str, list[str]]], budget_ms: float
) -> tuple[list[Ranking], list[float]]:
    rankings, milliseconds = [], []
    for query, texts in track(requests, "reranking within the deadline"):
        started = time.perf_counter()
        rankings.append(model.rerank(query, texts, budget_ms=budget_ms))
        milliseconds.append((time.perf_counter() - started) * 1000)
    return rankings, milliseconds


def _order(ranking: Ranking) -> list[int]:
    return [hit.index for hit in ranking]


def _against(own: Mapping[str, np.ndarray], baseline: Mapping[str, np.ndarray]) -> dict[str, Figure]:
    changes = {name: own[name] - baseline[name] for name in own}
    return {
        name: Figure(value=own[name].mean(), change=change.mean(), interval=mean_interval(change))
        for name, change in changes.items()
    }


def _cells(row: Reranked) -> list[str]:
    figures: list[Figure] = [getattr(row, name) for name in METRICS]
    return [f"{one.value:.3f} {one.change:+.3f} ({one.interval[0]:+.3f}, {one.interval[1]:+.3f})" for one in figures]
