import json
import subprocess
import sys
import tracemalloc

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
    assert peak(12_000) < peak(3_000) + 1_000_000  # the rows between them take 9 MB


def test_the_reader_imports_only_the_standard_library():
    code = (
        "import sys, clinsim; before = set(sys.modules); import clinsim.data; "
        "print(sorted({name.partition('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "['clinsim']\n"
