"""The step that fits a student to the budget: its untrained shapes are timed, and the largest that fits is trained."""

import json
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from clinsim.data import Pairs, Scale
from clinsim.progress import notice
from clinsim.runtime import Scorer, load
from clinsim.runtime.manifest import Origin
from clinsim.timing.capacity import Trials
from clinsim.timing.machine import Machine
from clinsim.timing.throughput import Workload, spread_sample, take_turn
from clinsim_torch.checkpoints.hub import Checkpoint
from clinsim_torch.family import Fitting
from distill.analysis.verdict import with_spare
from distill.families import FAMILIES
from distill.study.steps.step import Context, CostModel, Step
from distill.teaching.settings import StudentSettings
from export.fp32 import export_bundle
from export.int8 import calibrate, quantize_bundle

_FILE = "shape.json"
_HEADROOM = 0.9  # of the budget: the final timing reads other sentences, at another moment
_TRIAL_PAIRS = 32
_HOPELESS = 5  # budgets; a shape this slow in a short trial is not worth the full one

Shape = dict[str, int]


def shapes_within(settings: StudentSettings) -> list[Shape]:
    """The family's grid, from the shape of these settings down."""
    shapes = list(settings.shapes)
    own = {name: getattr(settings, name) for name in shapes[0]}
    return shapes[shapes.index(own) :]


@dataclass(frozen=True, eq=False)
class FitShape(Step):
    """Stored for each machine, so that a resumed run chooses the same."""

    kind = "fit-shape"
    version = 2
    alone = True

    family: str
    settings: StudentSettings
    start: Checkpoint | Step
    train: Pairs
    scale: Scale
    budget_ms: float
    candidates: int
    machine: Machine
    host: str
    table: Step | None = None

    def run(self, context: Context) -> None:
        for shape in shapes_within(self.settings):
            fits = any(self._fits(load(bundle)) for bundle in self._bundles(shape, context))
            notice(f"  {describe(shape)}: {'fits' if fits else 'too slow'}")
            if fits:
                break
        (context.out / _FILE).write_text(json.dumps({"shape": shape, "fits": fits}))

    def chosen(self, folder: Path) -> tuple[Shape, bool]:
        """The shape, and whether it fits: where none does, it is the smallest."""
        content = json.loads((folder / _FILE).read_bytes())
        return content["shape"], content["fits"]

    def _bundles(self, shape: Shape, context: Context) -> tuple[Path, Path]:
        untrained = FAMILIES[self.family].untrained
        assert untrained is not None
        table = context.folder(self.table) if self.table else None
        fitting = Fitting(
            self.train, self.train, self.scale, seed=0, work=context.work, start=context.path(self.start), table=table
        )
        int8, floats = context.work / "int8", context.work / "onnx"
        for folder in (int8, floats):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
        model = untrained(self.settings.model_copy(update=shape), fitting)
        export_bundle(model, Origin(label=describe(shape), family=self.family), floats)
        quantize_bundle(
            floats, int8, calibrate(floats, self.train.texts) if FAMILIES[self.family].static_int8 else None
        )
        return int8, floats

    def _fits(self, scorer: Scorer) -> bool:
        """By CPU time, since this choice is stored and a busy moment must not shrink the student for good."""
        trial = Workload(scorer.score_counted, spread_sample(self.train.texts, _TRIAL_PAIRS))
        take_turn(trial)
        if take_turn(trial)[0] * 1000 / len(trial.pairs) * self.candidates > _HOPELESS * self.budget_ms:
            return False
        trials = Trials(_HEADROOM * self.budget_ms, time.thread_time)
        return bool(trials.fitting({"": scorer}, self.train.texts, with_spare(self.candidates)))

    def cost(self, costs: CostModel) -> float:
        return 5 + 10 * self.budget_ms / 1000


def describe(shape: Shape) -> str:
    return ", ".join(f"{name} {size}" for name, size in shape.items())
