"""Writes the report's files into a run folder."""

from pathlib import Path

from clinsim.files import replacing
from clinsim.report.chart import plan_chart
from clinsim.report.compression_tables import tables
from clinsim.report.latex import to_latex
from clinsim.report.markdown import to_markdown
from clinsim.report.page import to_html
from clinsim.report.print_figure import render_figures
from clinsim.report.search_figures import search_pictures
from clinsim.report.search_tables import search_tables
from clinsim.report.spreadsheet import to_csv
from clinsim.results import Results


def write_report(results: Results, folder: Path) -> None:
    """Writes report.html, report.md, the plot and the tables. The same results give the same bytes."""
    if first_stage := results.first_stage:  # its pictures take the chart's place
        chart, pictures = plan_chart(results.model_copy(update={"points": []})), search_pictures(results, first_stage)
        every_table = search_tables(results, first_stage)
        figures = {f"{one.name}.{extension}": file for one in pictures for extension, file in one.files.items()}
    else:
        chart, pictures, every_table = plan_chart(results), [], tables(results)
        figures = render_figures(chart)
    filled = [table for table in every_table if table.rows]
    texts = {
        "report.html": to_html(results, chart, filled, figures.get("bands.svg"), pictures),
        "report.md": to_markdown(results, chart, filled, pictures),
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
