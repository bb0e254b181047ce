"""The step in which a model reranks some of the first stage's hits."""

import time
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
import torch

from clinsim.records import Record
from clinsim.runtime import Hit, load
from clinsim.timing.machine import host_key
from distill.study.steps.model import ScorePairs
from distill.study.steps.step import Context

_FILE = "read.json"


class HitsRead(Record):
    host: str
    seconds: float  # of CPU time
    selected: list[int]  # the pairs of which only the best sentences were read


@dataclass(frozen=True, eq=False)
class ScoreHits(ScorePairs):
    """By `rerank`, which reads a long candidate otherwise than `score` does. A query's pairs lie together."""

    kind = "score-hits"

    windows: bool | None = None

    def run(self, context: Context) -> None:
        if not self.model.is_bundle:
            return super().run(context)
        model = load(context.folder(self.model), torch.get_num_threads(), windows=self.windows)
        hits, started = list[Hit](), time.process_time()
        for query, pairs in groupby(self.pairs, key=lambda pair: pair[0]):
            hits += sorted(model.rerank(query, [text for _, text in pairs]), key=lambda hit: hit.index)
        np.save(context.out / "scores.npy", np.array([hit.score for hit in hits], np.float32))
        selected = [place for place, hit in enumerate(hits) if hit.spans]
        reading = HitsRead(host=host_key(), seconds=time.process_time() - started, selected=selected)
        (context.out / _FILE).write_text(reading.model_dump_json())
        return None

    @staticmethod
    def read(folder: Path) -> HitsRead | None:
        """None for a model with no bundle."""
        return HitsRead.model_validate_json((folder / _FILE).read_bytes()) if (folder / _FILE).exists() else None
