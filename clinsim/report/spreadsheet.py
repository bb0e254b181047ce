"""Tables as CSV, with figures unrounded and no text that a spreadsheet would run."""

import csv
import io

from clinsim.report.formatting import one_line
from clinsim.report.table import Table, Value


def to_csv(table: Table) -> str:
    header: list[Value] = ["Point", "Model"]
    for column in table.columns:
        name = one_line(column.header)
        header += [f"{name}, low", f"{name}, high"] if column.kind == "range" else [name]
    lines = [header]
    for row in table.rows:
        line: list[Value] = [row.point.id, row.model]
        for column, value in zip(table.columns, row.values, strict=True):
            if isinstance(value, tuple):
                line += value
            else:
                line += [None, None] if column.kind == "range" else [value]
        lines.append(line)
    text = io.StringIO()
    # Quoting all text keeps a sentence in one cell where the locale splits at semicolons.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows([_inert(value) for value in line] for line in lines)
    return text.getvalue()


def _inert(value: Value) -> Value:
    if isinstance(value, str) and (value.startswith(("\t", "\r")) or value.lstrip().startswith(("=", "+", "-", "@"))):
        return f"'{value}"
    return value
