"""A bundle as Haystack's ranker, text embedder and document embedder."""

from dataclasses import replace
from typing import Any

from pydantic import BaseModel, PositiveInt

from clinsim.integrations.hosting import BundlePath, Embedder, Reranker, needs

with needs("haystack"):
    from haystack import Document, component, default_to_dict


class _Reading(BaseModel):
    meta_fields_to_embed: list[str] | None = None
    embedding_separator: str = "\n"

    def text_of(self, document: Document) -> str:
        values = (document.meta.get(name) for name in self.meta_fields_to_embed or ())
        return self.embedding_separator.join([*(str(one) for one in values if one is not None), document.content or ""])


class _DocumentEmbedder(Embedder, _Reading):
    pass


class _Ranker(Reranker, _Reading):
    top_k: PositiveInt | None = 10


@component
class ClinsimRanker:
    def __init__(self, bundle: BundlePath, **settings: Any) -> None:
        self._hosted = _Ranker(bundle=bundle, **settings)

    def to_dict(self) -> dict[str, Any]:
        return default_to_dict(self, **self._hosted.model_dump())

    @component.output_types(documents=list[Document])
    def run(self, query: str, documents: list[Document], top_k: int | None = None) -> dict[str, Any]:
        unique = list({document.id: document for document in documents}.values())  # two retrievers can find the same
        texts = list(map(self._hosted.text_of, unique))
        ranking = self._hosted._rerank(query, texts, self._hosted.top_k if top_k is None else top_k)
        return {"documents": [replace(unique[hit.index], score=hit.score) for hit in ranking]}


@component
class ClinsimTextEmbedder:
    def __init__(self, bundle: BundlePath, **settings: Any) -> None:
        self._hosted = Embedder(bundle, **settings)

    def to_dict(self) -> dict[str, Any]:
        return default_to_dict(self, **self._hosted.model_dump())

    @component.output_types(embedding=list[float])
    def run(self, text: str) -> dict[str, Any]:
        return {"embedding": self._hosted._model.encode_query([text])[0].tolist()}


@component
class ClinsimDocumentEmbedder:
    def __init__(self, bundle: BundlePath, **settings: Any) -> None:
        self._hosted = _DocumentEmbedder(bundle=bundle, **settings)

    def to_dict(self) -> dict[str, Any]:
        return default_to_dict(self, **self._hosted.model_dump())

    @component.output_types(documents=list[Document])
    def run(self, documents: list[Document]) -> dict[str, Any]:
        vectors = self._hosted._model.encode_document(map(self._hosted.text_of, documents)).tolist()
        return {"documents": [replace(one, embedding=vector) for one, vector in zip(documents, vectors, strict=True)]}
