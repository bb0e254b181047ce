"""A cascade's `manifest.json`: how its two bundles share a deadline."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

from clinsim.runtime.composite import CompositeManifest

_USE = """\
```python
import clinsim

model = clinsim.load("path/to/this/folder")
model.rerank("chest pain on exertion", ["Knee pain.", "Angina when climbing stairs."], budget_ms=300)
```"""

_STAGES = """\
1. `fast/`, {fast}, ranks every candidate, in at most {split.share:.0%} of a deadline.
2. `slow/`, {slow}, ranks the best of them again in the time that is left, or with no deadline the best {split.depth}
   (`top_k` if that is more).

Each is a bundle, whose own card gives its limits and what it holds. Scores run from 0 to 1, and fall with rank."""

_IN_ORDER = "\n\nGive candidates in your search engine's order, which helps to pick those that `slow/` reads."


class Split(BaseModel):
    """How the work is divided."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    share: float = Field(gt=0, lt=1)  # the most of a deadline that the fast model may take
    depth: PositiveInt  # the candidates that the slow model reads when there is no deadline, or top_k if more
    candidate_ms: PositiveFloat  # the slow model's time for one, where it was measured
    enough: bool = False  # whether reading deeper gained nothing on dev, so that it stops there with time to spare
    first_stage_weight: float = Field(0, ge=0)  # of the order given, beside the fast model's


class CascadeManifest(CompositeManifest):
    parts = ("fast", "slow")
    purpose = "Reranks a search engine's hits for a query."

    kind: Literal["cascade"] = "cascade"
    split: Split

    def card_sections(self, labels: Sequence[str]) -> dict[str, str]:
        stages = _STAGES.format(fast=labels[0], slow=labels[1], split=self.split)
        return {"Use": _USE, "Stages": stages + (_IN_ORDER if self.split.first_stage_weight else "")}
