"""Writes the report's files into a run folder."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from clinsim.errors import ClinsimError
from clinsim.files import replacing
from clinsim.report.chart import notice_of
from clinsim.report.compression_tables import tables
from clinsim.report.latex import to_latex
from clinsim.report.markdown import to_markdown
from clinsim.report.page import to_html
from clinsim.report.pictures import draw_pictures
from clinsim.report.search_tables import search_tables
from clinsim.report.spreadsheet import to_csv
from clinsim.results import Results


def write_report(results: Results, folder: Path, only: Collection[str] | None = None) -> None:
    """Writes report.html, report.md, the figures and the tables. The same results give the same bytes.

    `only` names the points, or whole series, that the figures and tables keep. The verdict stays the whole run's.
    """
    kept = None if only is None else _points_named(results, only)
    every_table = [
        replace(table, rows=[row for row in table.rows if kept is None or row.point.id in kept])
        for table in (search_tables(results, results.first_stage) if results.first_stage else tables(results))
    ]
    filled = [table for table in every_table if table.rows]
    pictures, figures = draw_pictures(results, kept)
    texts = {
        "report.html": to_html(results, pictures, filled, figures.get("bands.svg")),
        "report.md": to_markdown(results, pictures, filled, "bands.svg" in figures),
    }
    for table in filled:
        texts[f"tables/{table.name}.csv"] = to_csv(table)
        texts[f"tables/{table.name}.tex"] = to_latex(table, notice_of(results))
    # A file name that is not UTF-8 reaches us with surrogates in it.
    files = {name: text.encode(errors="replace") for name, text in texts.items()}
    files |= figures | {name: content for picture in pictures for name, content in picture.files.items()}

    for name, content in files.items():
        with replacing(folder / name) as draft:
            draft.write_bytes(content)
    # A table from an earlier run in this folder would be wrong now, and may hold sentences.
    for table in every_table:
        if not table.rows:
            (folder / "tables" / f"{table.name}.csv").unlink(missing_ok=True)
            (folder / "tables" / f"{table.name}.tex").unlink(missing_ok=True)


def _points_named(results: Results, names: Collection[str]) -> set[str]:
    known = dict.fromkeys(name for point in results.points for name in (point.series, point.id))
    if unknown := [name for name in names if name not in known] or [""] * (not names):
        raise ClinsimError(f"The run has no point or model {unknown[0]!r}. Choose among: {', '.join(known)}.")
    return {point.id for point in results.points if point.id in names or point.series in names}
