"""Quantizes a bundle, leaving as much in float as it takes to keep its quality, and measures what that changed."""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx

from clinsim.data import Pair, Pairs
from clinsim.errors import ClinsimError
from clinsim.evaluation.metrics import pearson, pearson_difference
from clinsim.files import megabytes
from clinsim.progress import notice
from clinsim.runtime import Scorer, load
from clinsim.runtime.manifest import MODEL_FILE
from clinsim.timing.machine import usable_cores
from clinsim.timing.throughput import Workload, interleave, size_workload
from export.bundle import writing_bundle
from export.calibration import Activation
from export.int8 import calibrate, float_manifest, matrix_products, quantize_bundle
from export.parity import builtin_pairs

MAX_DROP = 0.005
_FLOAT_SHARES = (1 / 8, 1 / 4, 1 / 2, 3 / 4)  # of the matrix products, the most sensitive first

Quality = Callable[[Scorer], float | None]  # higher is better; None where it is undefined
_BUDGET_MS = 300
_BUILTIN_PAIRS = 300
_NOISE = 1.03  # a smaller gain is not worth a changed score


@dataclass(frozen=True)
class Attempt:
    method: str
    folder: Path
    drop: float  # in quality on dev

    def move_to(self, folder: Path) -> None:
        for file in self.folder.iterdir():
            file.rename(folder / file.name)


class _Search:
    """The ways to quantize one bundle. Nothing is calibrated, written or scored until it is asked for."""

    def __init__(
        self, source: Path, scratch: Path, pairs: Sequence[Pair], quality: Quality, max_drop: float, threads: int
    ) -> None:
        float_manifest(source)
        self._source, self._scratch, self._pairs = source, scratch, pairs
        self._quality, self._max_drop, self._threads = quality, max_drop, threads
        self.before = self._measure(source)

    @cached_property
    def seen(self) -> dict[str, Activation]:
        return calibrate(self._source, self._pairs)

    def attempts(self, kind: str) -> Iterator[Attempt]:
        """With more in float each time, up to the first that passes: any after it could only be slower."""
        for in_float, described in self._more_in_float():
            folder, method = self._scratch / f"{kind}-{len(in_float)}", f"{kind} int8{described}"
            folder.mkdir()
            quantize_bundle(self._source, folder, self.seen if kind == "static" else None, in_float)
            attempt = Attempt(method, folder, self._drop(folder))
            yield attempt
            if attempt.drop <= self._max_drop:
                return

    def _more_in_float(self) -> Iterator[tuple[list[str], str]]:
        yield [], ""
        products = matrix_products(onnx.load(self._source / MODEL_FILE, load_external_data=False).graph)
        sensitive = sorted(products, key=lambda name: -self.seen[products[name]].coarseness)
        for count in sorted({math.ceil(share * len(sensitive)) for share in _FLOAT_SHARES} - {len(sensitive)}):
            yield sensitive[:count], f", with {count} of {len(sensitive)} matrix products in float"

    def _drop(self, bundle: Path) -> float:
        if self.before is None:  # there is nothing to lose
            return 0.0
        after = self._measure(bundle)
        return math.inf if after is None else self.before - after

    def _measure(self, bundle: Path) -> float | None:
        value = self._quality(load(bundle, self._threads))
        return value if value is not None and math.isfinite(value) else None


def quantize_guarded(
    source: Path,
    folder: Path,
    calibration_pairs: Sequence[Pair],
    quality: Quality,
    max_drop: float,
    *,
    static_first: bool = False,
    threads: int = 1,
) -> str:
    """Fills the empty `folder` with the first int8 bundle within `max_drop`, or else the nearest, and names its method.

    Nothing is timed, so the same inputs give the same bundle. Static int8 is faster than dynamic and less exact; with
    `static_first` it has one try before the others.
    """
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        search = _Search(source, Path(scratch), calibration_pairs, quality, max_drop, threads)
        tried = [next(search.attempts("static"))] if static_first and search.seen else []
        if not tried or tried[0].drop > max_drop:
            tried += search.attempts("dynamic")
        best = min(tried, key=lambda attempt: attempt.drop)
        best.move_to(folder)
    if search.before is None:
        return f"{best.method}; unchecked, because the float bundle's quality on dev is undefined"
    if best.drop <= max_drop:
        return best.method
    return f"{best.method}; it loses {best.drop:.4f} on dev, and no int8 tried stays within {max_drop:g}"


