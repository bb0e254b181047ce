"""Trains the conflict head that any model can use with no training of its own, and writes it into the package.

    distill compress sentence-transformers/all-MiniLM-L6-v2 --out runs/minilm
    python scripts/built_in_head.py runs/minilm/bundles/all-minilm-l6-v2-int8

It learns from the model-written triples and the built-in sample, and from no probe. Run it after changing a rule.
"""

import sys

import numpy as np

import clinsim
from clinsim.clinical.head import BUILT_IN_HEAD
from clinsim.clinical.lexicon import compiled
from clinsim.clinical.word_lists import with_built_in
from clinsim.data import sample_pairs
from clinsim.evaluation.probes import built_in_keys
from clinsim.runtime.clinical import TextReader
from distill.teaching.conflict_head import Examiner, fit_conflict_head
from distill.transfer.contrasts.clinical import rule_made_contrasts, written_contrasts

_RULE_MADE = 1500


def main(bundle: str) -> None:
    model, sample, held_out = clinsim.load(bundle), sample_pairs(), built_in_keys()
    examiner = Examiner(lambda pairs: model.score(pairs), TextReader(compiled(with_built_in(""))))
    written = written_contrasts(held_out)
    sentences = [*sample.sentences(), *(one.sentence for one in written)]
    contrasts = [written, rule_made_contrasts(sentences, _RULE_MADE, held_out)]
    targets = np.array(sample.scores) / 5  # as a cosine
    head = fit_conflict_head(examiner, contrasts, sample.texts, targets.tolist(), (0.0, 1.0))
    BUILT_IN_HEAD.write_text(head.to_json(), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
