"""Reads what `--search` names, and checks its ids against each other before any work."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from clinsim.errors import ClinsimError
from clinsim.search.collection import Collection
from clinsim.search.layout import find_layout
from clinsim.search.texts import read_texts
from clinsim.search.trec import Entry, read_qrels, read_run

SAMPLE = "sample"


def load_collection(
    source: str, first_stage: Path | None = None, encoding: str | None = None, skip_bad_rows: bool = False
) -> Collection:
    """`first_stage` is a TREC run. With `skip_bad_rows`, its hits and judgments of unknown ids are left out."""
    path = _locate(source)
    layout, encoding = find_layout(path), None if source == SAMPLE else encoding
    documents = read_texts(layout.corpus, encoding)
    if not any(documents.values()):
        raise ClinsimError(f"The corpus {layout.corpus} is empty. Put one document on each line.")
    queries = _read_queries(layout.queries, encoding)
    ids = _Ids(queries, documents, skip_bad_rows)
    judgments = {split: _judgments(file, encoding, ids) for split, file in layout.qrels.items()}
    run = None if first_stage is None else _hits(first_stage, encoding, ids)
    if run is not None:
        ids.warnings += _unanswered(run, judgments)
    return Collection(
        name=path.resolve().name,
        ids=list(documents),
        texts=list(documents.values()),
        queries=queries,
        judgments=judgments,
        run=run,
        model_written=source == SAMPLE,
        warnings=tuple(ids.warnings),
    )


def _locate(source: str) -> Path:
    """A path that exists wins over a name under $CLINSIM_DATA/search."""
    if source == SAMPLE:
        return Path(__file__).with_name(SAMPLE)
    path, root = Path(source).expanduser(), os.environ.get("CLINSIM_DATA")
    named = Path(root, "search", source) if root else path
    return named if named.exists() and not path.exists() else path


def _read_queries(paths: Sequence[Path], encoding: str | None) -> dict[str, str]:
    queries: dict[str, str] = {}
    for path in paths:
        for name, text in read_texts(path, encoding).items():
            if queries.setdefault(name, text) != text:
                raise ClinsimError(f"{path.name} reuses an id of another file of queries. Put them all in one file.")
    return queries


class _Ids:
    """Turns the ids in a file into places in the corpus, and accounts for those that it does not know."""

    def __init__(self, queries: Mapping[str, str], documents: Iterable[str], skip: bool) -> None:
        self._queries, self._skip = queries, skip
        self._places = {name: place for place, name in enumerate(documents)}
        self.warnings: list[str] = []

    def known(self, path: Path, entries: Iterable[Entry]) -> Iterator[tuple[Entry, int]]:
        if not self._queries:
            raise ClinsimError(f"{path.name} needs the queries' texts. Put queries.jsonl or queries.tsv by the corpus.")
        unknown = []
        for entry in entries:
            if entry.query in self._queries and entry.document in self._places:
                yield entry, self._places[entry.document]
            else:
                unknown.append(entry)
        if not unknown:
            return
        first = min(unknown)
        kind, name = ("document", first.document) if first.query in self._queries else ("query", first.query)
        fault = f"{path.name}, line {first.line}: no {kind} has the id {name[:60]!r} ({len(unknown):,} unknown in all)."
        if not self._skip:
            raise ClinsimError(f"{fault} Correct the ids, or leave those lines out with --skip-bad-rows.")
        self.warnings.append(f"{fault} Those lines were left out.")


def _judgments(path: Path, encoding: str | None, ids: _Ids) -> dict[str, dict[int, int]]:
    judged: dict[str, dict[int, int]] = {}
    for entry, place in ids.known(path, read_qrels(path, encoding)):
        if judged.setdefault(entry.query, {}).setdefault(place, int(entry.value)) != entry.value:
            raise ClinsimError(f"{path.name}, line {entry.line}: an earlier line grades this pair otherwise. Keep one.")
    if not any(grade > 0 for grades in judged.values() for grade in grades.values()):
        raise ClinsimError(f"{path.name} judges no document relevant. Grade those that are 1 or more, or remove it.")
    return judged


def _hits(path: Path, encoding: str | None, ids: _Ids) -> dict[str, list[int]]:
    if not path.is_file():
        raise ClinsimError(f"--first-stage {path}: there is no such file. Give a TREC run, or leave it out for BM25.")
    run: dict[str, list[int]] = {}
    for entry, place in ids.known(path, read_run(path, encoding)):
        run.setdefault(entry.query, []).append(place)
    if not run:
        raise ClinsimError(f"--first-stage {path} has no hits. Give a TREC run, or leave it out for BM25.")
    return {query: list(dict.fromkeys(places)) for query, places in run.items()}  # a repeat keeps its best rank


def _unanswered(run: Mapping[str, object], judgments: Mapping[str, Mapping[str, object]]) -> Iterator[str]:
    for split, judged in judgments.items():
        if missing := len(judged.keys() - run.keys()):
            yield f"The run has no hits for {missing:,} of the {len(judged):,} {split} queries. They count as 0."
