"""The rungs of a ladder: the forms in which one model is run and measured. A new rung is a row here, and its step."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rung:
    description: str
    gain: str  # what a report calls the step up to it
    step: str | None = None  # the kind of step that makes its bundle from the rung below; None runs the trained model
    padded: bool = False  # run as the paper did, which gives the scores of FAIR_RUNG, only slower

    @property
    def is_bundle(self) -> bool:
        return self.step is not None


# From the lowest up.
RUNGS = {
    "as-published": Rung("PyTorch with the padding and batch size of Chen et al. 2021", "as published", padded=True),
    "torch": Rung("the trained model in length-sorted batches, the fair baseline", "no padding"),
    "onnx": Rung("the fp32 bundle", "ONNX", step="export"),
    "int8": Rung("the quantized bundle", "int8", step="quantize"),
}
FAIR_RUNG = "torch"  # what a speed-up is measured from


def height(variant: str) -> int:
    return list(RUNGS).index(variant)
