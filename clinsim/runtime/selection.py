"""How one model reads a long candidate: as its best sentences, as windows, or cut."""

from collections.abc import Sequence
from functools import cached_property
from numbers import Integral
from pathlib import Path

from clinsim.data.pairs import Pair
from clinsim.errors import ClinsimError
from clinsim.runtime.featurizer import Featurizer
from clinsim.runtime.manifest import Manifest
from clinsim.runtime.passages import TABLE_FILE, Documents, QueryTokens, Selector, passage_text
from clinsim.runtime.token_pairs import TokenPairFeaturizer
from clinsim.runtime.tokens import TokenFeaturizer
from clinsim.runtime.windows import is_query

# What a transformer reads of a text past its limit. More would bury a lone relevant sentence, and take longer.
_OVER_LIMIT_TOKENS = 256
_MOST_TOKENS_PER_CHARACTER = 4  # in a vocabulary of bytes
_QUERY_CHARACTERS = 20_000
# The time to scan a token, over the time to read one.
_TRANSFORMER_SCAN, _OTHER_SCAN = 1 / 60, 1 / 4


class Selection:
    """With no budget, `rerank` selects in a text past the limit, unless windows are asked for or the model has towers.

    Two towers keep their windows, so that a list and its index rank alike.
    """

    def __init__(
        self, folder: Path, manifest: Manifest, featurizer: Featurizer, windows: bool | None, max_tokens: int | None
    ) -> None:
        if max_tokens is not None and not (isinstance(max_tokens, Integral) and max_tokens > 0):
            raise ClinsimError(f"max_tokens_per_doc must be a whole number from 1, not {max_tokens!r}.")
        self.budget = max_tokens or (None if windows else manifest.max_tokens_per_doc)
        self._folder, self._has_table = folder, TABLE_FILE in manifest.checksums
        tokens = featurizer.single if isinstance(featurizer, TokenPairFeaturizer) else featurizer
        self._tokens = tokens if isinstance(tokens, TokenFeaturizer) else None
        self.limit: int = manifest.featurizer.max_length
        self.over_limit = windows is None and self._tokens is not None and not manifest.encodes_apart
        self.joint = tokens is featurizer and not manifest.encodes_apart  # whether the query counts towards the limit
        self.scan_share = _TRANSFORMER_SCAN if self.joint else _OTHER_SCAN
        self.special_tokens = self._tokens.tokenizer.num_special_tokens_to_add(self.joint) if self._tokens else 0
        if self.budget or self.over_limit:
            _ = self.selector  # now, and not within some call's deadline

    @cached_property
    def selector(self) -> Selector:
        return Selector.load(self._folder, self._tokens, self._has_table)

    def for_query(self, query: str, documents: Documents, most: int | None = None) -> "QuerySelection":
        """`most` is a call's own bound, which can only lower the budget."""
        return QuerySelection(self, query, documents, min(filter(None, (self.budget, most)), default=None))

    def pairs(self, pairs: Sequence[Pair]) -> Sequence[Pair]:
        """As `score` reads them: only a budget selects, since the second text may be no document."""
        if self.budget is None:
            return pairs
        read, documents, own = [], Documents(), None
        for query, text in pairs:
            if own is None or own.query != query:
                own = self.for_query(query, documents)
            read.append((query, own.passage(text)))
        return read


class QuerySelection:
    def __init__(self, model: Selection, query: str, documents: Documents, budget: int | None) -> None:
        self._model, self.query, self._documents, self._budget = model, query, documents, budget

    @cached_property
    def _tokens(self) -> QueryTokens:
        return self._model.selector.query(self.query[:_QUERY_CHARACTERS])

    @cached_property
    def _room(self) -> int | None:
        """The most tokens of a text that is read whole. None where there is no limit, as with windows."""
        model = self._model
        if model.budget or not model.over_limit:
            return None
        room = model.limit - model.special_tokens - (self._tokens.length if model.joint else 0)
        return room if 2 * self._tokens.length < model.limit and room > 0 else None

    def budget(self, text: str, tokens: float) -> int | None:
        """The tokens to be chosen from a text of so many, or None if it is not to be selected from."""
        budgets = [self._budget] if self._budget and tokens > self._budget else []
        if 2 * tokens > self._model.limit - 2 * self._model.special_tokens and self._is_over_limit(text, tokens):
            assert self._room
            budgets.append(min(self._room, _OVER_LIMIT_TOKENS) if self._model.joint else self._room)
        return min(budgets, default=None)

    def applies(self, text: str) -> bool:
        """Whether a deadline may be met by reading fewer of the text's sentences."""
        return bool((self._budget or self._model.over_limit) and is_query(len(self.query), len(text)))

    @property
    def usual(self) -> int:
        """About the tokens that are read of a very long text."""
        usual = _OVER_LIMIT_TOKENS if self._model.over_limit and self._model.joint else self._model.limit
        return min(usual, self._budget or usual)

    def _is_over_limit(self, text: str, tokens: float) -> bool:
        """Two texts of like length are compared window by window, since neither is a query into the other."""
        return bool(self._room and tokens > self._room and is_query(len(self.query), len(text)))

    def passage(self, text: str, most: int | None = None) -> str:
        """What the model is given. `most` is what a deadline allows."""
        spans, bound = None, len(text) * (1 if text.isascii() else _MOST_TOKENS_PER_CHARACTER)
        if most or self.budget(text, bound):
            selector = self._model.selector
            sentences = self._documents.sentences(text, selector)
            if budget := min(filter(None, (self.budget(text, sum(map(len, sentences.ids))), most)), default=None):
                spans = selector.best(self._tokens, text, sentences, budget)
        if spans or text in self._documents.read:
            self._documents.read[text] = spans and tuple(sorted(spans))
        return passage_text(text, spans)
