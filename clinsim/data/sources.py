"""What `--data` can name, on disk or on the Hugging Face hub, and its pairs as they come, before any split is made."""

import filecmp
import json
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from clinsim.data.columns import DEFAULTS, ReadOptions, ScoreMode
from clinsim.data.folders import WHOLE, find_split_files, splits_named
from clinsim.data.formats import open_table
from clinsim.data.pairs import Pairs, Scale, words_key
from clinsim.data.reader import ParsedFile, read_gold, read_table
from clinsim.data.scale import infer_scale
from clinsim.data.splitting import SPLITS
from clinsim.data.table import Row, Table, require, to_cell
from clinsim.errors import ClinsimError
from clinsim.files import replacing

SAMPLE = "sample"
_SAMPLE_FILE = Path(__file__).with_name("sample.tsv")
_HUB_PREFIX = "hf:"
_SCORE_MODES: dict[str, ScoreMode] = {"test": "optional"}


@dataclass(frozen=True)
class _Published:
    address: str
    scale: Scale | None = None
    hub_factor: float = 1  # takes the hub's scores to `scale`
    by_first_sentence: bool = False
    test_only: bool = False


_NAMED = {
    "stsb": _Published("sentence-transformers/stsb", (0.0, 5.0), hub_factor=5),
    "biosses": _Published("mteb/biosses-sts", (0.0, 4.0), test_only=True),
    "mqp": _Published("curaihealth/medical_questions_pairs", (0.0, 1.0), by_first_sentence=True),
}


@dataclass(frozen=True)
class Source:
    name: str
    readings: tuple[ParsedFile, ...]
    parts: dict[str, Pairs]  # by the split that each came as, or WHOLE
    scale: Scale | None  # None where nothing is scored
    scale_inferred: bool
    warnings: tuple[str, ...]
    model_labelled: bool = False
    test_only: bool = False
    clinical_sts: bool = False


def sample_pairs() -> Pairs:
    """The whole built-in sample, which is model-written and model-labelled."""
    return read_source(SAMPLE).parts["train"]


def read_source(
    source: str, options: ReadOptions = DEFAULTS, *, models: Path | None = None, offline: bool = False
) -> Source:
    if source == SAMPLE:
        options = replace(options, scale=options.scale or (0.0, 5.0))
        reading = read_table(open_table(_SAMPLE_FILE, "utf-8"), options)
        return replace(_assemble(SAMPLE, {"train": [reading]}, options), model_labelled=True)
    published = _published(source)
    if published is None:
        expanded = os.path.expanduser(source)  # noqa: PTH111 - pathlib raises on an unknown user
        if not os.path.exists(expanded):  # noqa: PTH110 - pathlib takes "" for ".", and raises on a name too long
            choices = ", ".join([SAMPLE, *_NAMED])
            raise ClinsimError(f"no file or folder {source!r}. Data is a path, hf:ID or one of: {choices}")
        path = Path(expanded)
        return _read_path(Path(os.path.normpath(path.absolute())).name, path, options)
    # --encoding is for the user's own files, such as a --text beside this set.
    options = replace(options, scale=options.scale or published.scale, encoding=None)
    if folder := _local_copy(source, models):
        found = _read_path(source, folder, options)
    elif offline:
        raise ClinsimError(
            f"{source} has no local copy, and --offline forbids a download. Where there is a network, run "
            f"`distill fetch --data {source} --to DIR`, then add --models DIR here"
        )
    else:
        tables = download_tables(published.address, published.hub_factor)
        readings = {
            split: [read_table(table, options, _SCORE_MODES.get(split, "read"))] for split, table in tables.items()
        }
        found = _assemble(source, readings, options)
    parts = found.parts
    if published.by_first_sentence and not options.group_by:
        parts = {
            split: replace(pairs, groups=tuple(words_key(first) for first, _ in pairs.texts))
            for split, pairs in parts.items()
        }
    return replace(found, parts=parts, test_only=published.test_only)


def fetch_dataset(source: str, models: Path) -> None:
    """Saves a named or hub set under `models`, for a machine with no network."""
    published = _published(source)
    if published is None:
        return
    target = _fetched_folder(source, models)
    local = _local_copy(source, models)
    if local is not None and local.resolve() == target.resolve():
        return
    try:
        files = [] if local is None else list(filter(Path.is_file, local.iterdir()))  # with its licence
        if target.exists() and any(target.iterdir()):
            if all((target / file.name).is_file() and filecmp.cmp(file, target / file.name) for file in files):
                return
            raise ClinsimError(f"{target} holds other files, so it is left alone. Name another --to")
        with replacing(target) as staged:  # so that a cut download is never taken for the whole set
            staged.mkdir()
            if local is None:
                for split, table in download_tables(published.address, published.hub_factor).items():
                    save_table(table, staged / f"{split}.jsonl")
            for file in files:
                shutil.copyfile(file, staged / file.name)
    except OSError as error:
        raise ClinsimError(f"cannot save {source} in {target}: {error.strerror}") from None


def _published(source: str) -> _Published | None:
    if source == _HUB_PREFIX:
        raise ClinsimError("hf: needs a data set's id, as in hf:sentence-transformers/stsb")
    return _Published(source.removeprefix(_HUB_PREFIX)) if source.startswith(_HUB_PREFIX) else _NAMED.get(source)


def _fetched_folder(source: str, models: Path) -> Path:
    return models / "data" / re.sub(r"[^\w.-]", "--", source)


