"""Finds which of a folder's files is which split."""

import re
from dataclasses import dataclass
from pathlib import Path

from clinsim.errors import ClinsimError

WHOLE = "all"  # the name of pairs that come with no split

_SUFFIXES = {".csv", ".tsv", ".tab", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".pq", ".xlsx", ".xlsm"}
_SPLIT_WORDS = {
    "train": {"train", "training"},
    "dev": {"dev", "devel", "development", "val", "valid", "validation"},
    "test": {"test", "testing"},
}
_GOLD_WORDS = {"gs", "gold", "labels", "scores"}
_NOT_DATA = re.compile(r"[.~]|(readme|licen[cs]e|notice|changelog|dataset_infos?|dataset_dict)\b", re.IGNORECASE)
_SHARD = re.compile(r"-\d+-of-(\d+)")


@dataclass(frozen=True)
class SplitFiles:
    files: dict[str, list[Path]]  # several are the shards of one split
    gold: Path | None = None  # the test split's scores
    unused: tuple[str, ...] = ()


def _words(name: str) -> set[str]:
    return set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def splits_named(name: str) -> list[str]:
    """Whole words only: "latest.csv" is no test split."""
    return [split for split, words in _SPLIT_WORDS.items() if words & _words(name)]


def find_split_files(path: Path) -> SplitFiles:
    if not path.is_dir():
        gold = path.with_name(f"{path.stem}.gs.sim.txt")  # ClinicalSTS's test file, named alone
        return SplitFiles({WHOLE: [path]}, gold if gold.is_file() else None)
    try:
        found = sorted(
            file
            for file in path.iterdir()
            if file.suffix.lower() in _SUFFIXES and not _NOT_DATA.match(file.name) and not file.is_dir()
        )
    except OSError as error:
        raise ClinsimError(f"cannot read {path}: {error.strerror}") from None
    files = {split: [file for file in found if splits_named(file.stem) == [split]] for split in _SPLIT_WORDS}
    files = {split: paths for split, paths in files.items() if paths}
    if not files:
        if len(found) == 1:
            return SplitFiles({WHOLE: found})
        raise ClinsimError(
            f"{path} has no files named as splits, such as train.csv, dev.csv and test.csv; "
            "rename them, or name one file of pairs instead of the folder"
        )
    golds = [file for file in files.get("test", []) if _GOLD_WORDS & _words(file.stem)]
    separate = len(golds) == 1 and len(files["test"]) == 2
    if separate:
        files["test"].remove(golds[0])
    for split, paths in files.items():
        _check_shards(path, split, paths)
    unused = tuple(file.name for file in found if len(splits_named(file.stem)) != 1)
    return SplitFiles(files, golds[0] if separate else None, unused)


def _check_shards(folder: Path, split: str, paths: list[Path]) -> None:
    if len({_SHARD.sub("", path.name) for path in paths}) > 1:
        listed = ", ".join(path.name for path in paths)
        raise ClinsimError(f"{folder} has more than one {split} file ({listed}); keep one there")
    if (shard := _SHARD.search(paths[0].name)) and int(shard[1]) != len(paths):
        raise ClinsimError(f"{folder} has {len(paths)} of the {int(shard[1])} {split} files; copy the rest there")
