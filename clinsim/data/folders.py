"""Finds which of a folder's files is which split."""

import re
from dataclasses import dataclass
from pathlib import Path

from clinsim.data.decoding import suffix_of
from clinsim.errors import ClinsimError

WHOLE = "all"  # the name of pairs that come with no split

SUFFIXES = {".csv", ".tsv", ".tab", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".pq", ".xlsx", ".xlsm"}
_SPLIT_WORDS = {
    "train": {"train", "training"},
    "dev": {"dev", "devel", "development", "val", "valid", "validation"},
    "test": {"test", "testing"},
}
_GOLD_WORDS = {"gs", "gold", "labels", "scores"}
NOT_DATA = re.compile(r"[.~]|(readme|licen[cs]e|notice|changelog|dataset_infos?|dataset_dict)\b", re.IGNORECASE)
_SHARD = re.compile(r"-\d+-of-(\d+)")


@dataclass(frozen=True)
class SplitFiles:
    files: dict[str, list[Path]]  # several are the shards of one split
    golds: dict[Path, Path]  # for a file of pairs, the file that holds its scores
    unused: tuple[str, ...] = ()


def _words(name: str) -> set[str]:
    return set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def splits_named(name: str) -> list[str]:
    """Whole words only: "latest.csv" is no test split."""
    return [split for split, words in _SPLIT_WORDS.items() if words & _words(name)]


def _golds_beside(files: list[Path]) -> dict[Path, Path]:
    """ClinicalSTS keeps X.txt's scores in X.gs.sim.txt, and SemEval keeps STS.input.X.txt's in STS.gs.X.txt."""
    return {
        file: file.with_name(name)
        for file in files
        for name in (f"{file.stem}.gs.sim.txt", re.sub(r"(?<![^._-])input(?=[._-])", "gs", file.name, count=1))
        if name != file.name and file.with_name(name).is_file()
    }


def find_split_files(path: Path) -> SplitFiles:
    if not path.is_dir():
        return SplitFiles({WHOLE: [path]}, _golds_beside([path]))
    try:
        found = sorted(
            file
            for file in path.iterdir()
            if suffix_of(file) in SUFFIXES and not NOT_DATA.match(file.name) and not file.is_dir()
        )
    except OSError as error:
        raise ClinsimError(f"cannot read {path}: {error.strerror}") from None
    golds = _golds_beside(found)
    found = [file for file in found if file not in golds.values()]
    files = {split: [file for file in found if splits_named(file.stem) == [split]] for split in _SPLIT_WORDS}
    files = {split: paths for split, paths in files.items() if paths}
    if not files:
        if len(found) == 1:
            return SplitFiles({WHOLE: found}, golds)
        raise ClinsimError(
            f"{path} has no files named as splits, such as train.csv, dev.csv and test.csv; "
            "rename them, or name one file of pairs instead of the folder"
        )
    named = [file for file in files.get("test", []) if _GOLD_WORDS & _words(file.stem)]
    if len(named) == 1 and len(files["test"]) == 2:
        files["test"].remove(named[0])
        golds[files["test"][0]] = named[0]
    for split, paths in files.items():
        check_shards(path, split, paths)
    unused = tuple(file.name for file in found if len(splits_named(file.stem)) != 1)
    return SplitFiles(files, golds, unused)


def check_shards(folder: Path, split: str, paths: list[Path]) -> None:
    if len({_SHARD.sub("", path.name) for path in paths}) > 1:
        listed = ", ".join(path.name for path in paths)
        raise ClinsimError(f"{folder} has more than one {split} file ({listed}); keep one there")
    if (shard := _SHARD.search(paths[0].name)) and int(shard[1]) != len(paths):
        raise ClinsimError(f"{folder} has {len(paths)} of the {int(shard[1])} {split} files; copy the rest there")
