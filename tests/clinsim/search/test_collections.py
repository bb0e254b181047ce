import json
import os

import pytest

from clinsim import ClinsimError
from clinsim.search.first_stage import Bm25, FirstStage
from clinsim.search.loading import load_collection

TEXTS = ['"Quoted at the start, never closed', "Fièvre, no\u2028cough.", "Knee pain."]
CORPUS = "".join(json.dumps({"_id": f"d{n}", "text": text}, ensure_ascii=False) + "\n" for n, text in enumerate(TEXTS))
BEIR = {
    "corpus.jsonl": CORPUS,
    "queries.jsonl": '{"_id": 1, "text": "knee"}\n{"_id": "2", "text": "cough"}\n',
    "qrels/test.tsv": "query-id\tcorpus-id\tscore\n1\td2\t2\n1\td0\t0\n",
}


@pytest.fixture
def load(tmp_path):
    def write_and_load(files, saved_as="utf-8", newline="\n", **options):
        for name, text in files.items():
            if text is not None:
                (tmp_path / name).parent.mkdir(exist_ok=True)
                (tmp_path / name).write_text(text, saved_as, newline=newline)
        run = tmp_path / "run.trec" if "run.trec" in files else None
        return load_collection(str(tmp_path), run, **options)

    return write_and_load


@pytest.mark.parametrize(("saved_as", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_beirs_layout_is_read_however_it_was_saved(load, saved_as, newline):
    found = load(BEIR, saved_as, newline)
    assert (found.ids, found.texts) == (["d0", "d1", "d2"], TEXTS)
    assert found.queries == {"1": "knee", "2": "cough"}
    assert found.judgments == {"test": {"1": {2: 2, 0: 0}}}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("collection.tsv", "".join(f"d{n}\t{text}\n" for n, text in enumerate(TEXTS))),
        ("notes.tsv", "Text\tID\tward\n" + "".join(f"{text}\td{n}\t\n" for n, text in enumerate(TEXTS))),
        ("docs.csv", f',id,text\n0,d0,""{TEXTS[0]}"\n1,d1,"{TEXTS[1]}"\n2,d2,{TEXTS[2]}\n'),
        ("corpus.jsonl", CORPUS.replace('"_id"', '"id"').replace('"text"', '"contents"') + "\n"),
    ],
)
def test_other_forms_of_corpus_give_the_same_collection(load, tmp_path, name, text):
    expected = load(BEIR).fingerprint
    (tmp_path / "corpus.jsonl").unlink()
    assert load({name: text, "README.txt": "About"}).fingerprint == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("qrels.txt", "1 0 d2 2\n1  0  d0  0\n"),
        ("2024.qrels", "1\tQ0\td2\t2\n1 0\td0\t0\n\n"),
        ("qrels/test.csv", "qid,docno,label\n1,d2,2.0\n1,d0,0.0\n1,d0,0.0\n"),
    ],
)
def test_other_forms_of_judgments(load, name, text):
    assert load(BEIR | {"qrels/test.tsv": None, name: text}).judgments == {"test": {"1": {2: 2, 0: 0}}}


def test_a_title_comes_before_its_text(load):
    assert load({"corpus.jsonl": '{"_id": "a", "title": "Gout", "text": "A hot toe."}'}).texts == ["Gout A hot toe."]


def test_plain_lines_are_known_by_their_numbers(load, tmp_path):
    found = load({"notes.txt": "No fever.\n\nKnee pain.\n", "queries.txt": "knee\n", "qrels.dev.txt": "1 0 3 1\n"})
    assert (found.ids, found.held_out) == (["1", "3"], {"dev": {"1": {1: 1}}})
    alone = load_collection(str(tmp_path / "notes.txt"))
    assert (alone.texts, alone.queries, alone.held_out) == (found.texts, {}, {})


def test_train_judgments_serve_as_dev_only_where_there_is_none(load):
    assert load(BEIR | {"qrels/train.tsv": "2\td1\t1\n"}).held_out["dev"] == {"2": {1: 1}}
    assert load({"qrels/dev.tsv": "2\td0\t1\n"}).held_out["dev"] == {"2": {0: 1}}


def test_a_run_is_ordered_by_score_and_then_by_rank(load):
    run = "1 Q0 d0 3 7 es\n1 Q0 d1 2 7 es\n1 Q0 d2 1 10.5 es\n1 Q0 d2 4 1 es\n"
    first_stage = FirstStage(load(BEIR | {"run.trec": run}))
    assert (first_stage.hits("1", 5), first_stage.hits("1", 2), first_stage.hits("2", 5)) == ([2, 1, 0], [2, 1], [])


