"""Holds a search study's recommended bundle against other tools, on its test queries and within its budget.

    python benchmarks/search_peers.py RUN_DIR --search DIR --teacher cross-encoder/ms-marco-MiniLM-L6-v2

The peer is that teacher in sentence-transformers' CrossEncoder, at the depth and batch size that serve it best: as it
comes, and with max_length=128. `--model2vec` adds model2vec fused with BM25, at the weight that is best on dev.
The collection needs dev and test judgments. Run it on an idle machine, in the `dev` install. model2vec's own `distill`
extra caps transformers below constraints.txt, so use `pip install --no-deps model2vec==0.9.0 skeletoken==0.4.1`.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from sentence_transformers import CrossEncoder

import clinsim
from clinsim.evaluation.metrics import mean_interval
from clinsim.evaluation.ranking import ndcg10, reranked
from clinsim.search.collection import Bm25
from clinsim.search.loading import load_collection
from distill.results import read_results
from distill.study.steps.depths import timed_requests

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
BATCHES = (1, 4, 16)
TRIAL_DEPTH = 6
WEIGHTS = np.linspace(0, 1, 11)

Ranker = Callable[[str, Sequence[int]], Sequence[int]]  # from a query and its hits to places among them, best first


class Bench:
    def __init__(self, source: str) -> None:
        self.corpus = load_collection(source)
        self.bm25 = Bm25(self.corpus.texts)

    def run(self, ranker: Ranker, split: str, depth: int) -> tuple[np.ndarray, float]:
        """Each query's nDCG@10, and the 95th percentile of their milliseconds."""
        each, times = [], []
        for name, grades in self.corpus.held_out[split].items():
            query = self.corpus.queries[name]
            hits = self.bm25.search(query, max(depth, 10))
            started = time.perf_counter()
            order = ranker(query, hits[:depth]) if hits else []
            times.append((time.perf_counter() - started) * 1000)
            each.append(ndcg10(reranked(hits, order), grades))
        return np.array(each), float(np.percentile(times, 95))

    def texts(self, hits: Sequence[int]) -> list[str]:
        return [self.corpus.texts[place] for place in hits]

    def ours(self, bundle: Path, budget_ms: float, depth: int | None) -> Ranker:
        model = clinsim.load(bundle)
        return lambda query, hits: [
            hit.index for hit in model.rerank(query, self.texts(hits), None, budget_ms, depth=depth)
        ]

    def cross_encoder(self, name: str, budget_ms: float, max_length: int | None) -> tuple[Ranker, int]:
        model = CrossEncoder(name, device="cpu", max_length=max_length)
        queries = [self.corpus.queries[one] for one in self.corpus.held_out["dev"]]
        timed = timed_requests(tuple((query, tuple(self.texts(self.bm25.search(query, 100)))) for query in queries))

        def order(batch: int, query: str, texts: Sequence[str]) -> list[int]:
            return np.argsort(-model.predict([(query, text) for text in texts], batch_size=batch)).tolist()

        def p95_ms(batch: int, depth: int) -> float:
            times = []
            for query, texts in timed:
                started = time.perf_counter()
                order(batch, query, texts[:depth])
                times.append((time.perf_counter() - started) * 1000)
            return float(np.percentile(times, 95))

        took, batch = min((p95_ms(batch, TRIAL_DEPTH), batch) for batch in BATCHES)
        depth = max(1, int(1.1 * TRIAL_DEPTH * budget_ms / took))
        while depth > 1 and p95_ms(batch, depth) > budget_ms:
            depth -= 1
        return lambda query, hits: order(batch, query, self.texts(hits)), depth

    def fused(self, depth: int) -> tuple[Ranker, float]:
        from model2vec.distill import distill

        model = distill(ENCODER)

        def order(weight: float, query: str, hits: Sequence[int]) -> list[int]:
            vectors = model.encode([query, *self.texts(hits)], use_multiprocessing=False).astype(np.float32)
            cosines = vectors[1:] @ vectors[0] / (np.linalg.norm(vectors[1:], axis=1) + 1e-9)
            dense, sparse = (
                (one - one.mean()) / (one.std() + 1e-9) for one in (cosines, self.bm25.scores(query)[hits])
            )
            return np.argsort(-(weight * dense + (1 - weight) * sparse), kind="stable").tolist()

        best = max(WEIGHTS, key=lambda weight: self.run(partial(order, weight), "dev", depth)[0].mean())
        return partial(order, best), best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--search", required=True)
    parser.add_argument("--teacher", required=True)
    parser.add_argument("--model2vec", action="store_true")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    results, bench = read_results(arguments.run), Bench(arguments.search)
    if results.recommended is None:
        parser.error("that study recommends no bundle")
    chosen, budget, candidates = results.point(results.recommended), results.budget_ms, results.candidates
    depth = None if chosen.role == "cascade" or not chosen.enough else chosen.depths[0]
    rankers = {
        f"{chosen.id}, given budget_ms={budget:g}": (
            bench.ours(arguments.run / chosen.bundle, budget, depth),
            candidates,
        ),
        "BM25": (lambda query, hits: [], candidates),
    }
    if plain := results.find("matcher-cascade"):
        spending = bench.ours(arguments.run / plain.bundle, budget, depth=candidates)
        rankers[f"{plain.id}, reading until the deadline"] = (spending, candidates)
    rankers["CrossEncoder"] = bench.cross_encoder(arguments.teacher, budget, max_length=None)
    rankers["CrossEncoder, max_length=128"] = bench.cross_encoder(arguments.teacher, budget, max_length=128)
    if arguments.model2vec:
        fused, weight = bench.fused(candidates)
        rankers[f"model2vec at a weight of {weight:.1f}, with BM25"] = (fused, candidates)
    print(
        "| Ranker | Candidates | p95, ms | Test nDCG@10 | The first less this | 95% interval |\n|:--" + "|--:" * 5 + "|"
    )
    ours = None
    for name, (ranker, reach) in rankers.items():
        each, p95 = bench.run(ranker, "test", reach)
        ours = each if ours is None else ours
        low, high = mean_interval(ours - each)
        lead = f"{(ours - each).mean():+.3f} | {low:+.3f} to {high:+.3f}"
        print(f"| {name} | {reach:,} | {p95:.0f} | {each.mean():.3f} | {lead} |", flush=True)


if __name__ == "__main__":
    main()
