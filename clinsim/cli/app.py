"""The `distill` command, to which the full install adds the commands that train."""

from typing import Annotated

import typer

from clinsim import ClinsimError, __version__
from clinsim.cli.commands import bench, data, dedupe, evaluate, rerank, score, serve

FULL_COMMANDS = ("compress", "run", "fetch", "report", "compare", "export", "store")
_GET_FULL = "In a clone, run: pip uninstall clinsim-runtime && pip install ."


def _print_version(asked: bool) -> None:
    if asked:
        print(f"clinsim {__version__}")
        raise typer.Exit


def new_app(summary: str) -> typer.Typer:
    # Pretty exceptions print local variables, which hold sentences.
    app = typer.Typer(help=summary, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    version_flag = typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")

    @app.callback()
    def before_any_command(version: Annotated[bool, version_flag] = False) -> None:
        pass

    for command in (data, score, evaluate, bench, rerank, dedupe, serve):
        app.command()(command)
    return app


def runtime_app() -> typer.Typer:
    app = new_app(f"Use a clinsim bundle on a CPU. Studies and exports need the full clinsim. {_GET_FULL}")
    any_arguments = {"allow_extra_args": True, "ignore_unknown_options": True}
    for name in FULL_COMMANDS:
        app.command(name, hidden=True, add_help_option=False, context_settings=any_arguments)(_refuse)
    return app


def _refuse(context: typer.Context) -> None:
    raise ClinsimError(f"`distill {context.info_name}` needs the full clinsim, and this is its runtime. {_GET_FULL}")