def test_judged_queries_that_a_run_misses_are_counted(load):
    assert "no hits for 1 of the 1 test queries" in load(BEIR | {"run.trec": "2 Q0 d0 1 7 es\n"}).warnings[0]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"corpus.jsonl": "\n"}, "is empty"),
        ({"corpus.jsonl": None}, "corpus in .* was not found"),
        ({"corpus.tsv": "a\tb\n"}, "any of corpus.jsonl and corpus.tsv"),
        ({"corpus.jsonl": CORPUS + '{"_id": "d9", "text": "Secret'}, "line 4: is not a JSON object"),
        ({"corpus.jsonl": CORPUS + '{"_id": "d1", "text": "Secret"}'}, "line 4: an earlier line has the same id"),
        ({"corpus.jsonl": '{"_id": "d1", "body": "Secret"}'}, "line 1: has no text"),
        ({"corpus.jsonl": '{"text": "Secret"}'}, "line 1: has no id"),
        ({"corpus.jsonl": None, "corpus.tsv": "Secret\n"}, "has no tabs"),
        ({"corpus.jsonl": None, "corpus.tsv": "d1\tSecret\tmore\n"}, "line 1: has 3 columns"),
        ({"corpus.jsonl": None, "corpus.csv": "id,note\nd1,Secret\n"}, "header needs a column named id and one"),
        ({"corpus.jsonl": None, "corpus.csv": 'd1,"Secret\nd2,b\n'}, "is not CSV"),
        ({"queries.jsonl": None}, "needs the queries' texts"),
        ({"topics.txt": "Secret\n"}, "reuses an id"),
        ({"qrels/test.tsv": "1\td2\t1\n1\td7\t1\n1\td8\t1\n"}, r"line 2: no document has the id 'd7' \(2 unknown"),
        ({"qrels/test.tsv": "9\td2\t1\n"}, "no query has the id '9'"),
        ({"qrels/test.tsv": "1\td2\t0\n"}, "judges no document relevant"),
        ({"qrels/test.tsv": "1\td2\tyes\n"}, "line 1: is not a judgment"),
        ({"qrels/test.tsv": "1\td2\t0.5\n"}, "line 1: is not a judgment"),
        ({"qrels/test.tsv": "1\td2\t1\n1\td2\t2\n"}, "line 2: an earlier line grades this pair otherwise"),
        ({"qrels.txt": "1 0 d2 1\n"}, "would both be the test judgments"),
        ({"run.trec": "1 d2 1\n"}, "line 1: is not a line of a TREC run"),
        ({"run.trec": "1 Q0 x 1 2.0 es\n"}, "no document has the id 'x'"),
        ({"run.trec": None}, "no such file"),
    ],
)
def test_a_fault_is_named_and_no_text_is_quoted(load, files, message):
    with pytest.raises(ClinsimError, match=message) as caught:
        load(BEIR | files)
    assert "Secret" not in str(caught.value)


def test_unknown_ids_can_be_left_out_but_not_silently(load):
    found = load(BEIR | {"qrels/test.tsv": "1\td2\t1\n1\td7\t1\n"}, skip_bad_rows=True)
    assert found.judgments == {"test": {"1": {2: 1}}} and "'d7'" in found.warnings[0]


def test_bm25_stems_and_leaves_out_what_shares_no_term():
    index = Bm25(["A swollen knee.", "", "Both knees were swollen and hot.", "A swollen knee.", "No fever."])
    assert (index.search("knees", 10), index.search("knees", 1)) == ([0, 3, 2], [0])
    assert index.search("the", 10) == index.search("", 10) == index.search("unheard", 10) == []


def test_a_corpus_with_no_words_is_refused():
    with pytest.raises(ClinsimError, match="no words"):
        Bm25(["?", "the"])


def test_the_sample_is_marked_and_has_both_splits():
    sample = load_collection("sample")
    assert sample.model_written and not sample.held_out["dev"].keys() & sample.held_out["test"].keys()
    assert all(FirstStage(sample).hits(query, 10) for query in ["q1", "q2"])


@pytest.mark.skipif("CLINSIM_DATA" not in os.environ, reason="needs CLINSIM_DATA")
def test_scifact_is_found_by_name_and_read_whole():
    found = load_collection("scifact")
    assert [len(found.ids), *map(len, found.held_out.values())] == [44_949, 505, 188]
