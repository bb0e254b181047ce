"""Everything that a person reads about a run, built from `Results` alone."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from clinsim.errors import ClinsimError
from distill.report.chart import notice_of
from distill.report.compress import CompressPresenter
from distill.report.documents import draw_pictures, to_html, to_markdown
from distill.report.latex import to_latex
from distill.report.pairs import AgreementPresenter, PairPresenter
from distill.report.presenter import Presenter
from distill.report.search import SearchPresenter
from distill.report.table import to_csv
from distill.report.terminal import summarize
from distill.results import Results

PRESENTERS: dict[str, type[Presenter]] = {
    "labelled": PairPresenter,
    "agreement": AgreementPresenter,
    "search": SearchPresenter,
    "compress": CompressPresenter,
}


def presenter_of(results: Results) -> Presenter:
    if results.presenter not in PRESENTERS:
        raise ClinsimError(f"This clinsim has no report for the task {results.task!r}. Upgrade to read that run.")
    return PRESENTERS[results.presenter](results)


def print_summary(results: Results, folder: Path) -> None:
    """Prints a short table, any failures, the recommendation, the report's path and a command to paste."""
    summarize(presenter_of(results), folder)


def write_report(results: Results, folder: Path, only: Collection[str] | None = None) -> None:
    """Writes report.html, report.md, the figures and the tables. The same results give the same bytes.

    `only` names the points, or whole series, that the figures and tables keep. The verdict stays the whole run's.
    """
    presenter, kept = presenter_of(results), None if only is None else _points_named(results, only)
    every_table = [
        replace(table, rows=[row for row in table.rows if kept is None or row.point.id in kept])
        for table in presenter.tables()
    ]
    filled = [table for table in every_table if table.rows]
    pictures, figures = draw_pictures(presenter, kept)
    texts = {
        "report.html": to_html(presenter, pictures, filled, figures.get("bands.svg")),
        "report.md": to_markdown(presenter, pictures, filled, "bands.svg" in figures),
    }
    for table in filled:
        texts[f"tables/{table.name}.csv"] = to_csv(table)
        texts[f"tables/{table.name}.tex"] = to_latex(table, notice_of(results))
    # A file name that is not UTF-8 reaches us with surrogates in it.
    files = {name: text.encode(errors="replace") for name, text in texts.items()}
    files |= figures | {name: content for picture in pictures for name, content in picture.files.items()}

    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _points_named(results: Results, names: Collection[str]) -> set[str]:
    known = dict.fromkeys(name for point in results.points for name in (point.series, point.id))
    if unknown := [name for name in names or [""] if name not in known]:
        raise ClinsimError(f"The run has no point or model {unknown[0]!r}. Choose among: {', '.join(known)}.")
    return {point.id for point in results.points if point.id in names or point.series in names}
