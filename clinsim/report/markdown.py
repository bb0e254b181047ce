"""report.md: the same report as the page, for a repository or a ticket."""

import re
from collections.abc import Sequence
from pathlib import Path

from clinsim.report.advice import MODEL_LABELLED, advise, cautions, score_command, search_warning
from clinsim.report.before_after import BeforeAfter, before_after
from clinsim.report.formatting import one_line
from clinsim.report.pictures import Picture
from clinsim.report.remarks import byline, failure_notice, remarks
from clinsim.report.side_tables import probe_warning
from clinsim.report.table import Table
from clinsim.results import Results
from clinsim.runtime.card import MARKUP


def escape(text: str) -> str:
    text = MARKUP.sub(r"\\\g<0>", one_line(text))
    return re.sub(r"^(\d+(?=[.)] )|(?=[-+] |--))", r"\1\\", text)  # what would open a list or a rule


def to_markdown(results: Results, pictures: Sequence[Picture], tables: list[Table], has_bands: bool) -> str:
    advice = advise(results)
    blocks = [f"**{escape(advice.verdict)}**: {escape(advice.grounds)}"]
    if change := before_after(results):
        blocks += _before_after(change)
    if advice.point and advice.point.bundle:
        bundle = one_line(advice.point.bundle)
        blocks += [
            f"The bundle is {escape(bundle)}. Try it from the run's folder:",
            f"    {score_command(Path(bundle))}",
        ]
        if untested := search_warning(results, Path(bundle)):
            blocks += [escape(untested[0]), f"    {untested[1]}"]
    blocks += map(escape, cautions(results))
    if not results.first_stage and (warning := probe_warning(advice.point)):
        blocks.append(escape(warning))
    if results.data.model_labelled:
        blocks.append(f"> **{MODEL_LABELLED}**")
    blocks += [escape(line) for line in (failure_notice(results), byline(results)) if line]
    for one in pictures:
        blocks += [f"## {one.title}", f"![{one.title}]({one.name}.svg)", escape(one.caption)]
    for table in tables:
        content = [escape(table.caption), _table(table)]
        if table.name == "bands" and has_bands:
            content.insert(0, "![The next table, as bars](bands.svg)")
        if table.folded:
            content = ["<details><summary>Show the table</summary>", *content, "</details>"]
        blocks += [f"## {table.title}", *content]
    for section in remarks(results):
        blocks += [f"## {section.title}", "\n".join(f"- {escape(item)}" for item in section.items)]
    return "\n\n".join(blocks) + "\n"


def _before_after(change: BeforeAfter) -> list[str]:
    lines = [
        ["", escape(f"Before: {change.before.label}"), escape(f"After: {change.after.label}"), "Change"],
        [":--", "--:", "--:", "--:"],
        *([escape(cell) for cell in (one.name, one.before, one.after, one.change)] for one in change.facts),
    ]
    return [_grid(lines), f"**Gained:** {escape(change.gained)}", f"**Given up:** {escape(change.given_up)}"]


def _table(table: Table) -> str:
    lines = [
        ["Model", *(escape(column.header) for column in table.columns)],
        [":--", *("--:" if column.numeric else ":--" for column in table.columns)],
    ]
    for group in table.groups:
        for row in group:
            lines.append([escape(row.model) if row is group[0] else "", *map(escape, row.texts)])
    return _grid(lines)


def _grid(lines: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
