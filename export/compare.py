"""Quantizes one bundle and measures what that changed, since int8 is not always faster and never exact."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from clinsim.data import Pairs
from clinsim.errors import ClinsimError
from clinsim.evaluation.metrics import pearson, pearson_difference
from clinsim.files import megabytes
from clinsim.runtime import load
from clinsim.timing.throughput import Workload, interleave, size_workload
from export.bundle import writing_bundle
from export.guard import fastest_within
from export.int8 import quantize_bundle
from export.parity import builtin_pairs

_BUDGET_MS = 300
_NOISE = 1.03  # a smaller gain is not worth a changed score


def quantize_and_compare(source: Path, out: Path, dev: Pairs | None, max_drop: float | None = None) -> Iterator[str]:
    """With no `dev` pairs, the two are compared on built-in ones, for speed and agreement only."""
    if source.resolve() == out.resolve():
        raise ClinsimError(f"--out {out} is the bundle being quantized, which would be lost. Name a new folder.")
    if max_drop is not None and not (0 <= max_drop < 1 and dev and dev.scores):
        raise ClinsimError(
            "--max-drop is a loss of Pearson, from 0 to under 1, on the scored pairs of --data. Give both."
        )
    method = "dynamic int8"
    with writing_bundle(out) as folder:
        if max_drop is None or dev is None:
            quantize_bundle(source, folder)
        else:
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                best = fastest_within(source, Path(scratch), dev, max_drop)
                method = best.method
                best.move_to(folder)
    pairs = dev.texts if dev else builtin_pairs(64)
    calls = {"float": load(source).score_counted, "int8": load(out).score_counted}
    before, after = (call(pairs).scores for call in calls.values())
    timed = size_workload(calls["float"], pairs, fewest=16).pairs
    rates = interleave({name: Workload(call, timed) for name, call in calls.items()}, 3, 0.5)
    slowest, fastest = rates["int8"].ratio_interval(rates["float"])
    slow, fast = (rate.in_budget(_BUDGET_MS) for rate in rates.values())

    yield f"Wrote {out}: {method}"
    yield f"Size: {megabytes(source):.1f} MB -> {megabytes(out):.1f} MB"
    ratio = f"{fast / slow:.2f}x; 95% interval {slowest:.2f} to {fastest:.2f}"
    yield f"Pairs in {_BUDGET_MS} ms on one thread: {slow:,.1f} -> {fast:,.1f} ({ratio})"
    yield f"Largest change in a score, over {len(pairs):,} pairs: {np.abs(after - before).max():.3f}"
    if dev and dev.scores:
        old, new = pearson(dev.scores, before), pearson(dev.scores, after)
        if old is None or new is None:
            yield "Pearson is undefined, because the scores are constant."
        else:
            change, (low, high) = pearson_difference(dev.scores, after[None], before[None], dev.groups)
            yield f"Pearson: {old:.4f} -> {new:.4f} ({change:+.4f}; 95% interval {low:+.4f} to {high:+.4f})"
    if fast <= _NOISE * slow:
        yield "int8 is no faster on this machine. Deploy the float bundle, unless size decides."
