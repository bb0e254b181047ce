"""LangChain, LlamaIndex and Haystack. Each is imported only by the tests that use it."""

import asyncio
import pickle
import shutil
import subprocess
import sys
from importlib import import_module

import numpy as np
import pytest

import clinsim
from tests.stored import kinds

QUERY, NOTES = "No chest pain.", ["Left knee swollen.", "Denies chest pain.", "Started metformin."]
HOSTS = ["langchain", "llama_index", "haystack"]


def reranker_of(host, bundle, top=None, **settings):
    module = import_module(f"clinsim.integrations.{host}")
    if host == "haystack":
        return module.ClinsimRanker(bundle, top_k=top, **settings)
    return module.ClinsimReranker(bundle, top_n=top, **settings)


def embedder_of(host, bundle):
    name = {"langchain": "ClinsimEmbeddings", "llama_index": "ClinsimEmbedding", "haystack": "ClinsimTextEmbedder"}
    return getattr(import_module(f"clinsim.integrations.{host}"), name[host])(bundle)


def ranked(host, reranker, texts):
    if host == "langchain":
        from langchain_core.documents import Document

        return hits_of(host, reranker.compress_documents([Document(text) for text in texts], QUERY))
    if host == "llama_index":
        from llama_index.core.schema import NodeWithScore, TextNode

        nodes = [NodeWithScore(node=TextNode(text=text)) for text in texts]
        return hits_of(host, reranker.postprocess_nodes(nodes, query_str=QUERY))
    from haystack import Document

    return hits_of(host, reranker.run(QUERY, [Document(content=text) for text in texts])["documents"])


def hits_of(host, best):
    if host == "langchain":
        return [(one.page_content, one.metadata["relevance_score"]) for one in best]
    return [(one.text if host == "llama_index" else one.content, one.score) for one in best]


def expected(ranking, texts=NOTES):
    return [(texts[hit.index], pytest.approx(hit.score, abs=1e-4)) for hit in ranking]


@pytest.mark.parametrize(("host", "heading"), [*zip(HOSTS, ["LangChain", "LlamaIndex", "Haystack"], strict=True)])
def test_the_manuals_pipeline_gives_the_bundles_ranking(example, host, heading):
    assert hits_of(host, example(heading)["best"]) == expected(clinsim.load("reranker").rerank(QUERY, NOTES, 2))


def test_queries_and_documents_each_get_their_own_prompt(example):
    model = clinsim.load("encoder")
    query, documents = model.encode_query([QUERY])[0], model.encode_document(NOTES)
    assert not np.allclose(query, model.encode_document([QUERY])[0], atol=1e-4)
    best = pytest.approx(sorted(documents @ query, reverse=True), abs=1e-5)
    assert [score for _, score in example("LangChain")["store"].similarity_search_with_score(QUERY)] == best
    retriever = example("LlamaIndex")["index"].as_retriever(similarity_top_k=3)
    assert [node.score for node in retriever.retrieve(QUERY)] == best
    assert [node.score for node in asyncio.run(retriever.aretrieve(QUERY))] == best
    vectors = asyncio.run(embedder_of("llama_index", "encoder").aget_text_embedding_batch(NOTES))
    assert np.allclose(vectors, documents, atol=1e-5)
    vector = embedder_of("haystack", "encoder").run(QUERY)["embedding"]
    assert [one.score for one in example("Haystack")["store"].embedding_retrieval(vector)] == best


@pytest.mark.parametrize("host", HOSTS)
def test_every_kind_of_bundle_reranks_long_text_and_pickles(stored, host):
    texts = [*NOTES, "No fever today. " * 60 + "Chest pain."]
    for kind, bundle in kinds(stored).items():
        reranker = pickle.loads(pickle.dumps(reranker_of(host, bundle)))
        assert ranked(host, reranker, texts) == expected(clinsim.load(bundle).rerank(QUERY, texts), texts), kind
    assert ranked(host, reranker, []) == []


