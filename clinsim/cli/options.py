"""The flags that several commands share. Each takes its name from the parameter that it annotates."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from clinsim.data import ReadOptions, parse_scale
from clinsim.errors import ClinsimError

DATA_HELP = "A file, a folder of splits, sample, stsb, biosses, mqp or hf:ID."

_reading = partial(Option, rich_help_panel="Reading data")
searching = partial(Option, rich_help_panel="Search")


def _checked_budget(budget_ms: float | None) -> float | None:
    if budget_ms is not None and not 0 < budget_ms < float("inf"):
        raise ClinsimError(f"--budget-ms must be a number above 0, not {budget_ms:g}.")
    return budget_ms


budget = partial(Option, metavar="MS", help="The time allowed for one query.", callback=_checked_budget)

BundleArgument = Annotated[Path, Argument(metavar="BUNDLE", help="A folder under a run's bundles/.")]
ThreadsOption = Annotated[int, Option(min=1, metavar="N", help="CPU threads to score on.")]
ExactOption = Annotated[
    bool, Option("--exact", help="Score one input at a time, so that batch mates cannot move a score. Slower.")
]
WindowsOption = Annotated[
    bool | None,
    Option(
        "--windows/--no-windows",
        help="Read all of a text past the model's limit, as windows, or cut it.",
        show_default="a rerank reads its best sentences",
    ),
]
MaxTokensOption = Annotated[
    int | None, Option(min=1, metavar="N", help="Read only a candidate's best sentences, up to so many tokens.")
]
StrictnessOption = Annotated[
    float | None,
    Option(metavar="X", help="How much conflicts cost in a clinical bundle, from 0.", show_default="its own"),
]
DeadlineOption = Annotated[
    float | None, budget(help="Stop scoring candidates at this deadline. By default there is none.")
]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON object.")]
ModelsOption = Annotated[Path | None, Option(metavar="DIR", help="A folder made by `distill fetch`.")]
OfflineOption = Annotated[bool, Option("--offline", help="Never download.")]

_COLUMNS = "Columns of the two sentences and the score, as names or positions from 1. Several scores are averaged."
ColumnsOption = Annotated[str | None, _reading(metavar="FIRST,SECOND,SCORE", help=_COLUMNS)]
ScaleOption = Annotated[
    str | None, _reading(metavar="LOW-HIGH", help="The scores' range, such as 0-5. Inferred if not given.")
]
EncodingOption = Annotated[
    str | None, _reading(metavar="NAME", help="The files' encoding, such as cp1252, where it is not UTF-8 or UTF-16.")
]
_GROUP_BY = "Keep pairs that share this column's value in one split, or none. By default, a patient's or query's id."
GroupByOption = Annotated[str | None, _reading(metavar="COLUMN", help=_GROUP_BY)]
SkipBadRowsOption = Annotated[bool, _reading("--skip-bad-rows", help="Count bad rows and go on, instead of stopping.")]

_SEARCH = "A corpus with any queries and judgments, as BEIR or TREC lays them out; or sample."
SearchOption = Annotated[str | None, searching(metavar="DIR", help=_SEARCH)]
_FIRST_STAGE = "Your own engine's hits, as a TREC run or a table. By default the first stage is BM25."
FirstStageOption = Annotated[Path | None, searching(metavar="FILE", help=_FIRST_STAGE)]


def read_options(
    columns: str | None,
    scale: str | None,
    encoding: str | None,
    group_by: str | None = None,
    skip_bad_rows: bool = False,
) -> ReadOptions:
    parsed = None if scale is None else parse_scale(scale)
    return ReadOptions(columns=columns, scale=parsed, encoding=encoding, group_by=group_by, skip_bad_rows=skip_bad_rows)
