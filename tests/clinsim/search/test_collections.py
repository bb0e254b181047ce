import gzip
import json
import os

import pandas as pd
import pytest

from clinsim import ClinsimError
from clinsim.search.collection import Bm25, FirstStage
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
        ("qrels.txt", "# second round\n1 4.5 d2 2\n1 4.5 d0 0\n"),
        ("qrels.json", '{"1": {"d2": 2, "d0": 0}}'),
        ("qrels.csv", "Anfrage;Dokument;Note\n1;d2;2\n1;d0;0\n"),
    ],
)
def test_other_forms_of_judgments(load, name, text):
    assert load(BEIR | {"qrels/test.tsv": None, name: text}).judgments == {"test": {"1": {2: 2, 0: 0}}}


WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path),
    "csv.gz": lambda frame, path: frame.to_csv(path, index=False, sep=";"),
    "tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "txt": lambda frame, path: path.write_text("Ward 4, second export\n\n" + frame.to_csv(index=False), "utf-8"),
    "json": lambda frame, path: frame.to_json(path, orient="records"),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "xlsx": lambda frame, path: frame.to_excel(path),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_file_may_be_any_table(suffix, tmp_path):
    long = "No cough, " * (3000 if suffix == "xlsx" else 15_000) + "no fever."
    frames = {
        "corpus": {
            "ward": [4, 4, 4],
            "text": ['A "hot"\ntoe', None, long],
            "title": ["", "Gout", None],
            "id": [7, 8, 9],
        },
        "queries": {"query": ["toe, hot", "gout"], "qid": [2, 1]},
        "qrels": {"corpus-id": [8.0, 7.0], "query-id": [1, 2], "score": [2, 1], "rater": [9, 9]},
        "engine": {"qid": [1, 1], "docno": [7, 8], "rank": [2, 1]},
    }
    for name, columns in frames.items():
        WRITERS[suffix](pd.DataFrame(columns), tmp_path / f"{name}.{suffix}")
    found = load_collection(str(tmp_path), tmp_path / f"engine.{suffix}")
    assert (found.ids, found.texts) == (["7", "8", "9"], ['A "hot"\ntoe', "Gout", long])
    assert (found.queries, found.run) == ({"1": "gout", "2": "toe, hot"}, {"1": [1, 0]})
    assert found.judgments == {"test": {"1": {1: 2}, "2": {0: 1}}}


@pytest.mark.parametrize(
    "files",
    [
        {"corpus.txt": "b\tGout hot toe\na\tKnee pain\n"},
        {"corpus.csv": "Our export\nb,Gout hot toe\na,Knee pain\n"},
        {"corpus.csv": "id,note,report\nb,seen,Gout hot toe\na,,Knee pain\n"},
        {"corpus.csv": "id,summary\nb,Gout hot toe\na,Knee pain\n"},
        {"metadata.csv": "cord_uid,source,title,abstract\nb,PMC,Gout,hot toe\na,PMC,Knee pain,\n"},
        {"corpus.json": '{"b": "Gout hot toe", "a": "Knee pain"}'},
        {"corpus.json": '{"b": {"title": "Gout", "text": "hot toe"}, "a": {"text": "Knee pain"}}'},
        {"corpus.jsonl": '{"doc_id": "b", "abstract": ["Gout", "hot toe"]}\n{"doc_id": "a", "title": "Knee pain"}'},
        {
            "docs.json": '{"docid": 1, "pid": "b", "passage": "Gout hot toe"}\n'
            '{"docid": 1, "pid": "a", "passage": "Knee pain"}'
        },
        {"docs0.json": '{"id": "b", "contents": "Gout hot toe"}', "docs1.json": '{"id": "a", "contents": "Knee pain"}'},
        {"corpus/part-1.tsv": "b\tGout hot toe\n", "corpus/part-2.tsv": "a\tKnee pain\n"},
    ],
)
def test_ids_and_texts_are_found_under_other_names(load, files):
    found = load(files)
    assert (found.ids, found.texts) == (["b", "a"], ["Gout hot toe", "Knee pain"])


@pytest.mark.parametrize(
    ("text", "queries"),
    [
        ("2;cough\n1;knee\n", {"1": "knee", "2": "cough"}),
        ("45 yo man\n67 F, cough\n", {"1": "45 yo man", "2": "67 F, cough"}),
    ],
)
def test_a_number_that_starts_a_line_is_an_id_unless_it_is_an_age(load, text, queries):
    assert load(BEIR | {"queries.jsonl": None, "queries.txt": text}).queries == queries


