"""What the rules and the verifier add to a bundle: on other people's probes, on ours, on STS-B, and under a deadline.

    python benchmarks/verified.py PLAIN CLINICAL VERIFIED --probes scifact.tsv --probes semantoneg.tsv
    python benchmarks/verified.py VERIFIED --search DIR [--reranker BUNDLE]

With `--search`, each query's candidates are its top hits from BM25, so that many of them share its topic.
"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import clinsim
from clinsim.data import Pair, load_dataset
from clinsim.evaluation.metrics import pearson
from clinsim.evaluation.probes import NOTES, PLAIN, Probe, load_probes, probe_pairs, ranked_rightly, read_probes
from clinsim.runtime.verified import VERIFIED_HITS
from clinsim.search.collection import FirstStage
from clinsim.search.loading import load_collection
from clinsim.timing.machine import describe_machine, pin

QUERIES, CANDIDATES, BUDGET_MS = 50, 100, 300


def share_right(model: clinsim.Scorer, probes: Sequence[Probe]) -> str:
    pairs = probe_pairs(probes, swapped=False)
    distinct = list(dict.fromkeys(pairs))
    scores = dict(zip(distinct, model.score(distinct), strict=True))
    return f"{ranked_rightly(probes, np.array([[scores[pair] for pair in pairs]])).mean():.1%}"


def share_unflagged(model: clinsim.Scorer, pairs: Sequence[Pair]) -> str:
    return f"{np.mean([not model.conflicts(*pair) for pair in pairs]):.1%}"


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def quality(bundles: Sequence[Path], files: Sequence[Path]) -> None:
    models = [clinsim.load(bundle) for bundle in bundles]
    row("", "Count", *(bundle.name for bundle in bundles))
    row(":--", *["--:"] * (len(bundles) + 1))
    sets = {path.stem: read_probes(path) for path in files}
    sets |= {name: tuple(one for one in load_probes(name=name) if one.split == "test") for name in (NOTES, PLAIN)}
    for name, probes in sets.items():
        row(name, f"{len(probes):,}", *(share_right(model, probes) for model in models))
    questions, sentences = (load_dataset(name).test for name in ("mqp", "stsb"))
    alike = [pair for pair, label in zip(questions.texts, questions.scores or (), strict=True) if label]
    row("MQP's paraphrases with no conflict", len(alike), *(share_unflagged(model, alike) for model in models))
    figures = (pearson(sentences.scores or (), model.score(sentences.texts)) for model in models)
    row("STS-B test Pearson", f"{len(sentences):,}", *(f"{figure:.4f}" for figure in figures))


def deadline(bundles: Sequence[Path], search: str, reranker: Path | None) -> None:
    collection = load_collection(search)
    stage, queries = FirstStage(collection), list(collection.held_out["test"])[:QUERIES]
    requests = [
        (collection.queries[one], [collection.texts[at] for at in stage.hits(one, CANDIDATES)]) for one in queries
    ]
    pin()
    print(f"{len(requests)} queries, {CANDIDATES} candidates and {BUDGET_MS} ms, on {describe_machine().cpu}")
    row("Bundle", "p95, ms", "Scored: median", "Verified: median, fewest", "Ten best all read")
    for bundle in filter(None, (*bundles, reranker)):
        model, rankings, times = clinsim.load(bundle), [], []
        for query, texts in requests:
            started = time.perf_counter()
            rankings.append(model.rerank(query, texts, budget_ms=BUDGET_MS))
            times.append(1000 * (time.perf_counter() - started))
        cells = [bundle.name, f"{np.percentile(times, 95):.0f}", f"{np.median([one.scored for one in rankings]):.0f}"]
        if model.verifies:
            # Where fewer share the topic, the verifier stops early by itself.
            pressed = [one.depths[1] for one in rankings if any(hit.scored_by == "fast" for hit in one)]
            whole = np.mean([all(hit.scored_by != "fast" for hit in one[:VERIFIED_HITS]) for one in rankings])
            cells += [
                f"{np.median(pressed or 0):.0f}, {min(pressed, default=0)} (of {len(pressed)} cut short)",
                f"{whole:.0%}",
            ]
        row(*cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("bundles", type=Path, nargs="+")
    parser.add_argument("--probes", type=Path, action="append", default=[])
    parser.add_argument("--search", metavar="DIR", help="time reranking on this collection instead")
    parser.add_argument("--reranker", type=Path, help="a bundle to show the CPU's speed by")
    options = parser.parse_args()
    if options.search:
        deadline(options.bundles, options.search, options.reranker)
    else:
        quality(options.bundles, options.probes)


if __name__ == "__main__":
    main()