def quantize_within(source: Path, scratch: Path, dev: Pairs, max_drop: float, try_static: bool) -> Attempt:
    """The dynamic int8 that passes on dev Pearson, or the static one if that passes and is faster. Raises if none does.

    Pairs without scores are held to the float bundle's own, so the drop is then the loss of agreement with it.
    """
    float_manifest(source)
    figure = "dev Pearson" if dev.scores else "Pearson with the float bundle"
    gold = dev.scores or load(source, usable_cores()).score_counted(dev.texts).scores
    search = _Search(
        source=source,
        scratch=scratch,
        pairs=dev.texts,
        quality=lambda scorer: pearson(gold, scorer.score_counted(dev.texts).scores),
        max_drop=max_drop,
        threads=usable_cores(),
    )
    if search.before is None:
        raise ClinsimError(
            "int8 cannot be checked, because the labels or the float bundle's scores are the same for every pair. "
            "Give --data with pairs whose scores differ."
        )
    tried = []
    for kind in ("dynamic", "static") if try_static and search.seen else ("dynamic",):
        for attempt in search.attempts(kind):
            notice(f"  {attempt.method}: {figure} {-attempt.drop:+.4f}")
            tried.append(attempt)
    passed = {attempt.method: attempt for attempt in tried if attempt.drop <= max_drop}
    if not passed:
        nearest = min(tried, key=lambda attempt: attempt.drop)
        raise ClinsimError(
            f"No int8 bundle loses under {max_drop:g} of {figure}, so none was written. The nearest, {nearest.method}, "
            f"loses {nearest.drop:.4f}. Deploy the float bundle, or allow a larger --max-drop."
        )
    if len(passed) == 1:
        return next(iter(passed.values()))
    calls = {method: load(attempt.folder).score_counted for method, attempt in passed.items()}
    pairs = size_workload(next(iter(calls.values())), dev.texts, fewest=16).pairs
    rates = interleave({method: Workload(call, pairs) for method, call in calls.items()}, 3, 0.5)
    return passed[max(rates, key=lambda method: rates[method].in_budget(1000))]


def quantize_and_compare(source: Path, out: Path, dev: Pairs | None, max_drop: float | None = None) -> Iterator[str]:
    """With no `dev` pairs, int8 is held to the float bundle's scores for built-in ones."""
    if source.resolve() == out.resolve():
        raise ClinsimError(f"--out {out} is the bundle being quantized, which would be lost. Name a new folder.")
    if max_drop is not None and not 0 <= max_drop < 1:
        raise ClinsimError("--max-drop is a loss of Pearson. Give a value from 0 to under 1.")
    dev = dev or Pairs(tuple(builtin_pairs(_BUILTIN_PAIRS)))
    with writing_bundle(out) as folder, tempfile.TemporaryDirectory(dir=folder) as scratch:
        limit = MAX_DROP if max_drop is None else max_drop
        # Static scales suit only text like that which they were set on.
        best = quantize_within(source, Path(scratch), dev, limit, try_static=max_drop is not None and bool(dev.scores))
        best.move_to(folder)
    pairs = dev.texts
    calls = {"float": load(source).score_counted, "int8": load(out).score_counted}
    before, after = (call(pairs).scores for call in calls.values())
    timed = size_workload(calls["float"], pairs, fewest=16).pairs
    rates = interleave({name: Workload(call, timed) for name, call in calls.items()}, 3, 0.5)
    slowest, fastest = rates["int8"].ratio_interval(rates["float"])
    slow, fast = (rate.in_budget(_BUDGET_MS) for rate in rates.values())

    yield f"Wrote {out}: {best.method}"
    yield f"Size: {megabytes(source):.1f} MB -> {megabytes(out):.1f} MB"
    ratio = f"{fast / slow:.2f}x; 95% interval {slowest:.2f} to {fastest:.2f}"
    yield f"Pairs in {_BUDGET_MS} ms on one thread: {slow:,.1f} -> {fast:,.1f} ({ratio})"
    yield f"Largest change in a score, over {len(pairs):,} pairs: {np.abs(after - before).max():.3f}"
    if dev.scores:
        old, new = pearson(dev.scores, before), pearson(dev.scores, after)
        if old is None or new is None:
            yield "Pearson is undefined, because the scores are constant."
        else:
            change, (low, high) = pearson_difference(dev.scores, after[None], before[None], dev.groups)
            yield f"Pearson: {old:.4f} -> {new:.4f} ({change:+.4f}; 95% interval {low:+.4f} to {high:+.4f})"
    if fast <= _NOISE * slow:
        yield "int8 is no faster on this machine. Deploy the float bundle, unless size decides."
