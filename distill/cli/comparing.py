"""`distill compare`: two runs on one test set, with paired intervals."""

from pathlib import Path
from typing import Annotated

import typer

from clinsim.cli.options import (
    ColumnsOption,
    EncodingOption,
    GroupByOption,
    ScaleOption,
    SkipBadRowsOption,
    read_options,
)


def compare(
    first: Annotated[Path, typer.Argument(metavar="RUN_A", help="The --out folder of a finished run.")],
    second: Annotated[Path, typer.Argument(metavar="RUN_B", help="Another, with the same test set.")],
    data: Annotated[
        str | None, typer.Option(metavar="NAME|PATH", help="Their data, for a run folder with no resamples.npz.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object in place of the table.")] = False,
    columns: ColumnsOption = None,
    scale: ScaleOption = None,
    encoding: EncodingOption = None,
    group_by: GroupByOption = None,
    skip_bad_rows: SkipBadRowsOption = False,
) -> None:
    """Compare two runs' recommended bundles, and the points that they share, on the same test set."""
    from clinsim.data import load_dataset
    from distill.study.measuring.two_runs import compare_runs

    dataset = load_dataset(data, read_options(columns, scale, encoding, group_by, skip_bad_rows)) if data else None
    comparison = compare_runs(first, second, dataset)
    print(comparison.model_dump_json(indent=1) if as_json else "\n".join(comparison.lines()))
