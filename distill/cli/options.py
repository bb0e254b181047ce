"""The flags that settle how a file of pairs is read, shared by every command that reads one."""

from pathlib import Path
from typing import Annotated

import typer

from clinsim.data import ReadOptions, parse_scale

_PANEL = "Reading data"
SEARCH_PANEL = "Search"

ColumnsOption = Annotated[
    str | None,
    typer.Option(
        "--columns",
        metavar="FIRST,SECOND,SCORE",
        help="Columns of the two sentences and the score, as names or positions from 1. Several scores are averaged.",
        rich_help_panel=_PANEL,
    ),
]
ScaleOption = Annotated[
    str | None,
    typer.Option(
        "--scale",
        metavar="LOW-HIGH",
        help="The scores' range, such as 0-5. Inferred if not given.",
        rich_help_panel=_PANEL,
    ),
]
EncodingOption = Annotated[
    str | None,
    typer.Option(
        "--encoding",
        metavar="NAME",
        help="The text's encoding. UTF-8, UTF-16 and Windows-1252 are detected.",
        rich_help_panel=_PANEL,
    ),
]
GroupByOption = Annotated[
    str | None,
    typer.Option(
        "--group-by",
        metavar="COLUMN",
        help="Keep pairs that share this column's value, such as a patient id, in one split.",
        rich_help_panel=_PANEL,
    ),
]
SkipBadRowsOption = Annotated[
    bool,
    typer.Option("--skip-bad-rows", help="Count bad rows and go on, instead of stopping.", rich_help_panel=_PANEL),
]
SearchOption = Annotated[
    str | None,
    typer.Option(
        "--search",
        metavar="DIR",
        help="A corpus with any queries and judgments, as BEIR or TREC lays them out; or sample.",
        rich_help_panel=SEARCH_PANEL,
    ),
]
FirstStageOption = Annotated[
    Path | None,
    typer.Option(
        "--first-stage",
        metavar="FILE",
        help="Your own engine's hits, as a TREC run. By default the first stage is BM25.",
        rich_help_panel=SEARCH_PANEL,
    ),
]


def read_options(
    columns: str | None,
    scale: str | None,
    encoding: str | None,
    group_by: str | None = None,
    skip_bad_rows: bool = False,
) -> ReadOptions:
    return ReadOptions(columns, None if scale is None else parse_scale(scale), encoding, group_by, skip_bad_rows)
