"""Delimited text as people save it."""

import codecs
import gzip
import json

import pytest

from clinsim.data import limits, read_sentences
from clinsim.errors import ClinsimError

ROWS = [("No chest pain.", "Denies chest pain.", 4.5), ("Café au lait spot.", "Skin is clear.", 0.0)]


def lay_out(template: str, top: str = "") -> str:
    return top + "".join(template.format(*row, n=n, comma=str(row[2]).replace(".", ",")) for n, row in enumerate(ROWS))


PLAIN = lay_out("{},{},{}\n", "sentence1,sentence2,score\n")
FORMS = {
    "plain": PLAIN,
    "crlf": PLAIN.replace("\n", "\r\n"),
    "old mac line ends": PLAIN.replace("\n", "\r"),
    "no last line feed": PLAIN.rstrip(),
    "utf-8 mark": PLAIN.encode("utf-8-sig"),
    "utf-16": PLAIN.encode("utf-16"),
    "utf-16 big-endian": codecs.BOM_UTF16_BE + PLAIN.encode("utf-16-be"),
    "utf-16 without a mark": PLAIN.encode("utf-16-le"),
    "utf-32": PLAIN.encode("utf-32"),
    "gzip": gzip.compress(PLAIN.encode("utf-16")),
    "decimal commas": lay_out("{};{};{comma}\n", "sentence1;sentence2;score\n"),
    "decimal commas, no header": lay_out("{};{};{comma}\n"),
    "declared separator": lay_out("{}|{}|{}\n", "sep=|\n"),
    "title": "Ratings, second round\nExported by:,Ward 4,\n\n" + PLAIN,
    "title above unknown names": lay_out("{},{},{}\n", "Ratings\nbefore,after,mark\n"),
    "blank rows": PLAIN.replace("\n", "\n\n , ,\n"),
    "names in other spellings": lay_out("{},{},{}\n", " Text A ,TEXT_B,Similarity (0-5)\n"),
    "columns in another order": lay_out("{2},{1},{0}\n", "Label,question2,question1\n"),
    "no header": lay_out("{}\t{}\t{}\n"),
    "no header, score first": lay_out("{2}\t{0}\t{1}\n"),
    "no header, coded ids": lay_out("P00{n},{},{},{}\n"),
    "extra columns": lay_out("{n},61,{},{},{},to be checked\n", "id,age,s1,s2,score,remark\n"),
    "pandas index": lay_out("{n},{},{},{}\n", ",sentence1,sentence2,score\n"),
    "pandas default names": lay_out("{},{},{}\n", "0,1,2\n"),
    "R row names": lay_out('"{n}"\t"{}"\t"{}"\t{}\n', '"sentence1"\t"sentence2"\t"score"\n'),
    "trailing separators": PLAIN.replace("\n", ",\n"),
    "spaces round quoted cells": lay_out('"{}" , "{}" , {}\n'),
}


@pytest.mark.parametrize("form", FORMS)
def test_saved_forms_give_the_same_pairs(form, write, read):
    assert read(write(FORMS[form])) == ROWS


def test_words_for_missing_values_stay_text(write, read):
    path = write("sentence1,sentence2,score\nNA,None,1\nnull,nan,2\n007,1.50,3\n")
    assert read(path) == [("NA", "None", 1), ("null", "nan", 2), ("007", "1.50", 3)]


def test_a_note_that_starts_with_a_bracket_is_not_json(write, read):
    assert read(write("[**Name**] is well.\tHe is well.\t4\n")) == [("[**Name**] is well.", "He is well.", 4)]


@pytest.mark.parametrize("separator", [",", "\t", ";"])
def test_two_stray_quotes_do_not_swallow_the_rows_between(separator, write, read):
    rows = [('"Feels fine', "Is well", 4), ("No fever", "Is afebrile", 5), ('Cut of 2"', 'A "deep" cut', 3)]
    assert read(write("".join(separator.join(map(str, row)) + "\n" for row in rows))) == rows


def test_quotes_in_an_unquoted_tsv_are_text(write, read):
    rows = [('"I feel fine."', "Feels well.", 4), ('"No pain', 'No ache"', 5), ("No fever.", "Is afebrile.", 5)]
    assert read(write("".join("\t".join(map(str, row)) + "\n" for row in rows))) == rows


