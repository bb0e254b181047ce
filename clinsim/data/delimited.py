"""CSV, TSV and their kin.

The csv module has one quoting rule for a whole file, and under it one stray quote silently swallows the rows that
follow: a fifth of STS-B's test split. Here a quote opens a cell only if it also closes it properly.
"""

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from clinsim.data import limits
from clinsim.data.decoding import numbered_lines
from clinsim.data.names import is_known_header, to_number
from clinsim.data.table import Row, filled

Line = tuple[int, str]

_SEPARATORS = {"\t": "tab", ";": "semicolon", "|": "bar", ",": "comma"}  # the rarer in prose wins a tie
_SNIFFED_LINES = 300
_DECLARATION = re.compile(r'"?sep=([\t;|,])"?\s*', re.IGNORECASE)
_INSIDE_QUOTES = re.compile(r'(?:[^"]++|"")*+')
_OPENING = re.compile(' *"')


def read_delimited(path: Path, encoding: str) -> tuple[str, Iterator[Row]]:
    """A description of the dialect, and the rows."""
    head = list(islice(numbered_lines(path, encoding), _SNIFFED_LINES))
    declared = _DECLARATION.fullmatch(head[0][1]) if head else None
    start = 1 if declared else 0
    fits = {separator: _fit(head[start:], separator) for separator in _SEPARATORS}
    separator = declared[1] if declared else max(fits, key=lambda candidate: fits[candidate][0])
    width = fits[separator][1]

    def rows() -> Iterator[Row]:  # lazy, so that a file past the limits is refused before the pass over its quotes
        lines = islice(numbered_lines(path, encoding), start, None)
        if separator == "\t" and not _tabs_are_quoted(numbered_lines(path, encoding), width):
            yield from (Row(number, line.split("\t")) for number, line in lines)
        else:
            yield from _QuotedRows(lines, separator, width)

    return f"{_SEPARATORS[separator]}-separated", (row for row in rows() if filled(row.cells))


def _fit(head: list[Line], separator: str) -> tuple[float, int]:
    """How well a separator explains the first lines, and the usual number of cells under it."""
    rows = [row.cells for row in _QuotedRows(head, separator, None) if filled(row.cells)]
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    if not widths:
        return 0.0, 1
    header = next((cells for cells in rows if is_known_header(cells)), None)
    if header:
        return 2.0, len(header)
    width, count = max(widths.items(), key=lambda item: item[::-1])
    if separator == "\t":  # never punctuation, so ragged rows count too
        return widths.total() / len(rows) + 0.1, width
    # One comma in each row may be a decimal comma.
    return count / len(rows) * (0.7 if width == 2 else 1.0), width


def _tabs_are_quoted(lines: Iterable[Line], width: int) -> bool:
    """Spreadsheets and pandas quote tab-separated cells; most corpora do not, and their quotes are text."""
    parser = _QuotedRows(lines, "\t", width)
    rows = sum(1 for row in parser if filled(row.cells))
    if parser.quoted >= rows and parser.quoted > parser.stray:  # a writer that quotes all text
        return True
    if parser.needed or parser.stray:
        return parser.needed > parser.stray
    return parser.quoted == parser.with_comma  # Excel quotes whatever holds a comma


class _QuotedRows:
    """Parses RFC 4180 quoting, keeps quotes that break it as text, and counts both kinds."""

    def __init__(self, lines: Iterable[Line], separator: str, width: int | None) -> None:
        self._lines = iter(lines)
        self._ahead: deque[Line] = deque()  # read in search of a closing quote, and not yet used
        self._separator = separator
        self._width = width
        self._closing = re.compile(f'" *(?={re.escape(separator)}|$)')
        self.quoted = self.needed = self.with_comma = self.stray = 0

    def __iter__(self) -> Iterator[Row]:
        while item := (self._ahead.popleft() if self._ahead else next(self._lines, None)):
            number, line = item
            yield Row(number, self._cells(line) if '"' in line else line.split(self._separator))

    def _cells(self, line: str) -> list[str]:
        cells = []
        position = 0
        while position <= len(line):
            opening = _OPENING.match(line, position)
            if opening and (quoted := self._quoted(line, opening.end())):
                cell, line, end = quoted
                self.needed += '"' in cell or "\n" in cell or self._separator in cell
                self.with_comma += "," in cell
                self.quoted += 1
            else:
                end = line.find(self._separator, position)
                end = len(line) if end < 0 else end
                cell = line[position:end]
                self.stray += '"' in cell
            cells.append(cell)
            position = end + 1
        return cells

    def _quoted(self, line: str, start: int) -> tuple[str, str, int] | None:
        """The cell that opens at `start`, the line on which it ends and where; None if the quote is a stray one."""
        parts: list[str] = []
        size = 0
        for last in chain([line], self._following()):
            inside = _INSIDE_QUOTES.match(last, start)
            end = inside.end() if inside else start
            parts.append(last[start:end])
            size += end - start + 1
            if end < len(last) or size > limits.CELL_CHARACTERS:
                break
            start = 0
        closing = self._closing.match(last, end)
        if closing is None or self._joins_cells(line, last, parts):
            return None
        for _ in parts[1:]:
            self._ahead.popleft()
        return "\n".join(parts).replace('""', '"'), last, closing.end()

    def _following(self) -> Iterator[str]:
        yield from (line for _, line in self._ahead)
        for item in self._lines:
            self._ahead.append(item)
            yield item[1]

    def _joins_cells(self, first: str, last: str, parts: list[str]) -> bool:
        """Whether two stray quotes only look like a pair, because each line is a whole row without them."""
        if self._width is None or (len(parts) == 1 and (self._separator != "\t" or "\t" not in parts[0])):
            return False
        lines = [line for line in (first, *parts[1:-1], last) if line.strip()]
        if any(line.count(self._separator) != self._width - 1 for line in lines):
            return False
        if self._separator == "\t":
            return True
        # Commas also fall that way by chance, as in a list of drugs; true rows have numbers in the same columns.
        shapes = {tuple(to_number(cell) is not None for cell in line.split(self._separator)) for line in lines}
        return len(shapes) == 1 and any(shapes.pop())
