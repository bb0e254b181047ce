"""Finds a collection's files by their names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from clinsim.errors import ClinsimError
from clinsim.search.texts import SUFFIXES

_CORPUS = {"corpus", "collection", "documents", "docs"}
_QUERIES = {"queries", "topics"}
_QRELS = {"qrels", "qrel"}
_SPLITS = {"train": "train", "dev": "dev", "validation": "dev", "valid": "dev", "val": "dev", "test": "test"}


@dataclass(frozen=True)
class Layout:
    corpus: Path
    queries: Sequence[Path] = ()
    qrels: dict[str, Path] = field(default_factory=dict)  # by split


def find_layout(source: Path) -> Layout:
    """`source` is a folder, or a corpus file alone."""
    if source.is_file():
        return Layout(source)
    if not source.is_dir():
        raise ClinsimError(f"--search {source}: there is no such folder or file. To try it with no data, give sample.")
    files = _visible(source)
    judged = [path for path in files if _words(path) & _QRELS] + _visible(source / "qrels")
    texts = [path for path in files if path.suffix.lower() in SUFFIXES and path not in judged]
    queries = [path for path in texts if _words(path) & _QUERIES]
    others = [path for path in texts if path not in queries and not _words(path) & {"readme", "license", "licence"}]
    corpora = [path for path in others if _words(path) & _CORPUS] or others
    if len(corpora) != 1:
        found = f"could be any of {_names(corpora)}" if corpora else "was not found"
        raise ClinsimError(
            f"The corpus in {source} {found}. Keep one file there named corpus.jsonl, corpus.tsv, corpus.csv or "
            "corpus.txt, unpacked."
        )
    return Layout(corpora[0], queries, _by_split(judged))


def _by_split(paths: Sequence[Path]) -> dict[str, Path]:
    """Judgments that name no split are test judgments, which can choose nothing."""
    splits: dict[str, Path] = {}
    for path in paths:
        split = next((split for word, split in _SPLITS.items() if word in _words(path)), "test")
        if split in splits:
            raise ClinsimError(
                f"{_names([splits[split], path])} would both be the {split} judgments. "
                "Keep one file for each split, with train, dev or test in its name."
            )
        splits[split] = path
    return splits


def _visible(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.glob("*")) if path.is_file() and not path.name.startswith((".", "~$"))]


def _words(path: Path) -> set[str]:
    return set(re.findall("[a-z]+", path.name.lower()))


def _names(paths: Sequence[Path]) -> str:
    return " and ".join(path.name for path in paths)
