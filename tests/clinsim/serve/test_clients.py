"""Each route through the real clients that call it. The slower ones are imported only by their own tests."""

import re
from functools import partial
from pathlib import Path

import cohere
import numpy as np
import pytest

import clinsim
from clinsim.serve.limits import Limits
from tests.clinsim.serve.held import HeldModel
from tests.offline import only_loopback  # noqa: F401

KEY = "correct-horse"
QUERY = "No chest pain."
DOCUMENTS = ["Left knee swollen.", "No chest pain.", "Started metformin.", "Denies chest pain."]


@pytest.fixture(scope="module")
def model(bundles):
    return clinsim.load(bundles["bilstm-int8"], exact=True)


@pytest.fixture
def http(serve, model):
    return serve(model, api_key=KEY, limits=Limits(candidates=50))


def cohere_client(http, key=KEY):
    return cohere.ClientV2(api_key=key, base_url=str(http.base_url), httpx_client=http)


def test_the_cohere_client_gets_the_models_ranking_on_0_to_1(http, model):
    reply = cohere_client(http).rerank(model="any", query=QUERY, documents=DOCUMENTS, top_n=3)
    expected = model.rerank(QUERY, DOCUMENTS, top_k=3)
    assert [result.index for result in reply.results] == [hit.index for hit in expected]
    assert [result.relevance_score for result in reply.results] == pytest.approx([hit.score / 5 for hit in expected])
    assert (reply.meta.scored, reply.meta.offered, reply.meta.warnings) == (4, 4, [])


def test_the_cohere_client_can_limit_documents_and_is_told_what_was_read(http, model):
    documents = ["pain", "chest pain " + "knee " * 999]
    reply = cohere_client(http).rerank(model="any", query=QUERY, documents=documents, max_tokens_per_doc=2)
    expected = model.rerank(QUERY, ["pain", "chest pain"])
    assert [result.relevance_score for result in reply.results] == pytest.approx([hit.score / 5 for hit in expected])
    assert {one.index: getattr(one, "spans", None) for one in reply.results} == {0: None, 1: [[0, 10]]}


def test_the_cohere_client_sees_which_results_a_deadline_left_unscored(serve, model):
    reply = cohere_client(serve(model, budget_ms=1e-6)).rerank(model="any", query=QUERY, documents=DOCUMENTS, top_n=2)
    assert [(one.index, one.relevance_score, one.scored_by) for one in reply.results] == [(0, 0, None), (1, 0, None)]


def test_the_cohere_client_raises_its_own_errors(http):
    with pytest.raises(cohere.UnauthorizedError):
        cohere_client(http, "wrong").rerank(model="any", query=QUERY, documents=DOCUMENTS)
    with pytest.raises(cohere.UnprocessableEntityError, match="51 is over the limit of 50"):
        cohere_client(http).rerank(model="any", query=QUERY, documents=["pain"] * 51)


def test_coheres_first_client_sends_objects_and_gets_them_back(http, model):
    client = cohere.Client(api_key=KEY, base_url=str(http.base_url))
    documents = [{"text": text} for text in DOCUMENTS]
    reply = client.rerank(model="any", query=QUERY, documents=documents, top_n=3, return_documents=True)
    expected = model.rerank(QUERY, DOCUMENTS, top_k=3)
    assert [result.document.text for result in reply.results] == [DOCUMENTS[hit.index] for hit in expected]
    assert reply.meta.api_version.version == "1"

    documents = [{"title": "Knee", "body": DOCUMENTS[0], "text": "unread"}]
    reply = client.rerank(query=QUERY, documents=documents, rank_fields=["title", "body"])
    assert reply.results[0].relevance_score == pytest.approx(model.score([(QUERY, f"Knee\n{DOCUMENTS[0]}")])[0] / 5)
    assert reply.results[0].document is None


def openai_client(http, key=KEY):
    from openai import OpenAI

    return OpenAI(api_key=key, base_url=str(http.base_url.join("/v1")))


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}], ids=["base64", "float"])
def test_the_openai_client_gets_the_models_vectors(http, model, options):
    expected = model.encode(DOCUMENTS)
    with openai_client(http) as client:
        reply = client.embeddings.create(model="any", input=DOCUMENTS, **options)
        lone = client.embeddings.create(model="any", input="pain " * 999, dimensions=expected.shape[1], **options)
    assert np.array_equal([item.embedding for item in reply.data], expected)
    assert [item.index for item in reply.data] == [0, 1, 2, 3]
    assert (reply.truncated, len(lone.data), lone.truncated) == (0, 1, 0)


def test_the_openai_client_is_told_when_a_model_has_no_vectors(serve, bundles):
    from openai import UnprocessableEntityError

    http = serve(clinsim.load(bundles["clinicalbert-int8"]))
    with openai_client(http) as client, pytest.raises(UnprocessableEntityError, match="no vector for one text"):
        client.embeddings.create(model="any", input=QUERY)