@pytest.mark.parametrize("host", HOSTS)
def test_a_budget_of_tokens_reads_a_documents_best_sentences(samples, host):
    bundle, texts = samples / "clinicalbert-onnx", ["Left knee swollen. " * 9 + "Denies chest pain."]
    ranking = clinsim.load(bundle).rerank(QUERY, texts, max_tokens_per_doc=24)
    assert ranking[0].spans and ranking[0].score != clinsim.load(bundle).rerank(QUERY, texts)[0].score
    assert ranked(host, reranker_of(host, bundle, max_tokens_per_doc=24), texts) == [(texts[0], ranking[0].score)]


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("limit", [{"depth": 1}, {"budget_ms": 1e-6}])
def test_a_depth_or_a_deadline_leaves_the_rest_in_the_order_given(samples, host, limit):
    best = ranked(host, reranker_of(host, samples / "clinicalbert-onnx", **limit), NOTES)
    assert [text for text, _ in best] == NOTES and best[1][1] == best[2][1] == 0


@pytest.mark.parametrize("host", HOSTS)
def test_mistakes_are_refused_at_once_and_unread_text_is_reported(samples, host):
    bundle = samples / "clinicalbert-onnx"
    with pytest.raises(clinsim.ClinsimError, match="no vector for one text"):
        embedder_of(host, bundle)
    with pytest.raises(ValueError, match="budget_seconds"):
        reranker_of(host, bundle, budget_seconds=1)
    with pytest.warns(clinsim.TruncationWarning, match="1 of 2 documents"):
        ranked(host, reranker_of(host, bundle, windows=False), ["pain", "pain " * 999])


def test_the_callers_documents_are_left_as_they_were(samples):
    from haystack import Document as HaystackDocument
    from langchain_core.documents import Document

    bundle, ours = samples / "clinicalbert-onnx", Document("pain", id="7", metadata={"ward": 3})
    (best,) = reranker_of("langchain", bundle).compress_documents([ours], QUERY)
    assert (ours.metadata, best.id, best.metadata["ward"]) == ({"ward": 3}, "7", 3)

    ours = HaystackDocument(content="pain", meta={"title": "Knee"})
    (best,) = reranker_of("haystack", bundle, meta_fields_to_embed=["title", "absent"]).run(QUERY, [ours, ours])[
        "documents"
    ]
    assert ours.score is None and best.score == pytest.approx(clinsim.load(bundle).score([(QUERY, "Knee\npain")])[0])


def test_llama_index_saves_the_settings_and_tells_two_bundles_at_one_path_apart(samples, tmp_path):
    reranker = reranker_of("llama_index", samples / "minilm-onnx", top=1, depth=2)
    assert ranked("llama_index", type(reranker).from_json(reranker.to_json()), NOTES) == ranked(
        "llama_index", reranker, NOTES
    )
    saved = []
    for name in ("minilm-onnx", "minilm-int8"):
        bundle = shutil.copytree(samples / name, tmp_path / "bundle", dirs_exist_ok=True)
        saved.append(embedder_of("llama_index", bundle).to_json())
    assert saved[0] != saved[1]


def test_only_an_integration_imports_its_library_and_a_missing_one_is_named_with_its_extra(samples):
    libraries = ["torch", "sentence_transformers", "langchain_core", "llama_index", "haystack", "mteb"]
    code = f"""
import importlib, sys
from clinsim.integrations.sentence_transformers import SentenceTransformer
SentenceTransformer(sys.argv[1]).encode("pain")
assert not sys.modules.keys() & {libraries}
sys.modules.update(dict.fromkeys({libraries}))
for host in {[*HOSTS, "mteb"]}:
    try:
        importlib.import_module("clinsim.integrations." + host)
    except ImportError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-c", code, samples / "minilm-onnx"], capture_output=True, text=True)
    commands = [line.partition(" -m ")[2] for line in done.stdout.splitlines()]
    extras = ("langchain", "llama-index", "haystack", "mteb")
    assert commands == [f"pip install 'clinsim[{extra}]'" for extra in extras], done.stderr
