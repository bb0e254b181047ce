import json
import subprocess
import sys
import tracemalloc

import openpyxl
import pytest

from clinsim.data import ReadOptions, stream_pairs
from clinsim.errors import ClinsimError

MESSY = "s1,s2,score\nNo pain,Pain free,\n\n,No fever,high\nOne cell\nA,shifted,row,3\nLast,row\n"


def test_every_row_gives_one_item_whatever_its_score(write):
    assert list(stream_pairs(write(MESSY), ReadOptions(skip_bad_rows=True))) == [
        ("No pain", "Pain free"),
        ("", "No fever"),
        None,
        None,
        ("Last", "row"),
    ]


@pytest.mark.parametrize(
    "text",
    ["s1,s2\n,\n{0},{1}\n,\n", ",\n{0},{1}\n,\n", "Ward 4,\n,\ns1,s2\n,\n{0},{1}\n , \n", "\t\n{0}\t{1}\n\t\n\n"],
)
def test_a_row_of_empty_cells_keeps_its_line(text, write):
    pair = ("No pain today.", "Is free of pain.")
    assert list(stream_pairs(write(text.format(*pair)))) == [("", ""), pair, ("", "")]


def test_an_empty_row_inside_a_sheet_keeps_its_line(tmp_path):
    book = openpyxl.Workbook()
    for row in [[], ["s1", "s2"], ["No pain", "Pain free"], [], ["No rash", "Skin clear"], [""]]:
        book.active.append(row)
    book.save(tmp_path / "pairs.xlsx")
    assert list(stream_pairs(tmp_path / "pairs.xlsx")) == [
        ("No pain", "Pain free"),
        ("", ""),
        ("No rash", "Skin clear"),
    ]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("Original clinical note,Rewritten clinical note", "No pain,Pain free"),
        ("As first dictated,As later signed", "No pain.,Pain free."),
        ("Vor der Korrektur,Nach der Korrektur", "Hat seit drei Tagen kein Fieber,Ist seit drei Tagen ohne Fieber"),
        ("Our own reference,As first dictated,As later signed", "R-{},No pain now,Now pain free"),
    ],
)
def test_a_header_of_long_names_is_never_scored(header, row, write):
    path = write("\n".join([header, *map(row.format, range(4))]))
    with pytest.raises(ClinsimError, match="line 1: cannot tell whether this is a header or a pair"):
        next(stream_pairs(path))
    assert len(list(stream_pairs(path, ReadOptions(",".join(header.split(",")[-2:]))))) == 4


def test_a_bad_row_stops_the_stream_at_its_line(write):
    with pytest.raises(ClinsimError, match=r"^pairs\.csv, line 5: column 2 \(s2\) is missing"):
        list(stream_pairs(write(MESSY)))


@pytest.mark.parametrize(
    ("text", "pairs"),
    [
        ("", []),
        ("sentence1,sentence2\n", []),
        ("Pain, worse at night\tAches, at rest\n", [("Pain, worse at night", "Aches, at rest")]),
        ("Fever\tRaised body temperature\n", [("Fever", "Raised body temperature")]),
        ("No pain,Pain free,4,2\n", [("No pain", "Pain free")]),
    ],
)
def test_small_and_unscored_files_need_no_flags(text, pairs, write):
    assert list(stream_pairs(write(text))) == pairs


@pytest.mark.parametrize("name", ["pairs.tsv", "pairs.csv", "pairs.jsonl", "pairs.json"])
def test_memory_does_not_grow_with_the_file(name, write):
    pair = ("pain " * 200 + "x", 'A 2" cut')
    record = json.dumps({"s1": pair[0], "s2": pair[1]})

    def peak(count):
        forms = {
            "pairs.tsv": "\n".join(["\t".join(pair)] * count),
            "pairs.csv": "\n".join(["s1,s2", ",".join(pair), *[f"{pair[0]},No cut"] * (count - 1)]),
            "pairs.jsonl": "\n".join([record] * count),
            "pairs.json": f"[{','.join([record] * count)}]",
        }
        path = write(forms[name], name)
        tracemalloc.start()
        try:
            assert sum(item[0] == pair[0] for item in stream_pairs(path)) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(10)  # the libraries load
    assert peak(6_000) < peak(2_000) + 1_000_000  # the rows between them take 4 MB


def test_the_reader_imports_only_the_standard_library():
    code = (
        "import sys, clinsim; before = set(sys.modules); import clinsim.data; "
        "print(sorted({name.partition('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "['clinsim']\n"
