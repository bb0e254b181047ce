"""The summary that ends a run on standard output."""

import os
import shutil
import sys
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from clinsim.display import one_line
from distill.points import Point
from distill.report import formatting as fmt
from distill.report.presenter import Presenter, TerminalTable, failures, score_command

WIDTH = 80
_WIDEST_CELL = 12


def summarize(presenter: Presenter, folder: Path) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = min(console.width, WIDTH)
    with console.capture() as summary:
        _print(presenter, folder, console)
    # A name that the terminal cannot encode must not crash a finished run.
    console.file.write(summary.get().encode(console.encoding, "replace").decode(console.encoding))


def _print(presenter: Presenter, folder: Path, console: Console) -> None:
    results, advice = presenter.results, presenter.advice()
    bundle = folder / advice.point.bundle if advice.point and advice.point.bundle else None
    if results.points:
        console.print("", _table(presenter.terminal_table(), presenter.chosen), "")
    for failure in failures(results):
        console.print(Text(failure, "red"))
    if results.data.model_labelled:
        console.print(Text(fmt.MODEL_LABELLED, "yellow"))
    if results.failures or results.data.model_labelled:
        console.print()
    console.print(Text.assemble((advice.verdict, "bold"), ": ", advice.grounds))
    for caution in presenter.cautions(folder, _program())[0]:
        console.print(caution.text)
        if caution.command:  # `out` never wraps, so that it can be copied whole
            console.out(f"  {caution.command}")
    console.out(f"\nReport: {folder / 'report.html'}")
    if bundle:
        console.out(score_command(bundle, _program()))


def _table(shown: TerminalTable, recommended: Point | None) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column("Model", overflow="fold")
    for place, header in enumerate(shown.headers):
        width = max(len(text) for text in (*header.split("\n"), *(cells[place] for *_, cells in shown.rows)))
        table.add_column(header, justify="left" if header == "Variant" else "right", width=min(width, _WIDEST_CELL))
    models: list[tuple[str, list[list[Text]]]] = []
    for name, point, cells in shown.rows:
        if name:
            models.append((one_line(name), []))
        style = "bold green" if point and point is recommended else ""
        models[-1][1].append([Text(cell.replace(fmt.MISSING, "-"), style) for cell in cells])
    for name, lines in models:  # one row for a model, or a name that wraps would part its variants
        table.add_row(Text(name), *(Text("\n").join(column) for column in zip(*lines, strict=True)))
    return table


def _program() -> str:
    """How the user's shell can reach this script: `make demo` runs it from a venv that is not on PATH."""
    script = Path(sys.argv[0] if sys.argv else "")
    on_path = shutil.which("distill")
    if script.name != "distill" or (on_path and Path(on_path).resolve() == script.resolve()):
        return "distill"
    script = script.parent.resolve() / script.name
    if not script.is_relative_to(Path.cwd()):
        return str(script)
    relative = str(script.relative_to(Path.cwd()))
    return relative if os.sep in relative else f".{os.sep}{relative}"
