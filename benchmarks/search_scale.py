"""Runs a quick search study on a corpus of a million sentences, and prints its peak memory.

    python benchmarks/search_scale.py TEXT_DIR

TEXT_DIR holds .txt files with one sentence a line. Each made sentence joins the halves of two of them, and has a
made-up word, since a real corpus of this size has a far larger vocabulary than its source. The study has few queries
and few teacher pairs, which cost time and next to no memory. Linux only.
"""

import argparse
import random
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from clinsim.data import read_sentences

TEACHER = "cross-encoder/ms-marco-MiniLM-L6-v2"


def write_corpus(sources: Path, count: int, path: Path) -> None:
    sentences = [line.split() for file in sorted(sources.glob("*.txt")) for line in read_sentences(file)]
    generator = random.Random(0)
    with path.open("w", encoding="utf-8") as file:
        for _ in range(count):
            first, second = generator.choices(sentences, k=2)
            print(
                *first[: len(first) // 2], f"x{generator.randrange(count // 2)}", *second[len(second) // 2 :], file=file
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", type=Path)
    parser.add_argument("--sentences", type=int, default=1_000_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        corpus, config = Path(folder, "corpus.txt"), Path(folder, "study.yaml")
        write_corpus(arguments.text, arguments.sentences, corpus)
        settings = {"search": {"unjudged_queries": 10, "checked_queries": 10}, "mining": {"shard": 1000}}
        study = {"trained_teacher": TEACHER, "search": str(corpus), "effort": "quick", "teacher_pairs": 1000}
        config.write_text(yaml.safe_dump(study | {"settings": settings, "out": str(Path(folder, "run"))}))
        subprocess.run([sys.executable, "-m", "distill", "run", "--config", str(config)], check=True)
        megabytes = corpus.stat().st_size / 1e6
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
    print(
        f"{arguments.sentences:,} sentences, {megabytes:.0f} MB of text: the largest process peaked at {peak:.2f} GB."
    )


if __name__ == "__main__":
    main()
