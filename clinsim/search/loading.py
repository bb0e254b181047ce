"""Finds the files that `--search` names, reads them, and checks their ids against each other before any work."""

import os
import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from clinsim.data import sentence_key
from clinsim.data.decoding import suffix_of
from clinsim.data.folders import NOT_DATA, SUFFIXES, check_shards, splits_named
from clinsim.errors import ClinsimError
from clinsim.search.collection import Collection
from clinsim.search.texts import Text, read_texts
from clinsim.search.trec import Entry, read_qrels, read_run

SAMPLE = "sample"

_CORPUS = {"corpus", "collection", "documents", "docs", "passages"}
_QUERIES = {"queries", "topics"}
_QRELS = {"qrels", "qrel", "judgments", "judgements"}
# Opened only for want of a better file, mostly so that the reader can say what they are.
_OTHER_SUFFIX = re.compile(r"(\.(xml|sgml|trec|nbib|ris|bib|xls|zip|tar|tgz|bz2|xz|zst|[\d-]+))?")


def load_collection(
    source: str, first_stage: Path | None = None, encoding: str | None = None, skip_bad_rows: bool = False
) -> Collection:
    """`first_stage` is an engine's run. `skip_bad_rows` allows it and the judgments to hold unknown ids."""
    path = _locate(source)
    if first_stage is not None and not first_stage.is_file():
        raise ClinsimError(
            f"--first-stage {first_stage}: there is no such file. Give a TREC run, or leave it out for BM25."
        )
    layout, encoding = find_layout(path, first_stage), None if source == SAMPLE else encoding
    warnings: list[str] = []
    cited = bool(layout.qrels or first_stage)

    def texts_of(file: Path, *, queries: bool) -> Iterator[Text]:
        return read_texts(file, encoding, warnings, queries=queries, cited=cited)

    queries = _queries([texts_of(file, queries=True) for file in layout.queries], skip=skip_bad_rows or not cited)
    places, texts, copies = _documents((texts_of(file, queries=False) for file in layout.corpus), queries)
    if not any(texts):
        raise ClinsimError(f"The corpus {layout.corpus[0]} is empty. Put one document on each line.")
    if cited and not queries:
        raise ClinsimError(
            "Judgments and runs need the queries' texts. Put queries.jsonl or queries.tsv by the corpus."
        )
    ids = _Ids(queries, places, warnings, skip=skip_bad_rows)
    judgments = {
        split: _judgments(files[0], chain.from_iterable(read_qrels(file, encoding, warnings) for file in files), ids)
        for split, files in layout.qrels.items()
    }
    run = None
    if first_stage is not None:
        run = _hits(first_stage, read_run(first_stage, encoding, warnings), ids)
        for split, judged in judgments.items():
            if missing := len(judged.keys() - run.keys()):
                share = f"{missing:,} of the {len(judged):,} {split} queries"
                warnings.append(f"The run has no hits for {share}. They count as 0.")
    absent = len(places) - len(texts)
    return Collection(
        name=path.resolve().name,
        ids=list(places),
        texts=texts + [""] * absent,
        queries=queries,
        judgments=judgments,
        run=run,
        model_written=source == SAMPLE,
        warnings=tuple(warnings),
        absent=absent,
        copies=copies,
    )


def _locate(source: str) -> Path:
    """A path that exists wins over a name under $CLINSIM_DATA/search."""
    if source == SAMPLE:
        return Path(__file__).with_name(SAMPLE)
    path, root = Path(source).expanduser(), os.environ.get("CLINSIM_DATA")
    named = Path(root, "search", source) if root else path
    return named if named.exists() and not path.exists() else path


def _queries(files: Iterable[Iterable[Text]], *, skip: bool) -> dict[str, str]:
    queries: dict[str, str] = {}
    for text in chain.from_iterable(files):
        if not text.whole and not skip:
            raise ClinsimError(f"{text.place} {text.number}: the query is empty. Fill it, or give --skip-bad-rows.")
        if queries.setdefault(text.id, text.whole) != text.whole:
            raise ClinsimError(f"{text.place} {text.number}: reuses the id of another query. Give each its own.")
    return queries


def _documents(
    files: Iterable[Iterable[Text]], queries: Mapping[str, str]
) -> tuple[dict[str, int], list[str], dict[str, int]]:
    """Each id's place, the texts, and the places of the queries that are documents too."""
    places: dict[str, int] = {}
    texts: list[str] = []
    copies = {}
    for text in chain.from_iterable(files):
        if places.setdefault(text.id, len(texts)) != len(texts):
            raise ClinsimError(f"{text.place} {text.number}: an earlier document has the same id. Give each its own.")
        # BEIR goes by the id alone, which elsewhere a query and a document may share by chance.
        if text.id in queries and sentence_key(queries[text.id]) in map(sentence_key, (text.body, text.whole)):
            copies[text.id] = len(texts)
        texts.append(text.whole)
    return places, texts, copies


class _Ids:
    """Turns the ids in a file into places, and accounts for those that it does not know.

    An unknown document gets a place past the corpus's end. Leaving it out would raise recall and nDCG.
    """

    def __init__(self, queries: Container[str], places: dict[str, int], warnings: list[str], *, skip: bool) -> None:
        self._queries, self._places, self._warnings, self._skip = queries, places, warnings, skip
        self.size = len(places)

    def resolve(self, entries: Iterable[Entry]) -> Iterator[tuple[Entry, str, int]]:
        unknown: dict[str, list[Entry]] = {"query": [], "document": []}
        for entry in entries:
            query = _spelled(entry.query, self._queries)
            if query not in self._queries:
                unknown["query"].append(entry)
                continue
            place = self._places.setdefault(_spelled(entry.document, self._places), len(self._places))
            if place >= self.size:
                unknown["document"].append(entry)
            yield entry, query, place
        for kind, outcome in (("query", "are left out"), ("document", "count as documents with no text")):
            if not unknown[kind]:
                continue
            first = min(unknown[kind])
            # The cell is not quoted: if the columns are not what they seem, it can be a patient's text.
            fault = f"{first.place} {first.number}: no {kind} has this id ({len(unknown[kind]):,} such in all)."
            if not self._skip:
                raise ClinsimError(f"{fault} Correct the ids, or give --skip-bad-rows, with which they {outcome}.")
            self._warnings.append(f"{fault} They {outcome}.")


