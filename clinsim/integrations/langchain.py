"""A bundle as LangChain's document compressor and embeddings."""

from collections.abc import Sequence
from typing import Any

from pydantic import PositiveInt

from clinsim.integrations.hosting import Embedder, Reranker, needs

with needs("langchain"):
    from langchain_core.documents import BaseDocumentCompressor, Document
    from langchain_core.embeddings import Embeddings


class ClinsimReranker(Reranker, BaseDocumentCompressor):
    """Gives copies of the best documents, each with a `relevance_score` in its metadata."""

    top_n: PositiveInt | None = 3

    def compress_documents(self, documents: Sequence[Document], query: str, callbacks: Any = None) -> list[Document]:
        ranking = self._rerank(query, [document.page_content for document in documents], self.top_n)
        best = ((documents[hit.index], {"relevance_score": hit.score}) for hit in ranking)
        return [document.model_copy(update={"metadata": document.metadata | score}) for document, score in best]


class ClinsimEmbeddings(Embedder, Embeddings):
    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return self._model.encode_document(texts).tolist()

    def embed_query(self, text: str) -> list[float]:
        return self._model.encode_query([text])[0].tolist()
