"""The step that joins two finished bundles as an ensemble."""

from dataclasses import dataclass

import clinsim
from clinsim.runtime.ensemble import EnsembleManifest
from clinsim.runtime.manifest import Origin
from distill.study.steps.bundles import BundleStep
from distill.study.steps.model import ModelStep
from distill.study.steps.step import Context
from export.composite import write_composite


@dataclass(frozen=True, eq=False)
class JoinEnsemble(BundleStep):
    """`below` is the cross-encoder."""

    kind = "ensemble"
    relative_cost = 0.3

    towers: ModelStep
    weight: float

    def run(self, context: Context) -> None:
        origin = Origin(label="ensemble", family="ensemble")
        manifest = EnsembleManifest(version=clinsim.__version__, origin=origin, weight=self.weight)
        write_composite(manifest, [context.folder(self.below), context.folder(self.towers)], context.out)
