"""Tries several ways to quantize a bundle, and keeps the fastest whose dev Pearson stays within a limit."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx

from clinsim.data import Pairs
from clinsim.errors import ClinsimError
from clinsim.evaluation.metrics import pearson
from clinsim.progress import notice
from clinsim.runtime import load
from clinsim.runtime.manifest import MODEL_FILE
from clinsim.timing.machine import usable_cores
from clinsim.timing.throughput import Workload, interleave, size_workload
from export.calibration import Activation
from export.int8 import calibrate, float_manifest, matrix_products, quantize_bundle

_FLOAT_SHARES = (0, 1 / 8, 1 / 4, 1 / 2, 3 / 4)  # of the matrix products, the most sensitive first


@dataclass(frozen=True)
class Attempt:
    method: str
    folder: Path
    drop: float  # in dev Pearson


def fastest_within(source: Path, scratch: Path, dev: Pairs, max_drop: float) -> Attempt:
    float_manifest(source)
    before = _dev_pearson(source, dev)
    if before is None:
        raise ClinsimError("--max-drop needs a Pearson, but the gold or the bundle's scores are constant on --data.")
    seen = calibrate(source, dev.texts)
    products = matrix_products(onnx.load(source / MODEL_FILE, load_external_data=False).graph)
    sensitive = sorted(products, key=lambda name: -seen[products[name]].coarseness)
    kinds: dict[str, dict[str, Activation] | None] = {"dynamic": None} | ({"static": seen} if seen else {})

    def attempts(kind: str) -> Iterator[Attempt]:
        """With more in float each time, up to the first that passes: any after it could only be slower."""
        for count in sorted({math.ceil(share * len(sensitive)) for share in _FLOAT_SHARES}):
            if count and count == len(sensitive):
                return
            folder = scratch / f"{kind}-{count}"
            folder.mkdir()
            quantize_bundle(source, folder, kinds[kind], sensitive[:count])
            method = f"{kind} int8" + f", with {count} of {len(sensitive)} matrix products in float" * bool(count)
            attempt = Attempt(method, folder, before - (_dev_pearson(folder, dev) or -1.0))
            notice(f"  {method}: dev Pearson {-attempt.drop:+.4f}")
            yield attempt
            if attempt.drop <= max_drop:
                return

    tried = [attempt for kind in kinds for attempt in attempts(kind)]
    passed = {attempt.method: attempt for attempt in tried if attempt.drop <= max_drop}
    if not passed:
        nearest = min(tried, key=lambda attempt: attempt.drop)
        raise ClinsimError(
            f"No int8 bundle stays within --max-drop {max_drop:g}, so none was written. The nearest, {nearest.method}, "
            f"loses {nearest.drop:.4f}. Deploy the float bundle, or allow a larger drop."
        )
    calls = {method: load(attempt.folder).score_counted for method, attempt in passed.items()}
    pairs = size_workload(next(iter(calls.values())), dev.texts, fewest=16).pairs
    rates = interleave({method: Workload(call, pairs) for method, call in calls.items()}, 3, 0.5)
    return passed[max(rates, key=lambda method: rates[method].in_budget(1000))]


def _dev_pearson(bundle: Path, dev: Pairs) -> float | None:
    assert dev.scores is not None
    return pearson(dev.scores, load(bundle, usable_cores()).score_counted(dev.texts).scores)
