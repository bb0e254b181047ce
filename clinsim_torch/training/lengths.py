"""How far a model reads, and how a batch of long texts is split so that training takes no more memory for it."""

from collections.abc import Sequence

from tokenizers import Tokenizer

from clinsim.runtime.tokens import TokenFeaturizer

MAX_LENGTH = 512  # tokens, or the checkpoint's positions if they are fewer. Past that, a bundle reads in windows.
WHOLE_BATCH_LENGTH = 128  # a batch of rows up to this long goes through the network at once


def reading_at_most(tokens: TokenFeaturizer, length: int) -> TokenFeaturizer:
    if tokens.settings.max_length <= length:
        return tokens
    tokenizer = Tokenizer.from_str(tokens.tokenizer.to_str())  # a copy, since the tokenizer holds the limit
    return TokenFeaturizer(tokenizer, tokens.settings.model_copy(update={"max_length": length}))


def rows_at_once(batch_size: int, length: int) -> int:
    """How many rows this long fit the memory of a whole batch. Attention and alignment grow with length squared."""
    return max(1, int(batch_size * min(1, WHOLE_BATCH_LENGTH / max(length, 1)) ** 2))


def micro_batches(rows: Sequence[int], lengths: Sequence[int], batch_size: int) -> list[list[int]]:
    """Splits rows that come shortest first. `lengths` is indexed by row."""
    parts: list[list[int]] = []
    for row in rows:
        if parts and len(parts[-1]) < rows_at_once(batch_size, lengths[row]):
            parts[-1].append(row)
        else:
            parts.append([row])
    return parts
