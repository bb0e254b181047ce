"""A bundle as LlamaIndex's node postprocessor and embedding model."""

import asyncio
from typing import Any

from pydantic import PositiveInt

from clinsim.errors import ClinsimError
from clinsim.integrations.hosting import BundlePath, Embedder, Reranker, needs

with needs("llama-index"):
    from llama_index.core.base.embeddings.base import BaseEmbedding
    from llama_index.core.callbacks import CBEventType, EventPayload
    from llama_index.core.postprocessor.types import BaseNodePostprocessor
    from llama_index.core.schema import MetadataMode, NodeWithScore, QueryBundle

_BATCH = 256  # texts of like length are batched together, which the library's own 10 would leave little room for


class ClinsimReranker(Reranker, BaseNodePostprocessor):
    """Reads a node as the library's own rerankers do: its text, after the metadata that would be embedded."""

    top_n: PositiveInt | None = 2

    @classmethod
    def class_name(cls) -> str:
        return "ClinsimReranker"

    def _postprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        if query_bundle is None:
            raise ClinsimError("A reranker needs the query. Pass query_str or query_bundle.")
        query, texts = query_bundle.query_str, [one.node.get_content(MetadataMode.EMBED) for one in nodes]
        asked = {EventPayload.NODES: nodes, EventPayload.QUERY_STR: query, EventPayload.TOP_K: self.top_n}
        with self.callback_manager.event(CBEventType.RERANKING, payload=asked) as event:
            ranking = self._rerank(query, texts, self.top_n)
            best = [NodeWithScore(node=nodes[hit.index].node, score=hit.score) for hit in ranking]
            event.on_end(payload={EventPayload.NODES: best})
        return best


class ClinsimEmbedding(Embedder, BaseEmbedding):
    def __init__(self, bundle: BundlePath, **settings: Any) -> None:
        super().__init__(bundle, **{"embed_batch_size": _BATCH} | settings)
        # An ingestion pipeline's cache is keyed by the fields, and the path alone may come to hold another model.
        self.model_name = f"{self._model.label} {self._model.identity}"

    @classmethod
    def class_name(cls) -> str:
        return "ClinsimEmbedding"

    def _get_query_embedding(self, query: str) -> list[float]:
        return self._model.encode_query([query])[0].tolist()

    def _get_text_embedding(self, text: str) -> list[float]:
        return self._get_text_embeddings([text])[0]

    def _get_text_embeddings(self, texts: list[str]) -> list[list[float]]:
        return self._model.encode_document(texts).tolist()

    async def _aget_query_embedding(self, query: str) -> list[float]:
        return await asyncio.to_thread(self._get_query_embedding, query)

    async def _aget_text_embedding(self, text: str) -> list[float]:
        return await asyncio.to_thread(self._get_text_embedding, text)

    async def _aget_text_embeddings(self, texts: list[str]) -> list[list[float]]:
        return await asyncio.to_thread(self._get_text_embeddings, texts)
