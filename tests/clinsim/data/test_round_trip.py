"""Whatever a standard writer saves, the reader gives back."""

import csv
import io
import json

from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from clinsim.data import stream_pairs

NAMES = ["sentence1", "sentence2", "score"]
AWKWARD = ['"', '""', ",", ";", "|", "\t", "\n", " ", "\\", "NA", "3", "pain", "é", "痛", "\u2028", "{", "["]
# Each example overwrites the one file, so the fixtures can be shared.
SETTINGS = settings(max_examples=150, deadline=None, database=None, suppress_health_check=list(HealthCheck))


def rows_of(pieces):
    sentence = st.lists(st.sampled_from(pieces), max_size=6).map(lambda parts: "".join(parts).strip() or "x")
    return st.lists(st.tuples(sentence, sentence, st.floats(0, 5)), min_size=1, max_size=8)


@seed(0)
@SETTINGS
@given(
    rows=rows_of(AWKWARD),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_the_csv_modules_output_reads_back(rows, separator, quoting, line_end, encoding, write, read):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=line_end).writerows([NAMES, *rows])
    path = write(text.getvalue().encode(encoding))
    assert read(path, scale=(0, 5)) == rows
    assert list(stream_pairs(path)) == [row[:2] for row in rows]


@seed(0)
@SETTINGS
@given(rows=rows_of([piece for piece in AWKWARD if piece not in ("\t", "\n")]))
def test_unquoted_tabs_read_back_with_every_stray_quote(rows, write, read):
    # A file whose quotes all pair up is a quoted one, so these rows show that this one is not.
    rows = [*rows, *[('A 2" cut', 'A 3" cut', 3.0)] * len(rows)]
    path = write("".join("\t".join(map(str, row)) + "\n" for row in [NAMES, *rows]))
    assert read(path, scale=(0, 5)) == rows


@seed(0)
@SETTINGS
@given(rows=rows_of(AWKWARD), lines=st.booleans(), escaped=st.booleans())
def test_json_reads_back(rows, lines, escaped, write, read):
    records = [json.dumps(dict(zip(NAMES, row, strict=True)), ensure_ascii=escaped) for row in rows]
    path = write("\n".join(records) if lines else f"[{','.join(records)}]", "pairs.json")
    assert read(path, scale=(0, 5)) == rows
