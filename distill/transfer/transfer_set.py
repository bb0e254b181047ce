"""The unlabelled sentences and pairs on which a student imitates its teacher, and how many of each there are."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from clinsim.data import Pair, sentence_key
from clinsim_torch.family import Settings
from distill.transfer.contrasts import Contrast, make_contrasts
from distill.transfer.neighbours import Neighbours

_FILE = "transfer.json"
_DROP_CHANCE = _SWAP_CHANCE = 0.1  # for each word, as in Tang et al. (2019)
_SPAN_CHANCE = 0.2
_SPLICE_CHANCE = 0.2
_NEIGHBOUR_SHARE, _RANDOM_SHARE = 0.4, 0.1  # of the made pairs; the rest are edits
_NEIGHBOURS = 5
_REVERSED_PAIRS = 96  # scored both ways round, to learn whether the teacher is symmetric
OWN_SHARE = 0.5  # the least that the training sentences get of edits and made pairs, however much other text there is


class TransferSettings(Settings):
    """Sizes grow with the training split, up to a cap."""

    edits_per_sentence: NonNegativeFloat = 16  # edited copies of each sentence
    max_edits: NonNegativeInt = 45_000  # the most edited copies in all
    max_text: NonNegativeInt = 20_000  # the most sentences taken from `--text`
    pairs_per_gold: NonNegativeFloat = 8  # new pairs for each training pair
    max_pairs: NonNegativeInt = 4000  # the most new pairs in all
    contrasts_per_sentence: NonNegativeFloat = 4  # contrasts made by rule from each sentence
    max_contrasts: NonNegativeInt = 20_000  # the most contrasts in all


class SubstitutionSettings(Settings):
    """Copies of the training sentences with other words. Only two-tower teachers read them."""

    copies: NonNegativeFloat = 4.5  # copies of each sentence
    max_sentences: NonNegativeInt = 100_000  # the most copies in all


class MiningSettings(Settings):
    """The further pairs that a cross-encoder scores. `--teacher-pairs` overrides the first two."""

    pairs_per_sentence: NonNegativeFloat = 8  # pairs for each sentence of the data and text
    max_pairs: NonNegativeInt = 40_000  # the most pairs in all
    shard: PositiveInt = 4000  # pairs in each stored shard; a larger run keeps the shards of a smaller one


@dataclass(frozen=True)
class TransferSet:
    sentences: list[str]  # training sentences first, so that any prefix is a fair smaller set
    pairs: list[Pair]  # the usable training pairs, then the made ones
    gold_rows: list[int]  # where each of those first pairs is in the training split
    contrasts: list[Contrast] = field(default_factory=list)  # no teacher scores these

    def mixed_with(self, more: Sequence[str]) -> "TransferSet":
        """The new sentences are shuffled among those that follow the training pairs' own."""
        gold = {sentence for pair in self.pairs[: len(self.gold_rows)] for sentence in pair}
        own = max((at + 1 for at, sentence in enumerate(self.sentences) if sentence in gold), default=0)
        others = _shuffled([*self.sentences[own:], *more], np.random.default_rng(0))
        return replace(self, sentences=self.sentences[:own] + others)

    @classmethod
    def of_pairs(cls, pairs: list[Pair]) -> "TransferSet":
        return cls(list(dict.fromkeys(sentence for pair in pairs for sentence in pair)), pairs, [])

    def save(self, folder: Path) -> None:
        (folder / _FILE).write_text(json.dumps(vars(self)), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> "TransferSet":
        content = json.loads((folder / _FILE).read_bytes())
        pairs = [(first, second) for first, second in content["pairs"]]
        contrasts = [Contrast(*one) for one in content.get("contrasts", ())]
        return cls(content["sentences"], pairs, content["gold_rows"], contrasts)


def usable(sentences: Iterable[str], held_out: Collection[str]) -> list[str]:
    """Each sentence once, without those whose `sentence_key` is held out."""
    return [text for text in dict.fromkeys(sentences) if text.strip() and sentence_key(text) not in held_out]


def new_pairs(pairs: Sequence[Pair], held_out: Collection[str], known: Collection[Pair]) -> list[Pair]:
    allowed = set(usable((sentence for pair in pairs for sentence in pair), held_out))
    return [pair for pair in dict.fromkeys(pairs) if allowed.issuperset(pair) and pair not in known]


def source_sentences(
    train: Sequence[Pair], text: Sequence[str], held_out: Collection[str], max_text: int
) -> tuple[list[str], list[str]]:
    """The training sentences and then some of the text: each once, and each as often as it should be drawn."""
    own = usable((sentence for pair in train for sentence in pair), held_out)
    own_set = set(own)
    others = [line for line in usable(text, held_out) if line not in own_set]
    extra = _shuffled(others, np.random.default_rng(1))[:max_text]
    repeats = round(len(extra) * OWN_SHARE / (1 - OWN_SHARE) / max(len(own), 1))
    return own + extra, own * max(repeats, 1) + extra


def build_transfer_set(
    train: Sequence[Pair], text: Sequence[str], held_out: Collection[str], settings: TransferSettings
) -> TransferSet:
    """Filters before editing, since an edit of a test sentence would leak it, and after, since an edit can make one."""
    generator = np.random.default_rng(0)
    sources, drawn = source_sentences(train, text, held_out, settings.max_text)
    own = usable((sentence for pair in train for sentence in pair), held_out)
    own_set, extra, editor = set(own), sources[len(own) :], Editor(drawn, generator)
    gold_rows = [row for row, pair in enumerate(train) if own_set.issuperset(pair)]
    gold = [train[row] for row in gold_rows]

    count = min(round(settings.pairs_per_gold * len(train)), settings.max_pairs)
    made = _neighbour_pairs(sources, [editor.any_sentence() for _ in range(round(_NEIGHBOUR_SHARE * count))], generator)
    made += [(editor.any_sentence(), editor.any_sentence()) for _ in range(round(_RANDOM_SHARE * count))]
    made += [(second, first) for first, second in made[: min(_REVERSED_PAIRS, count // 8)]]
    made += [editor.edited_pair(gold) for _ in range(count - len(made))]
    made = new_pairs(made, held_out, known=set(gold))

    edit_count = min(round(settings.edits_per_sentence * len(sources)), settings.max_edits)
    edits = usable((editor.edit(editor.any_sentence()) for _ in range(edit_count)), held_out)
    others = _shuffled([*extra, *edits, *(sentence for pair in made for sentence in pair)], generator)
    sentences = list(dict.fromkeys(_shuffled(own, generator) + others))
    return TransferSet(sentences, gold + _shuffled(made, generator), gold_rows)


def build_contrasts(sources: Sequence[str], held_out: Collection[str], count: int) -> list[Contrast]:
    """Up to `count`. A rule's edit can happen on a held-out sentence, so they are filtered again."""
    return [one for one in make_contrasts(sources, count) if len(usable(one, held_out)) == len(one)]


def _shuffled(items: list, generator: np.random.Generator) -> list:
    return [items[place] for place in generator.permutation(len(items))]


def _neighbour_pairs(sentences: list[str], firsts: list[str], generator: np.random.Generator) -> list[Pair]:
    """Sentences that share words. Random pairs would nearly all score zero, and teach little."""
    if len(sentences) < 2:
        return []
    nearest = Neighbours(sentences).of(firsts, _NEIGHBOURS)
    return [(first, sentences[generator.choice(near)]) for first, near in zip(firsts, nearest, strict=True)]


class Editor:
    """Tang et al.'s edits, with no tagger: a word is swapped for one that follows the same word elsewhere."""

    def __init__(self, sentences: list[str], generator: np.random.Generator) -> None:
        self._sentences, self._generator = sentences, generator
        self._followers: dict[str, list[str]] = defaultdict(list)
        for sentence in sentences:
            for before, word in pairwise(["", *sentence.split()]):
                self._followers[before.lower()].append(word)

    def _pick(self, choices: Sequence[str]) -> str:
        return choices[int(self._generator.integers(len(choices)))]

    def any_sentence(self) -> str:
        return self._pick(self._sentences)

    def edit(self, sentence: str) -> str:
        words = sentence.split()
        edited = []
        for (before, word), roll in zip(pairwise(["", *words]), self._generator.random(len(words)), strict=True):
            if roll < _SWAP_CHANCE:
                edited.append(self._pick(self._followers[before.lower()]))
            elif roll >= _SWAP_CHANCE + _DROP_CHANCE:
                edited.append(word)
        roll = self._generator.random()
        if roll < _SPLICE_CHANCE or edited == words:
            other = self.any_sentence().split()
            edited = edited[: (len(edited) + 1) // 2] + other[len(other) // 2 :]
        elif roll < _SPLICE_CHANCE + _SPAN_CHANCE and len(edited) > 3:
            length = self._generator.integers(2, len(edited))
            start = self._generator.integers(len(edited) - length + 1)
            edited = edited[start : start + length]
        return " ".join(edited) or sentence

    def edited_pair(self, gold: Sequence[Pair]) -> Pair:
        """A training pair, or one sentence twice, with the first side edited, the second, or both."""
        if gold and self._generator.random() < 0.7:
            first, second = gold[int(self._generator.integers(len(gold)))]
        else:
            first = second = self.any_sentence()
        sides = self._generator.integers(3)
        return (first if sides == 1 else self.edit(first), second if sides == 0 else self.edit(second))
