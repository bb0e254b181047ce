"""The `distill` command of the full install: the runtime's commands, and those that train."""

import sys

from clinsim.cli.app import new_app
from clinsim.cli.exits import plain_errors
from distill.cli import comparing, compress, exporting, store, study

app = new_app("Compress clinical sentence-similarity models, and measure what each step buys on one CPU core.")
app.command()(compress.compress)
app.command("run")(study.study)
app.command("fetch", help=study.FETCH_HELP)(study.study)
app.command()(study.report)
app.command()(comparing.compare)
app.add_typer(exporting.app, name="export")
app.add_typer(store.app, name="store")


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    with plain_errors(distribution="clinsim"):
        app(arguments, prog_name="distill", obj=["distill", *arguments])
