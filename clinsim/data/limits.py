"""Sizes far above what users bring, past which a file is refused before it exhausts memory."""

CELL_CHARACTERS = 1_000_000
LINE_CHARACTERS = 10_000_000  # a line of text, or one record of a JSON array
COLUMNS = 20_000  # more than a spreadsheet can hold
ROWS = 2_000_000  # held in memory; streamed rows have no limit
SENTENCES = 10_000_000  # lines of unlabelled text
UNPACKED_BYTES = 500_000_000  # an xlsx workbook, or a JSON object that must be parsed whole
