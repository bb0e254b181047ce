"""A short cut through BERT's tokenizer for plain ASCII, where its normalizer has nothing to do but change case.

The library tracks every character's offset, which costs more than a small student's whole network.
"""

import re

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

_WORDS = re.compile(r"[A-Za-z0-9]+|[^ ]")


class PlainText:
    """Gives the library's own ids for one sentence, or None for text that needs the library."""

    def __init__(self, tokenizer: Tokenizer, marks: str) -> None:
        self._lowercase = tokenizer.normalizer.lowercase
        self._whole_word = tokenizer.get_vocab(with_added_tokens=False).get
        self._pieces = tokenizer.model.tokenize
        self._opening, self._closing = tokenizer.encode("").ids
        self._marks = marks
        # Whether a pair is the first text's ids, then the second's without its opening, as token types 0 and 1.
        pair = tokenizer.encode("a", "b")
        joined = tokenizer.encode("a").ids + tokenizer.encode("b").ids[1:]
        self.joins_pairs = pair.ids == joined and pair.type_ids == [0, 0, 0, 1, 1]

    @classmethod
    def of(cls, tokenizer: Tokenizer) -> "PlainText | None":
        """None unless it is BERT's kind of tokenizer."""
        marks = "".join({token.content[0] for token in tokenizer.get_added_tokens_decoder().values()})
        usual = (
            isinstance(tokenizer.model, models.WordPiece)
            and isinstance(tokenizer.normalizer, normalizers.BertNormalizer)
            and isinstance(tokenizer.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
            and tokenizer.model.max_input_chars_per_word >= 100
            and not any(map(str.isalnum, marks))
            and tokenizer.encode("a").special_tokens_mask == [1, 0, 1]
            and not any(tokenizer.encode("a").type_ids)
        )
        return cls(tokenizer, marks) if usual else None

    def ids(self, text: str) -> list[int] | None:
        if not (text.isascii() and text.isprintable()):
            return None
        for mark in self._marks:  # it may start a special token, such as [SEP]
            if mark in text:
                return None
        words = _WORDS.findall(text.lower() if self._lowercase else text)
        found: list = list(map(self._whole_word, words))
        if None not in found:
            return [self._opening, *found, self._closing]
        ids = [self._opening]
        for word, known in zip(words, found, strict=True):
            if known is None:
                ids += [piece.id for piece in self._pieces(word)]
            else:
                ids.append(known)
        ids.append(self._closing)
        return ids