def _spelled(name: str, known: Container[str]) -> str:
    """pandas writes the id 7 as 7.0 in a column that has had a gap."""
    if name in known:
        return name
    other = name.removesuffix(".0") if name.endswith(".0") else f"{name}.0"
    return other if other in known else name


def _judgments(path: Path, entries: Iterable[Entry], ids: _Ids) -> dict[str, dict[int, int]]:
    judged: dict[str, dict[int, int]] = {}
    for entry, query, place in ids.resolve(entries):
        if judged.setdefault(query, {}).setdefault(place, int(entry.value)) != entry.value:
            raise ClinsimError(f"{entry.place} {entry.number}: an earlier line grades this pair otherwise. Keep one.")
    if not any(grade > 0 and place < ids.size for grades in judged.values() for place, grade in grades.items()):
        raise ClinsimError(
            f"{path.name} judges no document of the corpus relevant. Grade those that are 1 or more, or remove it."
        )
    return judged


def _hits(path: Path, entries: Iterable[Entry], ids: _Ids) -> dict[str, list[int]]:
    run: dict[str, list[int]] = {}
    for _, query, place in ids.resolve(entries):
        run.setdefault(query, []).append(place)
    if not any(place < ids.size for places in run.values() for place in places):
        raise ClinsimError(
            f"--first-stage {path} has no hits in the corpus. Give a TREC run, or leave it out for BM25."
        )
    return {query: list(dict.fromkeys(places)) for query, places in run.items()}  # a repeat keeps its best rank


@dataclass(frozen=True)
class Layout:
    corpus: Sequence[Path]  # several are shards
    queries: Sequence[Path] = ()
    qrels: dict[str, list[Path]] = field(default_factory=dict)  # by split


def find_layout(source: Path, run: Path | None = None) -> Layout:
    """`source` is a folder, or a corpus file alone. The `run` may lie in that folder."""
    if source.is_file():
        return Layout([source])
    if not source.is_dir():
        raise ClinsimError(f"--search {source}: there is no such folder or file. To try it with no data, give sample.")
    files = [path for path in _visible(source) if run is None or path.resolve() != run.resolve()]
    judged = [path for path in files if _name_words(path) & _QRELS]
    files = [path for path in files if path not in judged]
    queries = [path for path in files if _name_words(path) & _QUERIES]
    others = [path for path in files if path not in queries]
    named = _readable([path for path in others if _name_words(path) & _CORPUS])
    corpus = named or _readable(_inside(source, _CORPUS)) or _readable(others)
    if not _is_one(corpus):
        found = f"could be any of {_names(corpus)}" if corpus else "was not found"
        raise ClinsimError(
            f"The corpus in {source} {found}. Keep one file there with corpus in its name, such as corpus.jsonl, "
            "or numbered shards of one."
        )
    _check_whole(source, "corpus", corpus)
    return Layout(corpus, _readable(queries + _inside(source, _QUERIES)), _by_split(judged + _inside(source, _QRELS)))


def _by_split(paths: Sequence[Path]) -> dict[str, list[Path]]:
    """Judgments that name no split are test judgments, which can choose nothing."""
    splits: dict[str, list[Path]] = {}
    for path in paths:
        splits.setdefault(next(iter(splits_named(path.name)), "test"), []).append(path)
    for split, own in splits.items():
        # Numbered files of judgments may be of different years, so only declared shards are joined.
        if len(own) > 1 and not (_is_one(own) and "-of-" in own[0].name):
            raise ClinsimError(
                f"{_names(own)} would both be the {split} judgments. "
                "Keep one file for each split, with train, dev or test in its name."
            )
        _check_whole(own[0].parent, split, own)
    return splits


def _is_one(paths: Sequence[Path]) -> bool:
    """One file, or shards whose names differ only in their numbers."""
    return len({re.sub(r"\d+", "0", path.name) for path in paths}) == 1


def _check_whole(folder: Path, role: str, paths: list[Path]) -> None:
    if "-of-" in paths[0].name:
        check_shards(folder, role, paths)


def _readable(paths: Sequence[Path]) -> list[Path]:
    usual = [path for path in paths if suffix_of(path) in SUFFIXES]
    return usual or [path for path in paths if _OTHER_SUFFIX.fullmatch(suffix_of(path))]


def _inside(source: Path, names: set[str]) -> list[Path]:
    return [path for folder in sorted(source.glob("*/")) if folder.name.lower() in names for path in _visible(folder)]


def _visible(folder: Path) -> list[Path]:
    """Without a gzipped file that has been unpacked beside itself."""
    files = [path for path in sorted(folder.glob("*")) if path.is_file() and not NOT_DATA.match(path.name)]
    return [path for path in files if not (path.suffix == ".gz" and path.with_suffix("").is_file())]


def _name_words(path: Path) -> set[str]:
    return set(re.findall("[a-z]+", path.name.lower()))


def _names(paths: Sequence[Path]) -> str:
    return " and ".join(path.name for path in paths[:4]) + (" and others" if paths[4:] else "")
