"""JSON, Parquet and xlsx."""

import json
import sys
import zipfile

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from clinsim.data import formats, limits

NAMES = ["sentence1", "sentence2", "score"]
ROWS = [("No chest pain.", "None", 4.5), ("Two\nlines.", "Skin is clear.", 0)]
RECORDS = [dict(zip(NAMES, row, strict=True)) for row in ROWS]
COLUMNS = dict(zip(NAMES, zip(*ROWS, strict=True), strict=True))
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
SHAPES = {
    "records": json.dumps(RECORDS, indent=2),
    "a comma after the last": json.dumps(RECORDS)[:-1] + ",\n]",
    "lists": json.dumps(ROWS),
    "lines": LINES,
    "lines of lists": "\n\n".join(map(json.dumps, ROWS)),
    "wrapped": json.dumps({"version": 1, "pairs": RECORDS}),
    "by id": json.dumps({"p1": RECORDS[0], "p2": RECORDS[1]}),
    "columns": json.dumps(COLUMNS, indent=2),
    "pandas default": json.dumps({name: dict(enumerate(cells)) for name, cells in COLUMNS.items()}),
    "pandas split": json.dumps({"columns": NAMES, "index": [0, 1], "data": ROWS}),
}


def save_workbook(path, *sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("shape", SHAPES)
def test_json_shapes_give_the_same_pairs(shape, write, read):
    assert read(write(SHAPES[shape], "pairs.json")) == ROWS


def test_json_is_known_by_content(write, read):
    assert read(write(LINES, "pairs.txt")) == ROWS


def test_a_json_array_is_read_across_chunks(write, read):
    rows = [("pain " * (n % 7 * 5000) + "x", f"Day {n}", n % 6) for n in range(30)]
    assert read(write(json.dumps([NAMES, *rows]), "pairs.json")) == rows


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ('{"sentence1": "Smith', "is not valid JSON"),
        ('"Smith"', "is not a record like the others"),
        ('{"sentence1": ["Smith"], "sentence2": "b", "score": 1}', "column 1 (sentence1) is missing or does not"),
        ('{"sentence1": "\\ud800", "sentence2": "b", "score": 1}', "column 1 (sentence1) holds half of a Unicode"),
    ],
)
def test_a_bad_json_line_is_a_bad_row(line, fault, write, read, refusal):
    path = write(LINES + line, "pairs.jsonl")
    assert refusal(path).startswith(f"pairs.jsonl, line 3: {fault}")
    assert read(path, skip_bad_rows=True) == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(RECORDS)[:-1], "pairs.json: not valid JSON after record 2"),
        (json.dumps(RECORDS)[:-9], "pairs.json: not valid JSON after record 1"),
        (json.dumps(RECORDS) * 2, "pairs.json: not valid JSON after record 2"),
        (json.dumps({"train": RECORDS, "test": RECORDS}), "pairs.json holds 2 lists of records"),
        (json.dumps({**COLUMNS, "score": [1]}), "pairs.json: its columns differ in length"),
    ],
)
def test_json_is_never_read_in_part(text, message, write, refusal):
    assert refusal(write(text, "pairs.json")).startswith(message)


def test_a_json_array_may_hold_what_python_writes_and_people_paste(write, read):
    text = '[{"s1": "Two\nlines", "s2": "A\ttab", "rater1": NaN, "rater2": 4, "odds": Infinity}]'
    assert read(write(text.encode("utf-16"), "pairs.json")) == [("Two\nlines", "A\ttab", 4)]


def test_a_json_record_past_the_limit_is_refused(write, refusal, monkeypatch):
    monkeypatch.setattr(limits, "LINE_CHARACTERS", 1000)
    path = write(json.dumps([*ROWS * 2000, ["pain " * 20_000, "No pain", 1]]), "pairs.json")
    assert "after record 4000" in refusal(path) and "the limit of 1,000 characters" in refusal(path)


def test_ctrl_c_in_a_json_array_is_not_taken_for_damage(write, read, monkeypatch):
    def interrupted(*arguments):
        yield 1, "[[1, 2],"
        raise KeyboardInterrupt

    monkeypatch.setattr(formats, "numbered_pieces", interrupted)
    with pytest.raises(KeyboardInterrupt):
        read(write(SHAPES["records"], "pairs.json"))


def test_a_json_array_past_the_row_limit_is_refused(write, refusal, monkeypatch):
    monkeypatch.setattr(limits, "ROWS", 1)
    assert "the limit of 1 records" in refusal(write(SHAPES["records"], "pairs.json"))


def test_parquet_is_read_and_a_cut_copy_refused(tmp_path, write, read, refusal):
    path = tmp_path / "pairs.parquet"
    pyarrow.parquet.write_table(pyarrow.table({"vector": [[1], [2]], **COLUMNS}), path)
    assert read(path) == ROWS
    assert refusal(write(path.read_bytes()[:-20], "cut.parquet")).startswith("cut.parquet is damaged")


def test_the_sheet_with_the_pairs_is_found(tmp_path, read):
    notes = [["Rater", "Ward"], ["A", 4]]
    assert read(save_workbook(tmp_path / "pairs.xlsx", notes, [["Ratings"], [], NAMES, *ROWS])) == ROWS


def test_two_sheets_of_pairs_are_ambiguous(tmp_path, refusal):
    path = save_workbook(tmp_path / "pairs.xlsx", [NAMES, *ROWS], [NAMES, *ROWS])
    assert refusal(path).startswith("pairs.xlsx: sheets 2, 3 could each hold the pairs")


def test_a_spreadsheet_error_is_not_a_sentence(tmp_path, refusal):
    path = save_workbook(tmp_path / "pairs.xlsx", [NAMES, *ROWS, ["#NAME?", "No pain.", 1]])
    assert refusal(path).startswith("pairs.xlsx, row 4: column 1 (sentence1) is missing or does not hold text")


def test_a_workbook_past_the_unpacked_limit_is_refused(tmp_path, refusal, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 1000)
    assert "the limit of 1,000 bytes" in refusal(save_workbook(tmp_path / "pairs.xlsx", [NAMES, *ROWS]))


def test_other_zip_archives_are_named_as_such(tmp_path, refusal):
    with zipfile.ZipFile(tmp_path / "pairs.zip", "w") as archive:
        archive.writestr("pairs.jsonl", LINES)
    assert refusal(tmp_path / "pairs.zip").startswith("pairs.zip is a zip archive but not an xlsx workbook")


def test_a_missing_library_is_named(tmp_path, refusal, monkeypatch):
    path = save_workbook(tmp_path / "pairs.xlsx", [NAMES, *ROWS])
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    assert refusal(path) == "Reading xlsx needs the openpyxl package: pip install openpyxl"
