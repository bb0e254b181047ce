import csv
import io
import json

import pytest

TEXTS = ["No fever, no cough.", "Warfarin 5 mg daily; stable.", "no fever, no cough", "Warfarin 50 mg daily; stable."]


def table(*rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def records(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))


@pytest.fixture
def dedupe(command, bundles, tmp_path):
    def run(name, content, flags=""):
        (tmp_path / name).write_text(content, encoding="utf-8", newline="")
        return command(f"distill dedupe {bundles['static-int8']} {name} {flags}", tmp_path)

    return run


@pytest.mark.parametrize(
    ("name", "content", "flags"),
    [
        ("lines.txt", "\n\n".join(TEXTS), ""),
        ("quoted.csv", table(["text"], *zip(TEXTS)), ""),
        ("unquoted.csv", "\n".join(["Sentence", *TEXTS]), ""),
        ("bare.csv", table(*zip(TEXTS)), ""),
        ("ids.csv", table(["note_id", "text"], *enumerate(TEXTS), delimiter=";"), ""),
        ("no-header.tsv", table(*enumerate(TEXTS), delimiter="\t"), ""),
        ("no-ids.csv", table(["Export of ward 3"], ["Author", "Note"], *(("Dr A", text) for text in TEXTS)), ""),
        ("named.csv", table(["Befund", "Arzt"], *((text, "Dr A") for text in TEXTS)), "--columns befund"),
        ("placed.csv", table(*(("Dr A", text) for text in TEXTS)), "--columns 2"),
        ("records.jsonl", "\n".join(json.dumps({"text": text, "tags": {"a": "b"}}) for text in TEXTS), ""),
        ("list.json", json.dumps(TEXTS), ""),
    ],
    ids=lambda value: value[:14],
)
def test_each_row_comes_back_with_its_group(dedupe, name, content, flags):
    done = dedupe(name, content, flags)
    rows = records(done.stdout)
    assert [(row["group"], row["duplicate"]) for row in rows] == [("1", "0"), ("2", "0"), ("1", "1"), ("3", "0")]
    assert all(text in row.values() for text, row in zip(TEXTS, rows, strict=True))
    assert "1 of 4" in done.stderr and "fever" not in done.stderr and "Warfarin" not in done.stderr


def test_columns_are_kept_and_no_cell_is_a_formula(dedupe):
    rows = [["007", "-2", "a", "=1+1"], ["008", "", "b", ""], ["009", "", "c", ""], ["010", "", "d", "@a\nb"]]
    assert list(csv.reader(io.StringIO(dedupe("a.csv", table(["id", "BE", "Group", "text"], *rows)).stdout))) == [
        ["id", "BE", "Group", "text", "dedupe_group", "dedupe_duplicate"],
        ["007", "-2", "a", "'=1+1", "1", "0"],
        ["008", "", "b", "", "2", "0"],
        ["009", "", "c", "", "3", "0"],
        ["010", "", "d", "'@a\nb", "4", "0"],
    ]


def test_rows_are_compared_within_a_patient_and_pairs_kept_apart_are_saved(dedupe, tmp_path):
    rows = [("n1", "A", TEXTS[0]), ("n2", "B", TEXTS[0]), ("n3", "B", TEXTS[1]), ("n4", "A", TEXTS[0])]
    content = table(["note_id", "patient", "text"], *rows, ("n5", "B", TEXTS[3]))
    for _ in range(2):  # it may replace its own files
        done = dedupe("a.csv", content, "--within patient --threshold 0 --out rows.csv --apart apart.csv")
        assert (done.returncode, done.stdout) == (0, "") and "lines 4 and 6: quantity" in done.stderr
    saved, apart = (records((tmp_path / name).read_text("utf-8")) for name in ("rows.csv", "apart.csv"))
    assert [row["group"] for row in saved] == ["1", "2", "3", "1", "4"]
    assert [apart[0][name] for name in ("first_id", "second_id", "reason", "first_words", "second_words")] == [
        *("n3", "n5", "quantity", "5 mg", "50 mg")
    ]
    assert {(tmp_path / name).stat().st_mode & 0o777 for name in ("rows.csv", "apart.csv")} == {0o600}


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        ("", "", "has no texts"),
        ("id,text\n", "", "has no texts"),
        ("Fever today,cough today\nRash now,itch now\n", "", "Give --columns"),
        ("id,text\n1,Fever\n2,Fever, cough\n", "", "line 3: has 3 cells"),
        ("id,text\n1,Fever\n", "--columns body", "no column 'body'"),
        ("id,patient,text\n1,,Fever\n", "--within patient", "line 2: has nothing in column 2"),
        ("id,text\n1,Fever\n", "--threshold 9", "this bundle's scale"),
        ("id,text\n1,Fever\n", "--out a.csv", "different files"),
        ("id,text\n1,Fever\n", "--apart mine.csv", "left alone"),
        ("id,text\n1,Fever\n", "--out rows.xlsx", "writes CSV"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_lost(dedupe, tmp_path, content, flags, cause):
    (tmp_path / "mine.csv").write_text("a,b\n")
    done = dedupe("a.csv", content, flags)
    assert done.returncode == 2 and cause in done.stderr and "Fever" not in done.stderr + done.stdout
    assert ((tmp_path / "a.csv").read_text(), (tmp_path / "mine.csv").read_text()) == (content, "a,b\n")
