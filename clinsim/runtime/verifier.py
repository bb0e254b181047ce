"""An inference model's bundle, reading what two texts say differently."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from clinsim.clinical.alignment import unshared
from clinsim.clinical.relation import probabilities
from clinsim.data.pairs import Pair
from clinsim.errors import ClinsimError
from clinsim.runtime.deadline import text_tokens, token_cost
from clinsim.runtime.model import Model
from clinsim.runtime.pipeline import BLOCK
from clinsim.runtime.windows import WindowedPair, is_query

_CONTAINED = (12.0, 12.0)  # the margins of a text whose every sentence the other has too: more than a model gives
_TIMED_READS = 2
_USUAL_PAIR = ("The patient reports no chest pain or shortness of breath today.", "She denies any chest pain today.")


class Inferred(NamedTuple):
    margins: np.ndarray  # [pairs, 2]: entailment's logit less contradiction's, and less neutral's
    cut: np.ndarray  # [pairs], whether some text went unread


class Verifier:
    def __init__(self, model: Model) -> None:
        if not model.inference:
            raise ClinsimError(
                f"{model.label} is not an inference model, so it cannot verify. Name one whose three labels are "
                "entailment, neutral and contradiction."
            )
        self.identity, self._model = model.identity, model
        # A deadline must know beforehand whether one pair fits. In CPU time, since workers often load all at once.
        self.read([_USUAL_PAIR])
        started = time.thread_time()
        for _ in range(_TIMED_READS):
            self.read([_USUAL_PAIR])
        self.usual_seconds = (time.thread_time() - started) / _TIMED_READS

    def cost(self, pair: Pair) -> float:
        """Relative, as `score_until` takes it."""
        limit = self._model.max_length
        return token_cost(sum(text_tokens(text, limit) for text in pair), limit, windows=self._model.windows)

    def seconds(self, pair: Pair) -> float:
        return self.usual_seconds * max(1, self.cost(pair) / self.cost(_USUAL_PAIR))

    def read(self, pairs: Sequence[Pair], *, timed: bool = False) -> Inferred:
        """Each pair is a premise and a hypothesis. Sentences that both have would drown the one that changed."""
        margins, cut = np.full((len(pairs), 2), _CONTAINED, np.float32), np.zeros(len(pairs), bool)
        rests = {place: rest for place, pair in enumerate(pairs) if (rest := _rest(pair))}
        pipeline, waiting = self._model.pipeline(timed=timed), list(rests)
        for start in range(0, len(waiting), BLOCK):
            places = waiting[start : start + BLOCK]
            rows = dict(zip(places, pipeline.featurizer.encode([rests[place] for place in places]), strict=True))
            whole = [place for place, row in rows.items() if not (row.truncated and pipeline.windows)]
            if whole:
                margins[whole], cut[whole] = pipeline.network_outputs([rows[place] for place in whole])
            for place in rows.keys() - whole:
                windowed = WindowedPair.read_together(rests[place], pipeline.fits, self._model.max_length)
                each, unread = pipeline.network_outputs(pipeline.featurizer.encode(windowed.pairs))
                margins[place], cut[place] = _deciding(each, rests[place]), unread.any()
        return Inferred(margins, cut)


def _rest(pair: Pair) -> Pair | None:
    """What is left to read, or None where the premise has all of the hypothesis."""
    rest = unshared(*pair)
    if rest is None:
        return None if pair[0] == pair[1] else pair
    premise, hypothesis = (" ".join(text.split()) for text in rest)
    return (premise or pair[0], hypothesis) if hypothesis else None


def _deciding(margins: np.ndarray, pair: Pair) -> np.ndarray:
    """Of a long pair's windows: the one that bears most on a query, or else the one that agrees least."""
    if is_query(len(pair[1]), len(pair[0])):
        return margins[probabilities(margins)[:, 1].argmin()]
    return margins[margins[:, 0].argmin()]
