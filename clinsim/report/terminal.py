"""The summary that ends a run on standard output."""

import os
import shutil
import sys
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from clinsim.report import formatting as fmt
from clinsim.report.advice import MODEL_LABELLED, advise, score_command
from clinsim.report.ladders import full_label, ladders
from clinsim.report.remarks import failures
from clinsim.results import Point, Results

WIDTH = 80


def print_summary(results: Results, folder: Path) -> None:
    """Prints a short table, any failures, the recommendation, the report's path and a command to paste."""
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = min(console.width, WIDTH)
    advice = advise(results)

    def printable(text: str) -> str:
        return text.replace(fmt.MISSING, "-").encode(console.encoding, "replace").decode(console.encoding)

    if results.points:
        budget = fmt.milliseconds(results.budget_ms)
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        table.add_column("Model", overflow="fold")
        table.add_column("Variant", no_wrap=True)
        for header in ("Test\nPearson", f"Pairs in\n{budget}", f"Reranks in\n{budget}", "MB"):
            table.add_column(header, justify="right", no_wrap=True)
        for ladder in ladders(results):
            shown = [point for point in ladder if point in (ladder[-1], advice.point) or _is_reference(point)]
            for point in shown:
                cells = [full_label(results, point) if point is shown[0] else "", *_figures(point)]
                style = "bold green" if point.id == results.recommended else None
                table.add_row(*(Text(printable(cell)) for cell in cells), style=style)
        console.print()
        console.print(table)
        console.print()
    for failure in failures(results):
        console.print(Text(printable(failure), "red"))
    if results.data.model_labelled:
        console.print(Text(MODEL_LABELLED, "yellow"))
    if results.failures or results.data.model_labelled:
        console.print()
    console.print(Text.assemble((printable(advice.verdict), "bold"), ": ", printable(advice.grounds)))
    console.print()
    # `out` never wraps, so that the path and the command can be copied whole.
    console.out(printable(f"Report: {folder / 'report.html'}"))
    if advice.point and advice.point.bundle:
        console.out(printable(score_command(folder / advice.point.bundle, _program())))


def _is_reference(point: Point) -> bool:
    """The rung that the recommendation's speed is compared with."""
    return point.role == "teacher" and point.variant == "torch"


def _figures(point: Point) -> list[str]:
    speeds = [fmt.amount(point.pairs_in_budget), fmt.count(point.rerank_in_budget)]
    return [point.variant, fmt.score(point.test.pearson), *speeds, fmt.amount(point.size_mb)]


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
