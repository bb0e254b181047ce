"""Data sets on the Hugging Face hub, as tables like any file's."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from clinsim.data.folders import splits_named
from clinsim.data.table import Row, Table, require, to_cell
from clinsim.errors import ClinsimError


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
