"""The `distill` command. Each command imports its work only when chosen, so that `--help` is instant."""

import importlib
import sys

import typer

from clinsim.errors import ClinsimError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def _root() -> None:
    """Compress clinical sentence-similarity models, and measure what each step buys on one CPU core."""


def main(arguments: list[str] | None = None) -> None:
    for name in ("data",):
        importlib.import_module(f"distill.cli.{name}")
    try:
        app(arguments, prog_name="distill")
    except ClinsimError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