@pytest.mark.parametrize("separator", [",", "\t"])
def test_quoted_cells_keep_line_breaks_and_quotes(separator, write, read):
    text = 's1|s2|score\r\n"Na 140,K 4,Cl 99\r\n\r\nall ""normal"""|Labs normal|4\r\nNo fever|Afebrile|5\r\n'
    assert read(write(text.replace("|", separator))) == [
        ('Na 140,K 4,Cl 99\n\nall "normal"', "Labs normal", 4),
        ("No fever", "Afebrile", 5),
    ]


def test_raters_are_averaged_over_those_who_scored(write, read):
    path = write("id,s1,s2,rater_1,Rater 2,rater3\n1,No pain,Pain free,4,5,3\n2,No pain,Has gout,1,,0\n")
    assert [row[2] for row in read(path)] == [4.0, 0.5]


def test_a_final_score_wins_over_raters(write, read):
    assert read(write("s1,s2,rater1,rater2,score\nNo pain,Pain free,4,5,5\n")) == [("No pain", "Pain free", 5)]


def test_a_row_counter_is_not_a_score(write, read):
    assert {row[2] for row in read(write("".join(f"{n},No pain,Pain free\n" for n in range(8))))} == {None}


@pytest.mark.parametrize(
    ("text", "cause", "columns", "expected"),
    [
        ("No pain,Pain free,4,2.5\n", "columns 3, 4 all hold numbers", "1,2,4", ("No pain", "Pain free", 2.5)),
        ("No pain,Pain free,Has gout,4\n", "columns 1, 2, 3 all hold text", "3,1", ("Has gout", "No pain", 4)),
        ("s1,s2,score,label\na b,c d,4,1\n", "each named as a score", "S1,s2,score,label", ("a b", "c d", 2.5)),
        ("old,new,A,B\na b,c d,4,1\n", "columns 3, 4 all hold numbers", "old,new,A,B", ("a b", "c d", 2.5)),
        ("old,new\nNo pain,Pain free\n", "a header or a pair", "old,new", ("No pain", "Pain free", None)),
        ("old,new\nNo pain,Pain free\n", "a header or a pair", "1,2", ("old", "new", None)),
    ],
)
def test_ambiguous_columns_stop_until_the_flag_settles_them(text, cause, columns, expected, write, read, refusal):
    path = write(text)
    assert cause in refusal(path)
    assert "--columns" in refusal(path)
    assert read(path, columns=columns)[0] == expected


def test_an_unknown_column_lists_names_only_from_a_true_header(write, refusal):
    assert refusal(write(PLAIN), columns="sentence1,sentence2,mark") == (
        "pairs.csv has no column 'mark'. Give --columns one of sentence1, sentence2, score, or a position from 1 to 3"
    )
    assert refusal(write("Smith,Jones,unsure\nNo pain,Pain free,4\n"), group_by="patient") == (
        "pairs.csv has no column 'patient'. Give --group-by a position from 1 to 3"
    )


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ("Smith fell,Smith slipped,Smith", "the score is not a number"),
        ("Smith fell,Smith slipped,inf", "the score is not a number"),
        ("Smith fell,Smith slipped,NaN", "the score is missing"),
        ("Smith fell,Smith slipped", "the score is missing"),
        ("Smith fell,Smith slipped,6", "the score is off the scale 0-5 (--scale sets another)"),
        ("Smith fell, ,3", "the sentence in column 2 (sentence2) is empty"),
        ("Smith fell", "column 2 (sentence2) is missing or does not hold text"),
        ("Smith fell,on day,2,3", "has 4 cells where 3 are expected; quote any cell with a separator in it"),
    ],
)
def test_a_bad_row_is_named_by_line_and_dropped_only_on_request(row, fault, write, read, refusal):
    path = write(f'{PLAIN}"Two\nlines",One line,1\n\n{row}\n')
    assert refusal(path, scale=(0, 5)) == (
        f"pairs.csv, line 7: {fault}\nCorrect the file, or leave out bad rows with --skip-bad-rows"
    )
    assert read(path, scale=(0, 5), skip_bad_rows=True) == [*ROWS, ("Two\nlines", "One line", 1)]


