"""Training sentences with words swapped for near ones from the student's vocabulary.

A few thousand pairs and their edits use about half of that vocabulary, and a student strays furthest from its teacher
on words that it never saw.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import cycle, islice

import numpy as np
import torch
from tokenizers import Tokenizer

from distill.transfer.neighbours import log_ranks

_WORD = re.compile(r"[^\W\d_]+")
_SHORTEST_WORD = 3
_COMMONEST_KEPT = 40  # these words hold a sentence together
_CHANCE = 0.5  # for each other word
_NEAREST = 128
_LUCK = 0.3  # at 0 the least used neighbour always wins, and each word is only ever swapped for a few others
_BLOCK = 1024


def substitute(sentences: Sequence[str], count: int, tokenizer: Tokenizer, token_vectors: np.ndarray) -> list[str]:
    """At most `count` new sentences. The words that have been seen least are drawn first."""
    swapper = WordSwapper(sentences, tokenizer, token_vectors)
    words, near = swapper.words, swapper.near
    uses, generator = np.array([swapper.counts[word] for word in words]), np.random.default_rng(0)

    def swapped(found: re.Match[str]) -> str:
        choices = near.get(found[0].lower())
        if choices is None or generator.random() > _CHANCE:
            return found[0]
        chosen = choices[np.argmin((uses[choices] + 1) * generator.random(len(choices)) ** _LUCK)]
        uses[chosen] += 1
        return words[chosen].capitalize() if found[0].istitle() else words[chosen]

    made = dict.fromkeys(_WORD.sub(swapped, sentence) for sentence in islice(cycle(sentences), count))
    originals = set(sentences)
    return [sentence for sentence in made if sentence not in originals]


class WordSwapper:
    """Swaps words in both sentences of a pair, which gives a new pair about as alike as the old one."""

    def __init__(self, sentences: Sequence[str], tokenizer: Tokenizer, token_vectors: np.ndarray) -> None:
        vocabulary = _whole_words(tokenizer)
        self.words = list(vocabulary)
        self.counts = Counter(word.lower() for sentence in sentences for word in _WORD.findall(sentence))
        uncommon = self.counts.keys() - dict(self.counts.most_common(_COMMONEST_KEPT)).keys()
        self.near = _neighbours(self.words, token_vectors[list(vocabulary.values())], uncommon)

    def swap(self, texts: Sequence[str], chance: float, generator: np.random.Generator) -> list[str]:
        """Each uncommon word has this chance to become a near one, the same in all of `texts`."""
        found = dict.fromkeys(word.lower() for text in texts for word in _WORD.findall(text))
        new = {
            word: self.words[self.near[word][log_ranks(1, len(self.near[word]), generator)[0]]]
            for word in found
            if word in self.near and generator.random() < chance
        }

        def swapped(match: re.Match[str]) -> str:
            word = new.get(match[0].lower())
            return match[0] if word is None else word.capitalize() if match[0].istitle() else word

        return [_WORD.sub(swapped, text) for text in texts]


def _whole_words(tokenizer: Tokenizer) -> dict[str, int]:
    """The tokens that are a word in small letters, with their ids."""
    spelled = {tokenizer.decode([token]).strip(): token for token in range(tokenizer.get_vocab_size())}
    return {
        word: token
        for word, token in spelled.items()
        if len(word) >= _SHORTEST_WORD and word == word.lower() and _WORD.fullmatch(word)
    }


def _neighbours(words: Sequence[str], vectors: np.ndarray, wanted: Collection[str]) -> dict[str, np.ndarray]:
    """For each wanted word of the vocabulary, the places of its nearest others."""
    places = [place for place, word in enumerate(words) if word in wanted]
    top_k = min(_NEAREST, len(words) - 1)
    unit = torch.nn.functional.normalize(torch.from_numpy(vectors), dim=-1)
    near: dict[str, np.ndarray] = {}
    for start in range(0, len(places) if top_k else 0, _BLOCK):
        block = places[start : start + _BLOCK]
        nearest = (unit[block] @ unit.T).topk(top_k + 1).indices[:, 1:].numpy()  # the first is the word itself
        near |= {words[place]: row for place, row in zip(block, nearest, strict=True)}
    return near