def _local_copy(source: str, models: Path | None) -> Path | None:
    root = os.environ.get("CLINSIM_DATA")
    places = [Path(root, source)] if root and source in _NAMED else []
    places += [_fetched_folder(source, models)] if models else []
    return next(filter(Path.is_dir, places), None)


def _read_path(name: str, path: Path, options: ReadOptions) -> Source:
    found = find_split_files(path)
    golds = {file: read_gold(gold, options.encoding) for file, gold in found.golds.items()}
    readings = {
        split: [
            read_table(open_table(file, options.encoding), options, _SCORE_MODES.get(split, "read"), golds.get(file))
            for file in files
        ]
        for split, files in found.files.items()
    }
    source = _assemble(name, readings, options)
    unused = [f"Not read, as the name gives no single split: {', '.join(found.unused)}."] if found.unused else []
    clinical_sts = any(gold.name.lower().startswith("clinicalsts") for gold in golds.values())
    return replace(source, warnings=(*source.warnings, *unused), clinical_sts=clinical_sts)


def _assemble(name: str, by_split: dict[str, list[ParsedFile]], options: ReadOptions) -> Source:
    readings = tuple(chain.from_iterable(by_split.values()))
    warnings = [warning for reading in readings for warning in reading.warnings]
    scale = options.scale
    if scale is None and any(reading.pairs.scores for reading in readings):
        scale, doubts = _common_scale([reading for reading in readings if reading.pairs.scores])
        warnings += doubts
    parts = {split: _join(shards) for split, shards in by_split.items()}
    if WHOLE in parts and len(set(named := readings[0].splits)) > 1:
        rows = {split: [row for row, own in enumerate(named) if own == split] for split in SPLITS}
        parts = {split: parts[WHOLE].take(own) for split, own in rows.items() if own}
    return Source(name, readings, parts, scale, scale_inferred=options.scale is None, warnings=tuple(warnings))


def _common_scale(readings: list[ParsedFile]) -> tuple[Scale, list[str]]:
    def place(index: int) -> str:
        reading, number = [(reading, number) for reading in readings for number in reading.numbers][index]
        return f"{reading.score_place} {number}"

    scale, doubts = infer_scale([score for reading in readings for score in reading.pairs.scores or ()], place)
    for reading in readings:
        scores = reading.pairs.scores or ()
        if scale[1] > 1 and len(scores) >= 20 and min(scores) < max(scores) <= 1:
            raise ClinsimError(
                f"{reading.name} has no score above 1, but other files do, so they seem to be on different scales. "
                "Rescale it, or confirm that they share one with --scale"
            )
    return scale, doubts


def _join(shards: list[ParsedFile]) -> Pairs:
    parts = [shard.pairs for shard in shards]
    if len({part.scores is None for part in parts}) > 1:
        unscored = next(shard.name for shard in shards if shard.pairs.scores is None)
        raise ClinsimError(f"{unscored} has no scores, but the other files of its split do")
    return Pairs(
        tuple(pair for part in parts for pair in part.texts),
        tuple(score for part in parts for score in part.scores or ()) or None,
        tuple(group for part in parts for group in part.groups or ()) or None,
    )


def download_tables(address: str, score_factor: float = 1) -> dict[str, Table]:
    """The splits of `ID` or `ID:CONFIG`. A set with one split has only "train" or only "test"."""
    datasets = require("datasets", "Reading a hub data set")
    # Left on, these tell hosts other than the hub which set is loaded. The environment is read only at import.
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = datasets.config.USE_PARQUET_EXPORT = False
    repository, _, config = address.partition(":")
    try:
        loaded = datasets.load_dataset(repository, config or None)
    except Exception as error:  # noqa: BLE001 - datasets, the hub client and their HTTP libraries share no base class
        # Past the download, a message can quote the rows that failed to parse.
        quotable = isinstance(error, OSError) or str(error).startswith(("Config name", "BuilderConfig"))
        reason = str(error).strip().partition("\n")[0] if quotable else type(error).__name__
        raise ClinsimError(
            f"cannot load {address} from the hub ({reason}). Check the id (hf:ID or hf:ID:CONFIG), give --data a "
            "local file or folder, or run `distill fetch --to DIR` where there is a network and add --models DIR"
        ) from None
    tables = {}
    for name, rows in loaded.items():
        for split in splits_named(name)[:1] or (["train"] if len(loaded) == 1 else []):
            if split in tables:
                raise ClinsimError(f"{address} has more than one {split} split; save the ones you want in a folder")
            tables[split] = Table(f"{address} {name}", "hub", "row", _rows(rows, score_factor), rows.column_names)
    if not tables:
        raise ClinsimError(f"{address} has no train, validation or test split; save the ones you want in a folder")
    return tables


def _rows(split: Any, score_factor: float) -> Iterator[Row]:
    for number, record in enumerate(split, 1):
        if score_factor != 1:
            record["score"] = round(record["score"] * score_factor, 5)  # drops the noise of float32 and of the product
        yield Row(number, [to_cell(value) for value in record.values()])


def save_table(table: Table, path: Path) -> None:
    """Every column is kept, so that --columns and --group-by mean the same on the copy."""
    with path.open("w", encoding="utf-8") as file:
        for row in table.rows:
            cells = ([] if cell is None else cell for cell in row.cells)  # a list reads back as None
            file.write(json.dumps(dict(zip(table.keys or (), cells, strict=True))) + "\n")