@pytest.mark.parametrize("score", ["NA", "unsure"])
def test_a_bad_first_row_is_not_taken_for_a_header(score, write, refusal):
    path = write(lay_out("{},{},{}\n", f"Mr Smith fell,Mr Smith slipped,{score}\n"))
    assert refusal(path).startswith("pairs.csv, line 1: the score is")


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("cp1252", "Takes 5 µg"), ("cp1250", "Ból głowy"), ("mac_roman", "Fièvre légère"), ("cp1251", "Боли нет")],
)
def test_a_code_page_is_never_guessed(encoding, text, write, read, refusal):
    path = write(f"s1,s2,score\nNo pain,Pain free,5\n{text},No pain,1\n".encode(encoding))
    assert refusal(path).startswith("pairs.csv, line 3: is not valid utf-8") and "--encoding" in refusal(path)
    assert read(path, encoding=encoding)[1] == (text, "No pain", 1)


def test_an_unknown_encoding_is_named(write, refusal):
    assert refusal(write(PLAIN), encoding="base64").startswith("--encoding base64 is unknown")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_the_only_accent_may_be_on_the_last_line(encoding, write):
    path = write(("No chest pain.\n" * 30_000 + "Takes 5 µg.").encode(encoding))
    assert read_sentences(path)[-1] == "Takes 5 µg."


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_one_windows_apostrophe_in_utf_8_stops_at_its_line(line_end, write, refusal):
    content = PLAIN.encode() + "Takes 5 µg,Takes 5 mcg,5\n".encode() * 1000 + b"Can\x92t walk,Is lame,4\n"
    assert refusal(write(content.replace(b"\n", line_end))).startswith("pairs.csv, line 1004: is not valid utf-8")


def test_a_json_list_stops_at_the_line_that_cannot_be_decoded(write, refusal):
    text = json.dumps([["No pain", "Pain free", 5]] * 1000 + [["Naïve", "New", 1]], indent=0, ensure_ascii=False)
    assert refusal(write(text.encode("cp1252"), "pairs.json")).startswith("pairs.json, line 5003: is not valid utf-8")


def test_a_named_encoding_still_drops_the_mark(write, read):
    assert read(write(lay_out("{},{},{}\n").encode("utf-8-sig")), encoding="utf-8") == ROWS


def test_a_stray_quote_and_a_line_break_may_share_a_row(write, read):
    path = write('s1,s2,score\n"Fine" he says,"Well,\nhe says" ,4\nNo fever,Afebrile,5\n')
    assert read(path) == [('"Fine" he says', "Well,\nhe says", 4), ("No fever", "Afebrile", 5)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n", "pairs.csv is empty"),
        ("sentence1,sentence2,score\n", "pairs.csv has a header but no pairs"),
        ("No pain\nNo fever\n", "pairs.csv has only one column"),
        (b"\x1f\x8b\x08\x00", "pairs.csv is a damaged gzip file"),
        (gzip.compress(PLAIN.encode())[:-12], "pairs.csv is a damaged gzip file"),
        (b"\xfd7zXZ\x00", "pairs.csv is compressed, and not with gzip"),
        (bytes(500), "pairs.csv is not a text file"),
    ],
)
def test_files_without_pairs_are_explained(content, message, write, refusal):
    assert refusal(write(content)).startswith(message)


@pytest.mark.parametrize(
    ("limit", "value", "unit"),
    [
        ("CELL_CHARACTERS", 15, "characters"),
        ("LINE_CHARACTERS", 30, "characters"),
        ("ROWS", 2, "lines"),
        ("COLUMNS", 2, "columns"),
    ],
)
def test_each_limit_is_stated_when_passed(limit, value, unit, write, refusal, monkeypatch):
    monkeypatch.setattr(limits, limit, value)
    assert f"the limit of {value} {unit}" in refusal(write(PLAIN))


def test_a_cell_far_past_the_csv_modules_limit_is_read(write, read):
    long = "pain, " * 40_000 + "no more"
    assert read(write(f's1,s2,score\n"{long}",No pain,1\n')) == [(long, "No pain", 1)]


def test_sentences_are_split_at_line_ends_only(write):
    path = write(" No pain. \r\n\r\nPage\x0cbreak\u2028here".encode("utf-16"))
    assert read_sentences(path) == ["No pain.", "Page\x0cbreak\u2028here"]
    assert read_sentences(path, keep_blank=True) == ["No pain.", "", "Page\x0cbreak\u2028here"]


def test_missing_sentences_are_a_users_mistake(tmp_path):
    with pytest.raises(ClinsimError, match="No such file"):
        read_sentences(tmp_path / "absent.txt")
