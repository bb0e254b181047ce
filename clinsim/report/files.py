"""Writes the report's files into a run folder."""

from pathlib import Path

from clinsim.files import replacing
from clinsim.report.chart import plan_chart
from clinsim.report.compression_tables import tables
from clinsim.report.latex import to_latex
from clinsim.report.markdown import to_markdown
from clinsim.report.page import to_html
from clinsim.report.print_figure import render_figures
from clinsim.report.spreadsheet import to_csv
from clinsim.results import Results


def write_report(results: Results, folder: Path) -> None:
    """Writes report.html, report.md, the plot and the tables. The same results give the same bytes."""
    chart = plan_chart(results)
    every_table = tables(results)
    filled = [table for table in every_table if table.rows]
    figures = render_figures(chart)
    texts = {
        "report.html": to_html(results, chart, filled, figures.get("bands.svg")),
        "report.md": to_markdown(results, chart, filled),
    }
    for table in filled:
        texts[f"tables/{table.name}.csv"] = to_csv(table)
        texts[f"tables/{table.name}.tex"] = to_latex(table, chart.notice)
    # A file name that is not UTF-8 reaches us with surrogates in it.
    files = {name: text.encode(errors="replace") for name, text in texts.items()}
    files |= figures

    for name, content in files.items():
        with replacing(folder / name) as draft:
            draft.write_bytes(content)
    # A table from an earlier run in this folder would be wrong now, and may hold sentences.
    for table in every_table:
        if not table.rows:
            (folder / "tables" / f"{table.name}.csv").unlink(missing_ok=True)
            (folder / "tables" / f"{table.name}.tex").unlink(missing_ok=True)
