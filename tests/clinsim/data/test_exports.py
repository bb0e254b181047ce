"""The shapes that published sets and annotation tools give their files. The sentences are model-written."""

import csv
import io
import json

import pytest

from clinsim.data import ReadOptions, load_scored, stream_pairs
from clinsim.data.sources import read_source
from clinsim.errors import ClinsimError

PAIRS = [("Lungs are clear.", "No crackles heard."), ("Gait is steady.", "Needs a frame."), ("No rash.", "Skin clear.")]


def table(header, *columns, separator=","):
    text = io.StringIO()
    rows = [[*cells, *pair] for *cells, pair in zip(*columns, PAIRS, strict=True)]
    csv.writer(text, delimiter=separator).writerows([header.split(","), *rows])
    return text.getvalue()


def scored(*scores):
    return [(*pair, score) for pair, score in zip(PAIRS, scores, strict=True) if score is not None]


@pytest.mark.parametrize("columns", [None, "4,5"])
def test_a_header_that_numbers_its_names_first_is_no_pair(columns, write, read):
    path = write(table("Quality,#1 ID,#2 ID,#1 String,#2 String", [1, 0, 1], [701, 750, 790], [802, 850, 899]))
    assert list(stream_pairs(path, ReadOptions(columns))) == PAIRS
    assert read(path, columns=columns) == scored(1, 0, 1)


@pytest.mark.parametrize("columns", [None, "2,3"])
@pytest.mark.parametrize("name", ["Overall mark", "Do they mean the same thing?"])
def test_a_first_row_that_may_be_a_header_is_never_scored(columns, name, write):
    path = write(table(f"{name},Old wording,New wording", [1, 0, 1]))
    with pytest.raises(ClinsimError, match="line 1: cannot tell whether this is a header or a pair"):
        next(stream_pairs(path, ReadOptions(columns)))
    assert list(stream_pairs(path, ReadOptions("old wording,new wording"))) == PAIRS


def test_a_pair_with_a_bad_score_is_still_scored_first(write):
    path = write(table("unsure,No cough.,Not coughing.", [1, 0, 1]))
    assert list(stream_pairs(path)) == [("No cough.", "Not coughing."), *PAIRS]


def test_positions_that_overrule_a_likely_header_give_a_warning(write, caplog):
    assert len(list(stream_pairs(write(table("old,new")), ReadOptions("1,2")))) == 4
    assert "line 1: cannot tell whether this is a header or a pair" in caplog.text


@pytest.mark.parametrize("header", ["", "PairID,Text\n"])
@pytest.mark.parametrize("text", ['"No rash.\nSkin clear."', "rash"])
def test_ids_are_not_compared_with_text(header, text, write):
    path = write(header + "".join(f"EN-dev-{n:04},{text}\n" for n in range(5)))
    with pytest.raises(ClinsimError, match="column 1 holds ids, which are no sentences"):
        next(stream_pairs(path))


def test_terms_with_digits_are_not_ids(write):
    terms = [("B12", "cobalamin"), ("T4", "thyroxine"), ("HbA1c", "glycohaemoglobin"), ("O2", "oxygen")]
    assert list(stream_pairs(write("".join(f"{a},{b}\n" for a, b in terms)))) == terms


def test_groups_of_raters_are_both_named(write, read, refusal):
    path = write(table("Nurses,Experts,Term1,Term2", [4, 1, 3], [3, 2, 3]))
    assert "columns 1, 2 all hold numbers (Nurses, Experts)" in refusal(path)
    assert read(path, columns="term1,term2,nurses,experts") == scored(3.5, 1.5, 3)


def test_a_rater_whose_initial_is_s_is_one_rater(write, read):
    assert read(write(table("rater_j,RaterS,s1,s2", [4, 1, 3], [3, 2, 3]))) == scored(3.5, 1.5, 3)


@pytest.mark.parametrize(
    ("cells", "high", "scores"),
    [
        (["1,200", "600", "45"], 1600, [1200, 600, 45]),
        (["1,500.25", "1,200", "600.5"], 1600, [1500.25, 1200, 600.5]),
        (["1.500,25", "1.200", "600,5"], 1600, [1500.25, 1200, 600.5]),
        (["1\u202f200", "1'100.5", "3"], 1600, [1200, 1100.5, 3]),
        (["1,200", "600,5", "45"], 1600, [1.2, 600.5, 45]),
        (["1.200", "600.250", "45"], 1600, [1.2, 600.25, 45]),
        (["1,200", "3,800", "5"], 5, [1.2, 3.8, 5]),
        (["1,200", "3,800", "0,500"], None, [1.2, 3.8, 0.5]),
        (["1.200", "3.800", "5"], None, [1.2, 3.8, 5]),
    ],
)
def test_a_mark_separates_thousands_only_where_the_column_and_scale_say_so(cells, high, scores, write, read):
    assert read(write(table("Mean,s1,s2", cells)), scale=high and (0, high)) == scored(*scores)


