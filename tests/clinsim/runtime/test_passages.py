"""A long candidate is read as its best sentences."""

import json
import tracemalloc

import numpy as np
import pytest
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st

import clinsim
from clinsim import ClinsimError
from clinsim.data import sample_pairs
from clinsim.runtime.model import Model
from clinsim.runtime.passages import TABLE_FILE, Documents, Selector, passage_text
from clinsim.runtime.sentences import sentence_spans
from clinsim.serve.app import create_app
from export.passages import write_token_vectors

QUERY, ANSWER = "zebra quartz jukebox", "The zebra ate a quartz jukebox."
SENTENCES = [first for first, _ in sample_pairs().texts]
PARAGRAPH = " ".join([*SENTENCES[:2], ANSWER, *SENTENCES[2:4]])


def document(words):
    filler = " ".join(SENTENCES).split()
    return " ".join(filler[at % len(filler)] for at in range(words)) + f". {ANSWER}"


@pytest.fixture(scope="module")
def bundle(bundles):
    return bundles["clinicalbert-onnx"]


@pytest.mark.parametrize(
    "sentences",
    [
        ["Give 2.5 mg, e.g. Ramipril, b.i.d. with food.", "Dr. Lee et al. (Fig. 2) saw S. aureus in 3.", "Is it gone?"],
        ["the dose was 5 mg .", "it was then doubled ."],
        ['She said "it is gone."', "1. Rest the knee.", "2. Then walk on it."],
        ["A line that was\nonly wrapped by a mailer\n", "- a point in a list\n", "Another heading"],
        ["患者は三日前から発熱と咳が続いている。", "胸の痛みはないと話している。"],
    ],
)
def test_sentences_end_where_a_reader_would_end_them(sentences):
    text = " ".join(sentences)
    assert [text[start:stop] for start, stop in sentence_spans(text)] == [one.strip() for one in sentences]


TEXTS = st.lists(st.sampled_from(["pain", " ", " ", ". ", "\n", "e.g.", "熱", "x" * 150, "\ud83d", ", "]), max_size=150)


@settings(derandomize=True, deadline=None)
@given(TEXTS.map("".join), st.integers(1, 40))
def test_any_text_is_covered_by_short_pieces_and_a_selection_keeps_to_its_budget(text, budget):
    spans, selector = sentence_spans(text), Selector()
    assert "".join(passage_text(text, spans).split()) == "".join(text.split())
    assert all(0 < stop - start <= 320 for start, stop in spans)
    chosen = selector.best(selector.query("pain"), text, selector.sentences(text), budget)
    read = passage_text(text, chosen)
    assert len(selector.ids(read)) <= budget or len(read) <= 24 or len(chosen) == 1
    assert chosen is None or list(chosen) == sorted(chosen)
    assert bool(read.strip()) == bool(text.strip())


def test_a_second_sentence_is_taken_for_what_it_adds():
    text = "Nothing happens at first. Aspirin aspirin is old. Aspirin is also cheap. Ulcers can come later."
    assert Selector().excerpt("aspirin ulcers", text, 10) == "Aspirin aspirin is old. Ulcers can come later."
    assert Selector().excerpt("unrelated", text, 5) == "Nothing happens at first."
    assert Selector().excerpt("come later", text, 3) == "come later."


def test_the_token_table_finds_a_word_that_is_only_alike(bundle, tmp_path):
    featurizer = Model(bundle)._featurizer
    table = np.random.default_rng(0).normal(size=(featurizer.tokenizer.get_vocab_size(), 80)).astype(np.float32)
    (asked,), (alike,) = featurizer.bare_ids("q"), featurizer.bare_ids("z")
    table[alike] = table[asked] + 0.3 * table[alike]
    write_token_vectors(table, tmp_path)
    text = "a b c d e f g h! i j k l m n o z! r s t u v w x y!"
    assert Selector(featurizer).excerpt("q", text, 9).startswith("a b")
    assert Selector(featurizer, np.load(tmp_path / TABLE_FILE)).excerpt("q", text, 9).startswith("i j")


@pytest.mark.parametrize("stops", [True, False])
def test_the_last_sentence_of_20000_words_is_read_and_named(bundle, stops):
    model, text = clinsim.load(bundle, exact=True), document(20_000)
    text = text if stops else text.replace(".", "")
    ranking = model.rerank(QUERY, ["No fever.", text])
    short, long = sorted(ranking, key=lambda hit: hit.index)
    read = passage_text(text, long.spans)
    assert "quartz jukebox" in read and short.spans is None and not ranking.truncated
    assert model.truncate_pair(QUERY, read) == (QUERY, read) and list(long.spans) == sorted(long.spans)
    given = model._selection.for_query(QUERY, Documents()).passage(text)
    assert "quartz jukebox" in given[:320] and sorted(given.split()) == sorted(read.split())
    assert long.score == model.score([(QUERY, given)])[0]


