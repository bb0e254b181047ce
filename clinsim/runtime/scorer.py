"""What `clinsim.load` returns, whether the bundle holds one model or several."""

import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from clinsim.clinical.comparison import Conflict
from clinsim.clinical.relation import Relation
from clinsim.data.pairs import Pair, Scale
from clinsim.errors import ClinsimError, TruncationWarning
from clinsim.runtime.duplicates import Duplicates, find_duplicates
from clinsim.runtime.index import Index, read_index
from clinsim.runtime.inputs import Texts, checked_pairs
from clinsim.runtime.likeness import RERANKER, Likeness
from clinsim.runtime.pipeline import Role, Scored
from clinsim.runtime.ranking import Hit, Ranking, Request

Side = Literal["right", "left"]


class Scorer(ABC):
    """It can only predict, and it does not know how it was made. No call changes it, so threads may share it."""

    identity: str  # a digest of the weights and tokenizer, the same for every copy of the bundle
    label: str  # its name in its report and card
    scale: Scale | None  # the lowest and highest score; None for an imported model whose output has no bounds
    max_length: int  # the tokens in one window: of each text for two towers, or of the pair for a cross-encoder
    windows: bool  # whether text past that is read; if not, it is cut
    selects: bool = False  # whether `rerank` reads such a candidate's best sentences, in place of all its windows
    max_tokens_per_doc: int | None = None  # the budget for those, where even a candidate within the limit has one
    strictness: float | None  # how much of a conflict head's penalty is taken off a score, where there is one
    two_towers: bool = False  # whether texts are encoded apart, which `encode` and `index` need
    verifies: bool = False  # whether an inference model reads the pairs that share a topic
    _reopen: Callable[[], "Scorer"] | None = None  # set by `load`, and all that a pickle holds

    @abstractmethod
    def score_counted(self, pairs: Iterable[Sequence[str]]) -> Scored:
        """As `score`, but returns the count of pairs not read whole in place of warning."""

    @abstractmethod
    def conflicts(self, a: str, b: str) -> list[Conflict]:
        """As `clinsim.conflicts`, but a clinical bundle adds its owner's lexicon. Only its scores heed them."""

    @abstractmethod
    def truncate(self, text: str, max_tokens: int, side: Side = "right") -> str:
        """The text cut to so many of the model's tokens. `side` is the end that is dropped."""

    @abstractmethod
    def truncate_pair(self, query: str, text: str, side: Side = "right") -> Pair:
        """The two texts, cut so that one window holds them. The longer gives way first."""

    @abstractmethod
    def _rank(self, request: Request, candidates: Texts | Index) -> Ranking: ...

    def relations(self, pairs: Iterable[Sequence[str]], *, mutual: bool = False) -> list[Relation]:
        """Whether each pair agrees or conflicts, and why. The pairs are taken to share a topic.

        Only a verified bundle can find that texts agree: the longer entails the other. If `mutual`, each must.
        """
        found = (tuple(self.conflicts(*pair)) for pair in checked_pairs(pairs))
        return [Relation("conflict" if conflicts else "neutral", conflicts) for conflicts in found]

    def score(self, pairs: Iterable[Sequence[str]]) -> np.ndarray:
        """One score for each pair, on the data's scale. Warns with a count if some text could not be read."""
        scores, truncated = self.score_counted(pairs)
        if truncated:
            warnings.warn(self.describe_unread(truncated, len(scores), "pairs"), TruncationWarning, stacklevel=2)
        return scores

    def rerank(
        self,
        query: str,
        candidates: Iterable[str] | Index,
        top_k: int | None = None,
        budget_ms: float | None = None,
        *,
        depth: int | None = None,
        max_tokens_per_doc: int | None = None,
    ) -> Ranking:
        """The `top_k` best. Candidates are scored in the order given, to `depth` or until `budget_ms` runs out.

        Of a candidate with more than `max_tokens_per_doc`, only the best sentences are read, and its hit names them.
        """
        request = Request.of(query, top_k, budget_ms, depth, max_tokens_per_doc)
        if isinstance(candidates, Index):
            if max_tokens_per_doc or self.max_tokens_per_doc:
                raise ClinsimError("An index holds whole texts, so it takes no max_tokens_per_doc. Pass the texts.")
            return self._rank(request, self._own(candidates))
        texts = Texts(candidates, "candidate")
        ranking = self._rank(request, texts)
        if not (request.documents and (read := request.documents.read)):
            return ranking
        hits = (Hit(hit.index, hit.score, hit.scored_by, read.get(texts[hit.index])) for hit in ranking.ranked)
        return replace(ranking, ranked=tuple(hits))

    def duplicates(self, texts: Iterable[str], threshold: float | None = None) -> list[list[int]]:
        """Groups of two or more positions in `texts` that say the same. No group holds two texts that conflict.

        `threshold` is the score from which two texts are near. A verified bundle merges near texts that agree. Any
        other merges those with the same terms or, if given a threshold, all in which the rules find no conflict.
        """
        found = self.find_duplicates(texts, threshold)
        if found.unreadable:
            message = (
                f"{found.unreadable:,} texts are in a script that the model cannot read, so only copies join them."
            )
            warnings.warn(message, TruncationWarning, stacklevel=2)
        return found.groups

    def find_duplicates(
        self, texts: Iterable[str], threshold: float | None = None, *, progress: bool = False
    ) -> Duplicates:
        """As `duplicates`, with the near pairs that were kept apart and why. `progress` goes to standard error."""
        if not self.windows:
            raise ClinsimError(
                "Texts that are cut could differ unseen. To find duplicates, load without windows=False."
            )
        verify = self.relations if self.verifies else None
        return find_duplicates(Texts(texts, "text")[:], self._likeness(), verify, threshold, progress=progress)

    def encode(self, texts: Iterable[str]) -> np.ndarray:
        """One vector for each text, as float32 rows. Warns with a count if some text could not be read."""
        return self._encode(texts, "default")

    def encode_query(self, texts: Iterable[str]) -> np.ndarray:
        """As `encode`, after the prompt that the model has for queries, if any."""
        return self._encode(texts, "query")

    def encode_document(self, texts: Iterable[str]) -> np.ndarray:
        """As `encode`, after the prompt that the model has for documents, if any."""
        return self._encode(texts, "document")

    def encode_counted(self, texts: Iterable[str], role: Role = "default") -> tuple[np.ndarray, int]:
        """As `encode`, but returns that count in place of warning."""
        raise ClinsimError(
            "This model reads both sentences together, so it has no vector for one text. "
            "Use score or rerank, or a two-tower bundle such as bilstm or tower."
        )

    def encode_raw(self, texts: Iterable[str], role: Role = "default") -> tuple[np.ndarray, int]:
        """As `encode_counted`, but at the checkpoint's own lengths where it does not normalize its vectors."""
        return self.encode_counted(texts, role)

    def index(self, candidates: Iterable[str]) -> Index:
        """Encodes candidates once, so that `rerank` has to read only the query and the few best of them."""
        raise ClinsimError("This model reads both sentences together, so it has no index. Pass texts to rerank.")

    def load_index(self, path: str | os.PathLike[str]) -> Index:
        """Reads what `Index.save` wrote, unless another model made it."""
        return self._own(read_index(Path(path)))

    def describe_unread(self, count: int, total: int, noun: str) -> str:
        if self.windows:
            return f"{count:,} of {total:,} {noun} are in a script that the model cannot read."
        return (
            f"{count:,} of {total:,} {noun} were truncated to {self.max_length} tokens, "
            "or are in a script that the model cannot read."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        if self._reopen is None:
            raise TypeError("Only a model from clinsim.load can be pickled.")
        return self._reopen, ()

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _encode(self, texts: Iterable[str], role: Role) -> np.ndarray:
        vectors, truncated = self.encode_counted(texts, role)
        if truncated:
            warnings.warn(self.describe_unread(truncated, len(vectors), "texts"), TruncationWarning, stacklevel=3)
        return vectors

    def _likeness(self) -> Likeness:
        raise ClinsimError(RERANKER)

    def _own(self, index: Index) -> Index:
        if index._model != self.identity:
            raise ClinsimError("This index was made by another model. Encode the candidates again with this one.")
        return index
