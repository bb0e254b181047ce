"""The `distill` command. Each command imports its work only when chosen, so that `--help` is instant."""

import sys
from typing import Annotated, NoReturn

import typer

from clinsim import __version__
from clinsim.errors import ClinsimError, is_full_disk
from distill.cli import comparing, data, deploy, exporting, store, study

app = typer.Typer(
    help="Compress clinical sentence-similarity models, and measure what each step buys on one CPU core.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they print local variables, which hold sentences
)
app.command("run")(study.study)
app.command("fetch", help=study.FETCH_HELP)(study.study)
app.add_typer(exporting.app, name="export")
for command in (
    study.report,
    comparing.compare,
    data.data,
    deploy.score,
    deploy.evaluate,
    deploy.bench,
    deploy.rerank,
    deploy.serve,
):
    app.command()(command)
app.add_typer(store.app, name="store")

_OURS = ("clinsim", "distill", "baselines", "export")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"clinsim {__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        app(arguments, prog_name="distill", obj=["distill", *arguments])
    except ClinsimError as error:
        _fail(str(error))
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] in _OURS:
            raise
        _fail(f"This command needs {error.name}, which the light install leaves out. Use the full install.")
    except Exception as error:
        file = getattr(error, "filename2", None) or getattr(error, "filename", None)  # a copy's target is the second
        if is_full_disk(error):
            disk = f"The disk that holds {file}" if file else "The disk"
            _fail(f"{disk} is full. Free some space and repeat the command: finished steps are kept.")
        if not isinstance(error, OSError):
            raise
        _fail(f"{file or 'A file'} cannot be used: {error.strerror or error}. Check the path and its permissions.")


def _fail(message: str) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(2)
