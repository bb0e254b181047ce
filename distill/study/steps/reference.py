"""The step in which a teacher scores the pairs that stand for labelled ones."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from clinsim.data import Scale
from clinsim.runtime.manifest import MANIFEST_FILE
from clinsim.training.model import DESCRIPTION_FILE
from distill.study.steps.ladder import ScorePairs
from distill.study.steps.step import Context

_SCALE_FILE = "scale.json"


@dataclass(frozen=True, eq=False)
class ScoreReference(ScorePairs):
    kind = "score-reference"

    def run(self, context: Context) -> None:
        super().run(context)
        description = context.folder(self.model) / (MANIFEST_FILE if self.model.is_bundle else DESCRIPTION_FILE)
        (context.out / _SCALE_FILE).write_text(json.dumps(json.loads(description.read_bytes())["scale"]))


def read_reference(folder: Path) -> tuple[np.ndarray, Scale | None]:
    """The scores, and the teacher's scale if its scores have bounds."""
    scale = json.loads((folder / _SCALE_FILE).read_bytes())
    return np.load(folder / "scores.npy"), (scale[0], scale[1]) if scale else None
