"""CSV, TSV and their kin, split by the csv module.

Left alone, that module lets one stray quote swallow the rows that follow: a fifth of STS-B's test split. So it is
asked for one record at a time, and a line whose quotes do not make a proper record keeps them as text.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, tee
from pathlib import Path

from clinsim.data import limits
from clinsim.data.decoding import numbered_lines
from clinsim.data.names import to_number
from clinsim.data.table import Row, TableKind, filled

Line = tuple[int, str]

_SEPARATORS = {"\t": "tab", ";": "semicolon", "|": "bar", ",": "comma"}  # the rarer in prose wins a tie
_SNIFFED_LINES = 300
_DECLARATION = re.compile(r'"?sep=([\t;|,])"?\s*', re.IGNORECASE)
_LOOSE_CELL = '[{0}](?: *"((?:[^"]|"")*+)" *(?=[{0}\n]|$)|([^{0}\n]*))'  # wholly in quotes, or else as it stands
_TREC_LINE = re.compile(r"\s*\S+\s+Q?0\s+\S+\s+\S")
_HEADER_FIT = 2.0  # above any share of rows
_LOOSE_LINES = 50  # that a record which breaks the rules may span


def read_delimited(path: Path, encoding: str, kind: TableKind) -> tuple[str, Iterator[Row]]:
    """A description of the dialect, and the rows."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.CELL_CHARACTERS))
    sample = list(islice(numbered_lines(path, encoding), _SNIFFED_LINES))
    declared = _DECLARATION.fullmatch(sample[0][1]) if sample else None
    start = 1 if declared else 0
    fits = {separator: _fit(sample[start:], separator, kind) for separator in _SEPARATORS}
    separator = declared[1] if declared else max(fits, key=lambda candidate: fits[candidate][0])
    fit, width = fits[separator]
    if kind.spaced and not declared and _is_spaced(sample, fit, width):
        split = (Row(number, line.split()) for number, line in numbered_lines(path, encoding))
        return "space-separated", (row for row in split if row.cells)

    def rows() -> Iterator[Row]:  # lazy, so that a file past the limits is refused before the pass over its quotes
        lines = islice(numbered_lines(path, encoding), start, None)
        if separator == "\t" and not _tabs_are_quoted(numbered_lines(path, encoding), width):
            yield from (Row(number, line.split("\t")) for number, line in lines)
        else:
            yield from (Row(number, cells) for number, cells, _ in _records(lines, separator, width))

    return f"{_SEPARATORS[separator]}-separated", (row for row in rows() if len(row.cells) > 1 or not row.blank)


def read_column(path: Path, encoding: str) -> Iterator[Row]:
    """A file of one column: quotes wrap its cells, and nothing separates them."""
    return (Row(number, cells) for number, cells, _ in _records(numbered_lines(path, encoding), "\x1f", None))


def _is_spaced(sample: list[Line], fit: float, width: int) -> bool:
    """TREC's files mix spaces and tabs, while BEIR's have tabs between ids that may hold spaces."""
    lines = [line for _, line in sample if line.strip()]
    if fit == _HEADER_FIT or sum(len(line.split()) > 2 for line in lines) <= len(lines) / 2:
        return False
    return width < 3 or fit < 0.5 or sum(bool(_TREC_LINE.match(line)) for line in lines) > len(lines) / 2


def _fit(sample: list[Line], separator: str, kind: TableKind) -> tuple[float, int]:
    """How well a separator explains the first lines, and the usual number of cells under it."""
    rows = [cells for _, cells, _ in _records(sample, separator, None) if filled(cells)]
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    if not widths:
        return 0.0, 1
    header = next((cells for cells in rows if kind.is_header(cells)), None)
    if header:
        return _HEADER_FIT, len(header)
    width, count = max(widths.items(), key=lambda item: item[::-1])
    if separator == "\t":  # never punctuation, so ragged rows count too
        return widths.total() / len(rows) + 0.1, width
    # One comma in each row may be a decimal comma.
    return count / len(rows) * (0.7 if width == 2 else 1.0), width


def _tabs_are_quoted(lines: Iterable[Line], width: int) -> bool:
    """Spreadsheets and pandas quote tab-separated cells; most corpora do not, and their quotes are text."""
    rows = quoted = needed = with_comma = stray = 0
    for _, cells, text in _records(lines, "\t", width):
        rows += bool(text.strip('" \t'))
        for cell in cells if '"' in text else ():
            if cell and '"{}"'.format(cell.replace('"', '""')) in text:
                quoted += 1
                needed += '"' in cell or "\n" in cell or "\t" in cell
                with_comma += "," in cell
            else:
                stray += '"' in cell
    if quoted >= rows and quoted > stray:  # a writer that quotes all text
        return True
    return needed > stray if needed or stray else quoted == with_comma  # Excel quotes whatever holds a comma


def _records(lines: Iterable[Line], separator: str, width: int | None) -> Iterator[tuple[int, list[str], str]]:
    """Each record's first line number, its cells and its text."""
    source = iter(lines)
    while item := next(source, None):
        number, text = item
        if '"' not in text:
            yield number, text.split(separator), text
            continue
        source, ahead = tee(source)
        cells, taken = _quoted_record(text, ahead, separator, width)
        del ahead  # or it would keep every later line in memory
        yield number, cells, "\n".join([text, *(line for _, line in islice(source, taken))])


def _quoted_record(first: str, ahead: Iterator[Line], separator: str, width: int | None) -> tuple[list[str], int]:
    """The cells of a record that holds a quote, and how many of the lines ahead belong to it."""
    lines = [first]

    def feed() -> Iterator[str]:
        yield f"{first}\n"
        for _, line in ahead:
            lines.append(line)
            yield f"{line}\n"

    try:
        cells = next(csv.reader(feed(), delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:  # a stray quote, or a space after a closing one
        cell = _LOOSE_CELL.format(separator)
        lines += [line for _, line in islice(ahead, _LOOSE_LINES)]
        record = next(re.finditer(f"(?:{cell})+", separator + "\n".join(lines)))[0]
        cells = [quoted.replace('""', '"') or bare for quoted, bare in re.findall(cell, record)]
        lines = lines[: record.count("\n") + 1]
    joined = len(lines) > 1 or (separator == "\t" and len(cells) != width)
    return (first.split(separator), 0) if joined and _are_rows(lines, separator, width) else (cells, len(lines) - 1)


def _are_rows(lines: list[str], separator: str, width: int | None) -> bool:
    """Whether two stray quotes only look like a pair, because each line is a whole row without them."""
    rows = [line.split(separator) for line in lines if line.strip()]
    if any(len(cells) != width for cells in rows):
        return False
    # Commas also fall that way by chance, as in a list of drugs; true rows have numbers in the same columns.
    shapes = {tuple(to_number(cell) is not None for cell in cells) for cells in rows}
    return separator == "\t" or (len(shapes) == 1 and any(shapes.pop()))