def test_gzipped_queries_keep_their_own_ids(load, tmp_path):
    (tmp_path / "topics.ward.txt.gz").write_bytes(gzip.compress(b"2\tcough\n1\tknee\n"))
    assert load(BEIR | {"queries.jsonl": None}).queries == {"1": "knee", "2": "cough"}


def test_a_title_counts_though_the_first_thousands_have_none(load):
    records = [{"id": n, "text": "A hot toe."} for n in range(2000)] + [{"id": "z", "title": "Gout", "text": "Hot."}]
    assert load({"corpus.jsonl": "\n".join(map(json.dumps, records))}).texts[-1] == "Gout Hot."


def test_texts_need_no_ids_where_nothing_refers_to_them(load):
    assert load({"notes.csv": 'text\n"Hot, red toe."\nKnee pain.\n'}).texts == ["Hot, red toe.", "Knee pain."]
    assert load({"corpus.json": '["Hot toe.", "Knee pain."]'}).texts == ["Hot toe.", "Knee pain."]


@pytest.mark.parametrize(
    "run",
    [
        "docno,qid,bm25\nd0,1,0.5\nd2,1,1.5\n",
        "qid,docno,distance\n1,d0,1.5\n1,d2,0.5\n",
        "1\td2\t1\n1\td0\t2\n",
        "1 d0 0.5 \n1 d2 1.5\n",
        "qid,pid,score\n1,d2,2\n1,d0,1\n",
        '{"1": {"d0": 1, "d2": 2}}',
    ],
)
def test_runs_of_ranks_or_of_scores(load, run):
    assert load(BEIR | {"run.trec": run}).run == {"1": [2, 0]}


def test_a_query_does_not_find_itself_but_does_find_a_document_with_its_id(load):
    corpus = "id,title,text\n1,Gout,Steroids ease gout.\n2,,Steroids ease gout less.\n"
    files = {"corpus.csv": corpus, "queries.tsv": "1\tSteroids ease gout.\n2\tless\n"}
    for run in ({}, {"run.trec": "1 Q0 1 1 9 es\n1 Q0 2 2 8 es\n2 Q0 2 1 9 es\n"}):
        first_stage = FirstStage(load(files | run))
        assert first_stage.hits("1", 1) == first_stage.hits("2", 1) == [1]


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