def test_ten_times_the_text_takes_one_read_and_about_ten_times_the_memory(bundle, monkeypatch):
    model, reads, peaks = clinsim.load(bundle), [], []
    collate = model._featurizer.collate
    monkeypatch.setattr(model._featurizer, "collate", lambda rows, pad: reads.append(len(rows)) or collate(rows, pad))
    for text in map(document, (2000, 20_000)):
        tracemalloc.start()
        model.rerank(QUERY, [text])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert reads == [1, 1] and peaks[1] < 12 * peaks[0]


@pytest.mark.parametrize("name", ["clinicalbert-onnx", "bilstm-onnx"])
def test_a_budget_is_set_at_load_and_a_call_can_only_lower_it(bundles, name):
    whole, model = (clinsim.load(bundles[name], exact=True, max_tokens_per_doc=budget) for budget in (None, 40))
    (hit,) = model.rerank(QUERY, [PARAGRAPH])
    read = passage_text(PARAGRAPH, hit.spans)
    assert ANSWER in read and read != PARAGRAPH and model.truncate(read, 40) == read
    assert hit.score == whole.score([(QUERY, read)])[0] == model.score([(QUERY, PARAGRAPH)])[0]
    assert whole.rerank(QUERY, [PARAGRAPH], max_tokens_per_doc=40)[0] == hit
    assert model.rerank(QUERY, [PARAGRAPH], max_tokens_per_doc=4000)[0] == hit
    assert len(passage_text(PARAGRAPH, model.rerank(QUERY, [PARAGRAPH], max_tokens_per_doc=9)[0].spans)) < len(read)


def test_windows_remain_and_two_long_texts_are_still_compared_whole(bundle):
    model, windowed, text = clinsim.load(bundle), clinsim.load(bundle, windows=True), document(600)
    (hit,) = windowed.rerank(QUERY, [text])
    assert hit.spans is None and hit.score == model.score([(QUERY, text)])[0]
    assert model.rerank(document(500), [text])[0].spans is None


def test_a_short_deadline_reads_fewer_sentences_and_still_scans_to_the_end(bundle, clock, monkeypatch):
    model, score, text = clinsim.load(bundle), Model._score, document(5000)

    def paced(scorer, pipeline, pairs, query=None):
        clock.now += sum(len(query) + len(text) for query, text in pairs) * 1e-4
        return score(scorer, pipeline, pairs, query)

    monkeypatch.setattr(Model, "_score", paced)
    (unhurried,) = model.rerank(QUERY, [text])
    ranking = model.rerank(QUERY, [PARAGRAPH, text, "No fever."], budget_ms=250)
    (hit,) = (one for one in ranking if one.index == 1)
    assert ranking.scored == 3 and ANSWER in passage_text(text, hit.spans) and not ranking.cut
    assert len(passage_text(text, hit.spans)) < len(passage_text(text, unhurried.spans))


def test_a_bad_budget_is_refused(bundle, bundles):
    with pytest.raises(ClinsimError, match="max_tokens_per_doc must be a whole number"):
        clinsim.load(bundle, max_tokens_per_doc=0)
    with pytest.raises(ClinsimError, match="max_tokens_per_doc must be a whole number"):
        clinsim.load(bundle).rerank(QUERY, [], max_tokens_per_doc=1.5)
    towers = clinsim.load(bundles["bilstm-onnx"])
    with pytest.raises(ClinsimError, match="Pass the texts"):
        towers.rerank(QUERY, towers.index([PARAGRAPH]), max_tokens_per_doc=9)


def test_the_server_names_the_spans_in_the_text_that_was_sent(bundle):
    model = clinsim.load(bundle, exact=True)
    http, texts = TestClient(create_app(model)), [PARAGRAPH, "No fever."]
    expected = {hit.index: hit.spans for hit in model.rerank(QUERY, texts, max_tokens_per_doc=40)}
    body = {"query": QUERY, "max_tokens_per_doc": 40}
    cohere = http.post("/v2/rerank", json=body | {"documents": texts}).json()["results"]
    for results in (cohere, http.post("/rerank", json=body | {"texts": texts}).json()):
        assert {one["index"]: one.get("spans") for one in results} == {0: json.loads(json.dumps(expected[0])), 1: None}
    text = document(3000)
    cut = {"query": QUERY, "texts": [text], "max_chunks_per_doc": 3, "truncation_direction": "left"}
    assert passage_text(text, http.post("/rerank", json=cut).json()[0]["spans"]).endswith(ANSWER)
