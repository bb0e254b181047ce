"""`distill export onnx` and `distill export quantize`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from clinsim.cli.options import (
    ColumnsOption,
    EncodingOption,
    GroupByOption,
    ScaleOption,
    SkipBadRowsOption,
    read_options,
)

app = typer.Typer(help="Turn a trained model into an ONNX bundle, or a bundle into int8.", no_args_is_help=True)

OutOption = Annotated[Path, typer.Option(metavar="DIR", help="The bundle's folder.")]


@app.command()
def onnx(
    model: Annotated[str, typer.Argument(help="RUN_DIR:POINT_ID, or a trained model's hub id or folder.")],
    out: OutOption,
    activation: Annotated[
        Literal["sigmoid", "identity"] | None,
        typer.Option(help="For another's cross-encoder. By default, what its config declares, or else a sigmoid."),
    ] = None,
    scale: Annotated[
        str | None, typer.Option(metavar="LOW-HIGH", help="The range of that cross-encoder's scores.")
    ] = None,
    offline: Annotated[bool, typer.Option("--offline", help="Open no connection.")] = False,
) -> None:
    """Write a float bundle, and check it against the model from raw text to score."""
    from clinsim.data import parse_scale
    from distill.exporting import export_model

    print(export_model(model, out, activation, parse_scale(scale) if scale else None, offline))


@app.command()
def quantize(
    bundle: Annotated[Path, typer.Argument(help="A float bundle.")],
    out: OutOption,
    data: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|PATH",
            help="Scored pairs, whose dev split checks int8. By default it is checked against the float bundle.",
        ),
    ] = None,
    max_drop: Annotated[
        float | None,
        typer.Option(
            metavar="PEARSON",
            help="The most that int8 may lose; by default 0.005. With --data, static int8 is then tried too.",
        ),
    ] = None,
    columns: ColumnsOption = None,
    scale: ScaleOption = None,
    encoding: EncodingOption = None,
    group_by: GroupByOption = None,
    skip_bad_rows: SkipBadRowsOption = False,
) -> None:
    """Write an int8 bundle, and print its size, speed and scores beside the float one's."""
    from clinsim.data import load_scored
    from export.guard import quantize_and_compare

    options = read_options(columns, scale, encoding, group_by, skip_bad_rows)
    pairs = load_scored(data, options, split="dev")[0] if data else None
    print("\n".join(quantize_and_compare(bundle, out, pairs, max_drop)))