@pytest.mark.parametrize(
    ("cells", "scale"),
    [(["3", "1,200", "4"], None), (["3.5", "1,200", "4"], (0, 5)), (["3,5", "1.200", "4"], None)],
)
def test_a_mark_that_could_separate_thousands_is_not_taken_for_a_decimal_one(cells, scale, write, refusal):
    found = refusal(write(table("Mean,s1,s2", cells)), scale=scale)
    assert found.startswith("pairs.csv, line 3: the score's comma or point could mark thousands")


def test_thousands_without_a_scale_are_refused(write, refusal):
    assert "--scale" in refusal(write(table("Mean,s1,s2", ["1,200", "600", "45"])))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pairs.txt", '<?xml version="1.0"?>\n<pairs><a>One, two</a></pairs>'),
        ("pairs.txt", "<pairs>\n <pair>One, two</pair>\n</pairs>"),
        ("pairs.xml", "<pairs><pair>One, two</pair></pairs>"),
        ("pairs.csv", "<!DOCTYPE html><p>Sign in, please</p>"),
    ],
)
def test_xml_is_named_and_never_skipped_through(name, text, write, refusal):
    assert refusal(write(text, name), skip_bad_rows=True).startswith(f"{name} is XML or HTML, which is not read")


def test_a_note_that_starts_with_a_tag_is_not_xml(write, read):
    assert read(write("<NAME> is well.\tHe is well.\t4\n")) == [("<NAME> is well.", "He is well.", 4)]


def test_label_studios_short_exports_give_their_ratings(write, read):
    ratings = [[{"rating": rating}] for rating in (5, 1, 4)]
    records = [
        {"text_1": a, "text_2": b, "annotator": 1, "lead_time": 2.5, "rating": rating}
        for (a, b), rating in zip(PAIRS, ratings, strict=True)
    ]
    assert read(write(json.dumps(records), "min.json")) == scored(5, 1, 4)
    assert read(write(table("lead_time,rating,text_1,text_2", [2.5] * 3, map(json.dumps, ratings)))) == scored(5, 1, 4)


def test_label_studios_full_export_gives_the_mean_of_its_annotators(write, read, refusal):
    def annotation(value, **others):
        return {"result": [{"from_name": "rating", "value": value}], **others}

    given = [
        [annotation({"rating": 5}), annotation({"rating": 4}), annotation({"rating": 1}, was_cancelled=True)],
        [],
        [annotation({"choices": ["3"]})],
    ]
    tasks = [
        {"id": 1, "annotations": one, "data": {"s1": a, "s2": b}} for (a, b), one in zip(PAIRS, given, strict=True)
    ]
    path = write(json.dumps(tasks), "full.json")
    assert refusal(path).startswith("full.json, record 2: the score is missing")
    assert read(path, skip_bad_rows=True) == scored(4.5, None, 3)


@pytest.mark.parametrize("columns", [None, "text1,text2,answer"])
def test_prodigys_verdicts_are_scores_and_ignored_rows_are_counted(columns, write, read):
    records = [
        {"text1": a, "text2": b, "label": "SAME", "_task_hash": -7, "answer": answer}
        for (a, b), answer in zip(PAIRS, ["accept", "ignore", "reject"], strict=True)
    ]
    path = write("\n".join(map(json.dumps, records)), "pairs.jsonl")
    assert read(path, columns=columns) == scored(1, None, 0)
    assert read_source(str(path)).warnings == ("pairs.jsonl: left out 1 of 3 rows, which are marked ignore.",)
    assert list(stream_pairs(path)) == PAIRS


def test_verdicts_beside_a_score_are_pointed_out(write):
    source = read_source(str(write(table("score,answer,s1,s2", [0, 5, 3], ["accept", "reject", "accept"]))))
    assert source.parts["all"].scores == (0, 5, 3)
    assert source.warnings == ("pairs.csv: the verdicts in column 2 were not taken as the score.",)


def test_semeval_scores_are_found_beside_their_input(tmp_path, write, read, refusal):
    path = write("".join(f"{a}\t{b}\n" for a, b in PAIRS), "STS.input.ward.txt")
    write("4.2\n0.4\n5\n", "STS.gs.ward.txt")
    assert read(path) == read(tmp_path) == scored(4.2, 0.4, 5)
    write("4.2\n\n5\n", "STS.gs.ward.txt")  # later years leave unscored pairs blank
    assert refusal(path).startswith("STS.gs.ward.txt, line 2: the score is missing")
    assert read(path, skip_bad_rows=True) == scored(4.2, None, 5)


@pytest.mark.parametrize(
    "text",
    [
        "No rash.\nGait is steady.\n",
        "No rash, no itch.\nGait is steady.\nPale, thin, tired.\nAlert, calm.\nSleeps well.\n",
        "No rash, no itch.\nAlert today, calm too.\n",
    ],
)
def test_plain_sentences_are_pointed_to_the_text_flag(text, write):
    with pytest.raises(ClinsimError, match="takes it as --text"):
        load_scored(str(write(text, "notes.txt")))
