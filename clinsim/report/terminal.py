"""The summary that ends a run on standard output."""

import os
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from clinsim.report import formatting as fmt
from clinsim.report.advice import MODEL_LABELLED, advise, cautions, score_command, search_warning
from clinsim.report.ladders import full_label, ladders, teacher_of
from clinsim.report.remarks import failures
from clinsim.report.search_advice import figure_name, reach
from clinsim.report.side_tables import probe_summary
from clinsim.results import Point, Results

WIDTH = 80


def print_summary(results: Results, folder: Path) -> None:
    """Prints a short table, any failures, the recommendation, the report's path and a command to paste."""
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = min(console.width, WIDTH)
    advice = advise(results)
    printable = partial(_printable, console.encoding)
    if results.points:
        console.print()
        console.print(
            _search_table(results, printable) if results.first_stage else _table(results, advice.point, printable)
        )
        console.print()
    for failure in failures(results):
        console.print(Text(printable(failure), "red"))
    if results.data.model_labelled:
        console.print(Text(MODEL_LABELLED, "yellow"))
    if results.failures or results.data.model_labelled:
        console.print()
    console.print(Text.assemble((printable(advice.verdict), "bold"), ": ", printable(advice.grounds)))
    for caution in cautions(results):
        console.print(printable(caution))
    if not results.first_stage and (summary := probe_summary(advice.point)):
        console.print(summary)
    if untested := search_warning(
        results, folder / advice.point.bundle if advice.point and advice.point.bundle else None, _program()
    ):
        console.print(untested[0])
        console.out(printable(f"  {untested[1]}"))
    console.print()
    # `out` never wraps, so that the path and the command can be copied whole.
    console.out(printable(f"Report: {folder / 'report.html'}"))
    if advice.point and advice.point.bundle:
        console.out(printable(score_command(folder / advice.point.bundle, _program())))


def _table(results: Results, advised: Point | None, printable: Callable[[str], str]) -> Table:
    """Each ladder's last rung, and the two points that the recommendation compares."""
    budget = fmt.milliseconds(results.budget_ms)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column("Model", overflow="fold")
    table.add_column("Variant", no_wrap=True)
    for header in (
        "Test\nPearson" if results.has_labels else "Pearson to\nteacher",
        f"Pairs in\n{budget}",
        f"Reranks in\n{budget}",
        "MB",
    ):
        table.add_column(header, justify="right", no_wrap=True)
    compared = (advised, teacher_of(results, advised)) if advised else ()
    for ladder in ladders(results):
        shown = [point for point in ladder if point is ladder[-1] or point in compared]
        rungs = [_figures(point, "bold green" if point.id == results.recommended else "") for point in shown]
        # One row for the ladder, or a name that wraps would part its rungs.
        cells = [Text("\n").join(column) for column in zip(*rungs, strict=True)]
        table.add_row(Text(printable(full_label(results, ladder[0]))), *cells)
    return table


def _search_table(results: Results, printable: Callable[[str], str]) -> Table:
    first_stage = results.first_stage
    assert first_stage is not None
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column("Model", overflow="fold")
    for header in ("Candidates", "p95, ms", figure_name(first_stage, "dev"), figure_name(first_stage, "test")):
        table.add_column(header, justify="right", max_width=12)
    table.add_row(first_stage.name, "", "", fmt.score(first_stage.dev.ndcg10), fmt.score(first_stage.test.ndcg10))
    for point in results.points:
        figures = [reach(point), f"{point.p95_ms:.0f}", fmt.score(point.dev.ndcg10), fmt.score(point.test.ndcg10)]
        style = "bold green" if point.id == results.recommended else ""
        table.add_row(Text(printable(fmt.one_line(point.id))), *figures, style=style)
    return table


def _figures(point: Point, style: str) -> list[Text]:
    speeds = [fmt.amount(point.pairs_in_budget), fmt.count(point.rerank_in_budget)]
    figures = [point.variant, fmt.score(point.test.pearson), *speeds, fmt.amount(point.size_mb)]
    return [Text(figure.replace(fmt.MISSING, "-"), style) for figure in figures]


def _printable(encoding: str, text: str) -> str:
    """A name that the terminal cannot encode must not crash a finished run."""
    return text.encode(encoding, "replace").decode(encoding)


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