def test_a_run_is_ordered_by_score_and_then_by_falling_id(load):
    run = "1 Q0 d0 2 7 es\n1 Q0 d1 3 7 es\n1 Q0 d2 1 10.5 es\n1 Q0 d2 4 1 es\n"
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
        ({"corpus.jsonl": CORPUS + '{"_id": "d9", "text": "Secret'}, "line 4: is not valid JSON"),
        ({"corpus.jsonl": CORPUS + '{"_id": "d1", "text": "Secret"}'}, "line 4: an earlier document has the same id"),
        ({"corpus.jsonl": '{"_id": "d1", "title": "a", "text": {"en": "Secret"}}'}, "line 1: has no text"),
        ({"corpus.jsonl": '{"_id": "d1", "old": "A Secret", "new": "A Secret"}'}, "which column holds the texts"),
        ({"corpus.jsonl": '{"text": "Secret"}'}, "no column that is clearly its ids"),
        ({"corpus.jsonl": None, "corpus.tsv": "Secret\n"}, "no column that is clearly its ids"),
        ({"corpus.jsonl": None, "corpus.tsv": "d1\tSecret\tmore\n"}, "has 3 columns"),
        ({"corpus.jsonl": None, "corpus.csv": "id,text\nd1,Secret, more\n"}, "line 2: has 3 cells, not 2"),
        ({"corpus.jsonl": None, "corpus.tsv": "d1\tA note\nSecret\nd2\tb\n"}, "line 2: has no text"),
        ({"corpus.jsonl": None, "corpus-00000-of-00002.jsonl": CORPUS}, "has 1 of the 2 corpus files"),
        ({"corpus.jsonl": None, "corpus.txt": "PMID- 1\nTI  - Secret\n"}, "is PubMed's MEDLINE export"),
        ({"corpus.jsonl": None, "corpus.txt": "1. Gut. 2020.\n\nSecret\n\nPMID: 12\n"}, "is PubMed's text export"),
        ({"corpus.jsonl": None, "found.ris": "TY  - JOUR\nTI  - Secret\n"}, "is an RIS export"),
        ({"corpus.jsonl": None, "corpus.txt": ".I 1\n.W\nSecret\n"}, "is in SMART's format"),
        ({"queries.jsonl": None, "topics.txt": "<top>\n<num> Number: 1\n<title> Secret\n"}, "is TREC's SGML"),
        ({"queries.jsonl": None, "topics.xml": "<topics><topic>Secret</topic></topics>"}, "is XML or HTML"),
        ({"queries.jsonl": None, "topics.txt": "2 Secret\n1 knee\n"}, "seem to start with ids"),
        ({"queries.jsonl": None, "topics.txt": "2:Secret\n1:knee\n"}, "seem to start with ids"),
        ({"queries.jsonl": None}, "need the queries' texts"),
        ({"topics.txt": "Secret\n"}, "reuses the id"),
        ({"qrels/test.tsv": "1\td2\t1\n1\td7\t1\n1\td8\t1\n"}, r"line 2: no document has this id \(2 such"),
        ({"qrels/test.tsv": "Secret\td2\t1\n"}, "line 1: no query has this id"),
        ({"qrels/test.tsv": "1\td2\t1\t7\n1\td1\t1\t7\n"}, "not BEIR's or TREC's"),
        ({"qrels/test.tsv": "score\tq\td\n1\t1\t1\n"}, "not BEIR's or TREC's"),
        ({"queries.jsonl": None, "topics.txt": "Number: 2\nSecret\nNumber: 1\nknee\n"}, "records of several lines"),
        ({"queries.jsonl": None, "topics.txt": "<q n=2>Secret</q> \n<q n=1>knee</q>\n"}, "markup"),
        ({"queries.jsonl": None, "topics.tsv": "2\tSecret\n1\t\n"}, "line 2: the query is empty"),
        ({"corpus.jsonl": None, "corpus.csv": "id,title,by\nd1,A Secret,A Nurse\n"}, "which column holds the texts"),
        ({"qrels/test.tsv": "qid\tdocid\tage\n1\td2\t1\n"}, "which column holds the grades"),
        ({"qrels/test.tsv": "1\td2\t0\n"}, "judges no document of the corpus relevant"),
        ({"qrels/test.tsv": "\td0\t1\n1\td2\t1\n"}, "line 1: is not a judgment"),
        ({"qrels/test.tsv": "1\td2\tyes\n"}, "line 1: is not a judgment"),
        ({"qrels/test.tsv": "1\td2\t0.5\n"}, "line 1: is not a judgment"),
        ({"qrels/test.tsv": "1\td2\t1\n1\td2\t2\n"}, "line 2: an earlier line grades this pair otherwise"),
        ({"qrels.txt": "1 0 d2 1\n"}, "would both be the test judgments"),
        ({"run.trec": "1 Q0 d2 1\n"}, "line 1: is not a line of a run"),
        ({"run.trec": "1 d2 2\n2 d0 7\n1 d1 1\n"}, "ranks or scores"),
        ({"run.trec": "1 Q0 Secret 1 2.0 es\n"}, "no document has this id"),
        ({"run.trec": None}, "no such file"),
    ],
)
def test_a_fault_is_named_and_no_text_is_quoted(load, files, message):
    with pytest.raises(ClinsimError, match=message) as caught:
        load(BEIR | files)
    assert "Secret" not in str(caught.value)


def test_unknown_ids_can_be_allowed_and_their_warning_quotes_no_cell(load):
    found = load(BEIR | {"qrels/test.tsv": "1\td2\t1\n1\tSecret\t1\nSecret\td2\t1\n"}, skip_bad_rows=True)
    assert (found.judgments, found.size) == ({"test": {"1": {2: 1, 3: 1}}}, 3)
    assert found.warnings == (
        "test.tsv, line 3: no query has this id (1 such in all). They are left out.",
        "test.tsv, line 2: no document has this id (1 such in all). They count as documents with no text.",
    )


def test_bm25_stems_and_leaves_out_what_shares_no_term():
    index = Bm25(["A swollen knee.", "", "Both knees were swollen and hot.", "A swollen knee.", "No fever."])
    assert (index.search("knees", 10), index.search("knees", 1)) == ([0, 3, 2], [0])
    assert index.search("the", 10) == index.search("", 10) == index.search("unheard", 10) == []


@pytest.mark.parametrize("name", ["hepatitis A", "hepatitis B", "hepatitis C", "type 1 diabetes", "type 2 diabetes"])
def test_bm25_reads_tokens_of_one_character(name):
    texts = ["Hepatitis E", "Hepatitis C", "Hepatitis B", "Hepatitis A", "Type 2 diabetes", "Type 1 diabetes"]
    assert texts[Bm25(texts).search(name, 1)[0]].lower() == name.lower()


def test_bm25_finds_a_word_however_its_accents_and_ligatures_are_encoded():
    index = Bm25(["Me\u0301nie\u0300re", "\ufb01brosis"])
    assert (index.search("Ménière", 2), index.search("fibrosis", 2)) == ([0], [1])


def test_bm25_takes_no_possessive_for_a_letter():
    assert Bm25(["Crohn's", "Protein S"]).search("S", 10) == [1]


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
