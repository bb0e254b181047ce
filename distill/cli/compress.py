"""`distill compress`."""

from pathlib import Path
from typing import Annotated

import typer

from clinsim.cli.options import (
    ColumnsOption,
    EncodingOption,
    FirstStageOption,
    GroupByOption,
    ScaleOption,
    SearchOption,
    SkipBadRowsOption,
)
from distill.cli.study import VerifierOption, conduct, config_from, option

_MODEL = "A trained cross-encoder or sentence encoder: a Hugging Face id or a folder."
_KEEP = "The least Spearman with the original, within a held-out query."


def compress(
    context: typer.Context,
    model: Annotated[str, typer.Argument(metavar="MODEL", help=_MODEL)],
    search: SearchOption = None,
    first_stage: FirstStageOption = None,
    text: Annotated[
        list[str] | None, option("Text like that which the model reads, a passage a line.", "FILE|DIR")
    ] = None,
    data: Annotated[str | None, option("Labelled pairs: a file, a folder of splits, or a name.", "NAME|PATH")] = None,
    keep: Annotated[float | None, option(_KEEP, "X", "0.95, unless labels or a budget choose")] = None,
    budget_ms: Annotated[float | None, option("Choose the best bundle that reranks in this time.", "MS")] = None,
    candidates: Annotated[int | None, option("Candidates to rerank for a query.", "N", "100")] = None,
    prune: Annotated[
        str | None, option("The sizes to try, or none. 3 keeps a third of the work.", "N,N", "1.5,2,3,5")
    ] = None,
    clinical: Annotated[bool | None, option("Add rules that lower the scores of texts that conflict.")] = None,
    verify: Annotated[bool | None, option("Add those, and an inference model that reads the best pairs.")] = None,
    verifier: VerifierOption = None,
    lexicon: Annotated[list[str] | None, option("Your own drugs, abbreviations and synonyms.", "FILE")] = None,
    probes: Annotated[list[str] | None, option("Your own probes to report on. They choose nothing.", "FILE")] = None,
    out: Annotated[Path | None, option("The run folder.", "DIR", "runs/DATA-MODEL-compress")] = None,
    device: Annotated[str | None, option("Where to prune: auto, cpu, cuda, cuda:N or mps.", "NAME", "auto")] = None,
    config: Annotated[Path | None, option("Further settings in YAML. Flags override it.", "FILE")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the steps and their times, and stop.")] = False,
    models: Annotated[Path | None, option("A folder made by `distill fetch`.", "DIR")] = None,
    offline: Annotated[bool | None, option("Open no connection.")] = None,
    columns: ColumnsOption = None,
    scale: ScaleOption = None,
    encoding: EncodingOption = None,
    group_by: GroupByOption = None,
    skip_bad_rows: SkipBadRowsOption = False,
) -> None:
    """Make your model faster with no training: quantize it, prune it on your text, and measure what it keeps."""
    flags = {name: value for name, value in context.params.items() if name != "model"}
    conduct(config_from(flags | {"compress": True, "trained_teacher": model}), context.obj, dry_run)
