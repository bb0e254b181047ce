"""`distill data`: see how a data set is understood before spending hours on it."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from distill.cli.options import (
    ColumnsOption,
    EncodingOption,
    GroupByOption,
    ScaleOption,
    SkipBadRowsOption,
    read_options,
)


def data(
    source: Annotated[
        str,
        typer.Argument(metavar="NAME|PATH", help="A file, a folder of splits, sample, stsb, biosses, mqp or hf:ID."),
    ],
    jsonl: Annotated[bool, typer.Option("--jsonl", help="Print the pairs themselves, one JSON object a line.")] = False,
    models: Annotated[Path | None, typer.Option(metavar="DIR", help="A folder made by `distill fetch`.")] = None,
    offline: Annotated[bool, typer.Option("--offline", help="Never download.")] = False,
    columns: ColumnsOption = None,
    scale: ScaleOption = None,
    encoding: EncodingOption = None,
    group_by: GroupByOption = None,
    skip_bad_rows: SkipBadRowsOption = False,
) -> None:
    """Show how a data set is read: columns, splits, scale, duplicates. No sentence is printed without --jsonl."""
    from clinsim.data.sources import read_source
    from clinsim.data.summary import summarize

    options = read_options(columns, scale, encoding, group_by, skip_bad_rows)
    summary = summarize(read_source(source, options, models=models, offline=offline))
    if not jsonl:
        print("\n".join(summary.lines()))
        return
    for record in summary.records():
        print(json.dumps(record))
    for notice in summary.notices():
        print(notice, file=sys.stderr)
