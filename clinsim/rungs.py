"""The rungs of a ladder: the forms in which one model is run and measured. A new rung is a row here, and its step."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rung:
    description: str
    marker: str  # on the plot
    step: str | None = None  # the kind of step that makes its bundle from the rung below; None runs the trained model
    padded: bool = False  # run as the paper did, which gives the scores of FAIR_RUNG, only slower

    @property
    def is_bundle(self) -> bool:
        return self.step is not None


# From the lowest up.
RUNGS = {
    "as-published": Rung("PyTorch with the padding and batch size of Chen et al. 2021", "triangle-up", padded=True),
    "torch": Rung("the trained model in length-sorted batches, the fair baseline", "square"),
    "onnx": Rung("the fp32 bundle", "diamond", step="export"),
    "int8": Rung("the quantized bundle", "circle", step="quantize"),
}
FAIR_RUNG = "torch"  # what a speed-up is measured from


def height(variant: str) -> int:
    return list(RUNGS).index(variant)
