"""Whether a long document whose only relevant sentence is its last ranks first, and what such documents cost.

    python benchmarks/long_documents.py BUNDLE... --search scifact

The collection's documents should be sentences, with test judgments. Each query gets four documents made of sentences
drawn at random, and one of them ends with a sentence that is judged relevant. Time is for one document, in CPU time,
and memory is the peak that Python and NumPy allocate for it.
"""

import argparse
import time
import tracemalloc
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

import clinsim
from clinsim.search.collection import Collection
from clinsim.search.loading import load_collection

DOCUMENTS = 4
QUERIES = {20_000: 40, 200_000: 3}  # by the words in a document


def requests(corpus: Collection, words: int) -> Iterator[tuple[str, list[str]]]:
    """The last document is the relevant one, so a tie does not favour it."""
    generator = np.random.default_rng(0)
    lengths = np.array([len(text.split()) for text in corpus.texts])
    for name, grades in corpus.judgments["test"].items():
        others, documents = np.setdiff1d(np.arange(len(lengths)), list(grades)), []
        for _ in range(DOCUMENTS):
            drawn = generator.permutation(others)
            documents.append(" ".join(corpus.texts[at] for at in drawn[np.cumsum(lengths[drawn]) <= words]))
        documents[-1] += " " + corpus.texts[max(grades, key=grades.__getitem__)]
        yield corpus.queries[name], documents


def row(model: clinsim.Scorer, corpus: Collection, words: int) -> str:
    first = read = 0
    times = []
    for query, documents in islice(requests(corpus, words), QUERIES[words]):
        started = time.process_time()
        ranking = model.rerank(query, documents)
        times.append(1000 * (time.process_time() - started) / DOCUMENTS)
        relevant = next(hit for hit in ranking if hit.index == DOCUMENTS - 1)
        first += relevant == ranking[0]
        read += relevant.spans is None or relevant.spans[-1][1] == len(documents[-1].rstrip())
    tracemalloc.start()
    model.rerank(query, documents[-1:])
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return f"{words:,} | {read} of {len(times)} | {first} of {len(times)} | {np.median(times):.0f} | {peak:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundles", type=Path, nargs="+")
    parser.add_argument("--search", required=True)
    arguments = parser.parse_args()
    corpus = load_collection(arguments.search)
    print("| Bundle | Words | Last sentence read | Ranked first | ms | MB |\n|:--" + "|--:" * 5 + "|")
    for bundle in arguments.bundles:
        for words in QUERIES:
            print(f"| `{bundle.name}` | {row(clinsim.load(bundle), corpus, words)} |", flush=True)


if __name__ == "__main__":
    main()
