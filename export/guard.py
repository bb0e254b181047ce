"""Quantizes a bundle, leaving as much in float as it takes to keep its quality on dev within a limit."""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import onnx

from clinsim.data import Pair, Pairs
from clinsim.errors import ClinsimError
from clinsim.evaluation.metrics import pearson
from clinsim.progress import notice
from clinsim.runtime import Scorer, load
from clinsim.runtime.manifest import MODEL_FILE
from clinsim.timing.machine import usable_cores
from clinsim.timing.throughput import Workload, interleave, size_workload
from export.calibration import Activation
from export.int8 import calibrate, float_manifest, matrix_products, quantize_bundle

_FLOAT_SHARES = (1 / 8, 1 / 4, 1 / 2, 3 / 4)  # of the matrix products, the most sensitive first

Quality = Callable[[Scorer], float | None]  # higher is better; None where it is undefined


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


def fastest_within(source: Path, scratch: Path, dev: Pairs, max_drop: float) -> Attempt:
    """Times the dynamic and the static bundle that pass on dev Pearson. Raises if there is none."""
    gold = dev.scores
    assert gold is not None
    search = _Search(
        source,
        scratch,
        dev.texts,
        lambda scorer: pearson(gold, scorer.score_counted(dev.texts).scores),
        max_drop,
        usable_cores(),
    )
    if search.before is None:
        raise ClinsimError("--max-drop needs a Pearson, but the gold or the bundle's scores are constant on --data.")
    tried = []
    for kind in ("dynamic", "static") if search.seen else ("dynamic",):
        for attempt in search.attempts(kind):
            notice(f"  {attempt.method}: dev Pearson {-attempt.drop:+.4f}")
            tried.append(attempt)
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
