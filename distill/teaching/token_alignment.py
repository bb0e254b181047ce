"""Lining up two tokenizers' views of one text, so that their layers can be compared position by position."""

import re
from bisect import bisect_right
from collections.abc import Sequence

import numpy as np
from tokenizers import Encoding

from clinsim.data import Pair
from clinsim.runtime.tokens import TokenFeaturizer

_WORD = re.compile(r"\w+|[^\w\s]")

Units = list[list[int]]  # for each compared unit, the token positions that it averages


def align(text: str | Pair, student: TokenFeaturizer, teacher: TokenFeaturizer) -> tuple[Units, Units]:
    """Single tokens where both cut the text alike; otherwise whole words, and the opening token."""
    parts = [student.readable(part)[0] for part in ((text,) if isinstance(text, str) else text)]
    ours, theirs = (side.tokenizer.encode(parts[0], parts[1] if parts[1:] else None) for side in (student, teacher))
    if ours.offsets == theirs.offsets:
        tokens = [[position] for position in range(len(ours))]
        return tokens, tokens
    ends = [[word.end() for word in _WORD.finditer(part)] for part in parts]
    our_words, their_words = _words(ours, ends), _words(theirs, ends)
    shared = [word for word in our_words if word in their_words]  # truncation can leave one side shorter
    return [our_words[word] for word in shared], [their_words[word] for word in shared]


def _words(encoding: Encoding, ends: list[list[int]]) -> dict[tuple[int, int], list[int]]:
    words = {(-1, 0): [0]}
    for position, (side, (start, _)) in enumerate(zip(encoding.sequence_ids, encoding.offsets, strict=True)):
        if side is not None:
            # By the word's end, since some tokenizers start a token at the space before it.
            words.setdefault((side, bisect_right(ends[side], start)), []).append(position)
    return words


def averaging_matrices(batch: Sequence[Units], tokens: int) -> np.ndarray:
    """[batch, units, tokens]. Padding, of units or of tokens, is all zero."""
    matrices = np.zeros((len(batch), max(map(len, batch)), tokens), np.float32)
    for row, units in enumerate(batch):
        for unit, positions in enumerate(units):
            matrices[row, unit, positions] = 1 / len(positions)
    return matrices