def test_the_hubs_client_for_tei_gets_the_models_vectors(http, model, monkeypatch):
    from huggingface_hub import InferenceClient, constants

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)  # which would stop a call to loopback too
    client = InferenceClient(str(http.base_url.join("/embed")), token=KEY)
    assert np.allclose(client.feature_extraction(DOCUMENTS), model.encode(DOCUMENTS), atol=1e-6)
    assert client.feature_extraction(QUERY, truncate=True, normalize=False).shape == model.encode([QUERY]).shape


def test_a_reply_has_jinas_fields(http, model):
    reply = http.post(
        "/v1/rerank", json={"query": QUERY, "documents": DOCUMENTS}, headers={"Authorization": f"Bearer {KEY}"}
    )
    assert (reply.json()["model"], reply.json()["usage"]["total_tokens"]) == (model.label, 0)


def through_langchain(address, texts, top_n):
    from langchain_cohere import CohereRerank
    from langchain_core.documents import Document

    reranker = CohereRerank(model="clinsim", cohere_api_key=KEY, base_url=address, top_n=top_n)
    best = reranker.compress_documents([Document(text) for text in texts], QUERY)
    return [(document.page_content, document.metadata["relevance_score"]) for document in best]


def through_llama_index(address, texts, top_n):
    from llama_index.postprocessor.cohere_rerank import CohereRerank

    return postprocess(CohereRerank(model="clinsim", api_key=KEY, base_url=address, top_n=top_n), texts)


def through_llama_indexs_tei_client(address, texts, top_n):
    from llama_index.postprocessor.tei_rerank import TextEmbeddingInference

    return postprocess(TextEmbeddingInference(auth_token=f"Bearer {KEY}", base_url=address, top_n=top_n), texts)


def postprocess(reranker, texts):
    from llama_index.core.schema import NodeWithScore, TextNode

    best = reranker.postprocess_nodes([NodeWithScore(node=TextNode(text=text)) for text in texts], query_str=QUERY)
    return [(node.text, node.score) for node in best]


def through_litellm(provider, address, texts, top_n):
    import litellm

    reply = litellm.rerank(
        model=f"{provider}/clinsim", query=QUERY, documents=texts, top_n=top_n, api_base=address, api_key=KEY
    )
    return [(texts[result["index"]], result["relevance_score"]) for result in reply.results]


def through_haystacks_tei_client(address, texts, top_n):
    from haystack.utils import Secret
    from haystack_integrations.components.rankers.huggingface_api import HuggingFaceTEIRanker

    return run_ranker(HuggingFaceTEIRanker(url=address, token=Secret.from_token(KEY), top_k=top_n), texts)


def through_haystacks_vllm_client(address, texts, top_n):
    from haystack.utils import Secret
    from haystack_integrations.components.rankers.vllm import VLLMRanker

    return run_ranker(VLLMRanker(model="any", api_base_url=address, api_key=Secret.from_token(KEY), top_k=top_n), texts)


def run_ranker(ranker, texts):
    from haystack import Document

    best = ranker.run(QUERY, [Document(content=text) for text in texts])["documents"]
    return [(document.content, document.score) for document in best]


FRAMEWORKS = [
    through_langchain,
    through_llama_index,
    through_llama_indexs_tei_client,
    through_haystacks_tei_client,
    through_haystacks_vllm_client,
    *(pytest.param(partial(through_litellm, name), id=f"litellm-{name}") for name in ("hosted_vllm", "jina_ai")),
]


@pytest.mark.parametrize("rerank", FRAMEWORKS)
def test_a_framework_gets_the_models_ranking(http, model, rerank):
    expected = [(DOCUMENTS[hit.index], pytest.approx(hit.score / 5)) for hit in model.rerank(QUERY, DOCUMENTS, 3)]
    assert rerank(str(http.base_url), DOCUMENTS, 3) == expected


@pytest.mark.parametrize("rerank", FRAMEWORKS)
def test_a_framework_gets_50_of_100_documents_though_the_deadline_reached_two(serve, rerank):
    http = serve(HeldModel(), api_key=KEY, budget_ms=60_000)
    best = rerank(str(http.base_url), [str(number) for number in range(100)], 50)
    assert [int(text) for text, _ in best] == [1, 0, *range(2, 50)]


def test_the_manuals_examples_run(serve, model):
    manual = (Path(__file__).parents[3] / "docs" / "serving.md").read_text(encoding="utf-8")
    address = str(serve(model, api_key="choose-a-key").base_url)
    examples = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    assert len(examples) == 4
    for example in examples:
        assert example.count("http://127.0.0.1:8000") == 1
        names = {}
        exec(example.replace("http://127.0.0.1:8000", address), names)
        found = names.get("best") or names["vectors"]
        assert len(getattr(found, "results", found)) == 2
