"""How a bundle finds the texts that are near each other, before anything asks whether they conflict."""

import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from clinsim.clinical.lexicon import compiled
from clinsim.clinical.word_lists import with_built_in
from clinsim.data.pairs import Pair, Scale
from clinsim.errors import ClinsimError
from clinsim.runtime.clinical import TextReader
from clinsim.runtime.comparison import Cosine, unit_length
from clinsim.runtime.pipeline import Pipeline
from clinsim.runtime.unreadable import is_unreadable

RERANKER = (
    "This bundle does not score similarity: to a reranker, a passage that refutes a text is a good match for it. "
    "To find duplicates, make one that does: distill compress sentence-transformers/all-MiniLM-L6-v2 --verify"
)

# Both are about a cosine of 0.75 to all-MiniLM-L6-v2, which was chosen on the dev probes.
NEAR_IN_SPAN = 2 / 3  # of the way from the edge of a topic to a paraphrase
_NEAR_IN_SCALE = 0.75

_RAW = Cosine(slope=1, intercept=0, low=-1, high=1)
_WORD = re.compile(r"\w+")
_BUCKETS = 512
_LEAST_WORDING = 0.4  # the cosine of their letter trigrams, for a cross-encoder to read two texts


@dataclass(frozen=True)
class Likeness:
    reader: TextReader
    scale: Scale
    usual_threshold: float
    top: float  # the score of equal texts, which a calibration may put below the top of the scale
    vectors: Callable[[Sequence[str]], np.ndarray]  # of unit length
    least_cosine: Callable[[float], float]  # that a pair needs to reach a threshold
    scores: Callable[[Sequence[Pair], np.ndarray], np.ndarray]  # from pairs and their cosines; conflicts cost nothing
    unreadable: Callable[[str], bool]


def likeness_of(pipeline: Pipeline, scale: Scale | None, *, relevance: bool) -> Likeness:
    """Two towers go by their vectors, whatever their job. A cross-encoder reads the pairs that share some wording."""
    layer = pipeline.clinical
    reader = layer.reader if layer else TextReader(compiled(with_built_in("")))

    def unreadable(text: str) -> bool:
        return is_unreadable(text, pipeline.featurizer)

    if pipeline.comparison:
        cosine = _RAW if scale is None or relevance else pipeline.comparison.cosine
        scale = (-1.0, 1.0) if scale is None or relevance else scale
        unrelated, equal = cosine.on_scale(np.array([0.0, 1.0])).tolist()
        return Likeness(
            reader,
            scale,
            usual_threshold=_usual_threshold(unrelated, equal),
            top=equal,
            vectors=lambda texts: unit_length(pipeline.embed(texts, "default").pooled()),
            least_cosine=lambda threshold: _least_cosine(cosine, threshold),
            scores=lambda _, cosines: cosine.on_scale(cosines),
            unreadable=unreadable,
        )
    if scale is None or relevance:
        raise ClinsimError(RERANKER)
    lenient = replace(pipeline, clinical=replace(layer, strictness=0)) if layer else pipeline

    def scores(pairs: Sequence[Pair], _: np.ndarray) -> np.ndarray:
        """The lower of both orders, since a checkpoint does not say whether it is a reranker."""
        return np.minimum(*(lenient.score_each(both).scores for both in (pairs, [(b, a) for a, b in pairs])))

    return Likeness(
        reader,
        scale,
        usual_threshold=_usual_threshold(*scale),
        top=scale[1],
        vectors=lambda texts: _trigram_vectors(reader.spell_inputs(texts)[0]),
        least_cosine=lambda _: _LEAST_WORDING,
        scores=scores,
        unreadable=unreadable,
    )


def _usual_threshold(unrelated: float, equal: float) -> float:
    return unrelated + _NEAR_IN_SCALE * (equal - unrelated)


def _least_cosine(cosine: Cosine, threshold: float) -> float:
    if cosine.slope <= 0 or (cosine.low is not None and threshold <= cosine.low):
        return -1.0
    return (threshold - cosine.intercept) / cosine.slope


def _trigram_vectors(texts: Sequence[str]) -> np.ndarray:
    rows = np.zeros((len(texts), _BUCKETS), np.float32)
    for row, text in zip(rows, texts, strict=True):
        words = {f" {word} " for word in _WORD.findall(text.casefold())}
        trigrams = {word[at : at + 3] for word in words for at in range(len(word) - 2)}
        codes = np.array([zlib.crc32(one.encode()) for one in trigrams], np.int64)
        np.add.at(row, codes % _BUCKETS, 1 - 2 * (codes >> 31))  # signs, so that collisions cancel out
    return unit_length(rows)
