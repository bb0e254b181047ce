"""What `distill bench` checks and times, measured as a study's report measures it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, cycle, islice
from pathlib import Path

import numpy as np

from clinsim.clinical.word_lists import parse
from clinsim.clinical.words import TOKEN, stem
from clinsim.data import Pair, ReadOptions, load_scored, stream_pairs
from clinsim.errors import ClinsimError
from clinsim.progress import notice
from clinsim.records import Interval, Record
from clinsim.runtime import load
from clinsim.runtime.cascade import Cascade
from clinsim.runtime.clinical import read_own_lists
from clinsim.runtime.loading import model_folders
from clinsim.runtime.manifest import read_manifest
from clinsim.runtime.model import open_pipeline
from clinsim.runtime.reference import read_reference
from clinsim.timing.capacity import INDEXED_LIMIT, Trials
from clinsim.timing.machine import Machine, describe_machine, pin
from clinsim.timing.throughput import interleave, size_workload, spread_sample

_TOLERATED_SHARE = 0.01
_INFERENCE_SHARE = 0.03  # its logits are steep where it is unsure, and other int8 kernels move them by over 1%
_MOST_PAIRS = 100_000
_PERIODS = 5
_PERIOD_BUDGETS = 3  # a period lasts about this many budgets
_FEWEST_PAIRS = 32
_CASCADE_OFFER = 100  # candidates
_PLAIN_ROWS = (0, 2, 4, 6, 12, 14, 16, 18, 19, 20, 22, 23)  # reference pairs with no abbreviation and no conflict
_REMEDY = (
    "Do not deploy it here. If it is int8, use the float bundle, whose name ends in -onnx; or else install the "
    "onnxruntime version that the report names."
)


class ReferenceCheck(Record):
    pairs: int
    largest_gap: float
    limit: float


class Benchmark(Record):
    machine: Machine
    reference: ReferenceCheck
    budget_ms: float
    threads: int
    exact: bool
    pairs_in_budget: float
    pairs_spread: tuple[float, float]
    pairs_interval: Interval
    rerank_in_budget: int
    rerank_interval: Interval | None
    indexed_in_budget: int | None
    depths: tuple[int, ...] | None  # of a cascade: what each stage reaches when it is given the budget
    cpu_share: float
    core_shared: bool

    def describe(self) -> str:
        check, (slowest, fastest) = self.reference, self.pairs_interval
        cores = "1 core" if self.threads == 1 else f"{self.threads} cores (a report's figures are for 1)"
        lines = {
            "checksums": "ok",
            "reference pairs": f"ok: {check.pairs} differ by at most {check.largest_gap:.4f} (limit {check.limit:.4f})",
            "batches": "ok",
            "machine": self.machine.cpu,
            "timed": f"{self.budget_ms:g} ms on {cores}" + (", one input at a time" if self.exact else ""),
            "pairs_in_budget": f"{self.pairs_in_budget:,.1f} unrelated pairs ({slowest:,.1f} to {fastest:,.1f})",
            "rerank_in_budget": f"{self.rerank_in_budget:,} candidates for one query, at the 95th percentile",
        }
        if self.indexed_in_budget is not None:
            least = "at least " if self.indexed_in_budget >= INDEXED_LIMIT else ""
            lines["indexed_in_budget"] = f"{least}{self.indexed_in_budget:,} candidates, if encoded beforehand"
        if self.depths:
            lines["depths"] = (
                f"{self.depths[0]:,} candidates, then the best {self.depths[1]:,} again, within the deadline"
            )
        if self.core_shared:
            lines["warning"] = "the core was shared, so the candidate counts are too low. Repeat on an idle machine."
        return "\n".join(f"{name:<19}{value}" for name, value in lines.items())


def pairs_to_time(data: str, options: ReadOptions, models: Path | None, offline: bool) -> Sequence[Pair]:
    """A data set's test pairs, or the start of a single file, which needs no scores."""
    if not Path(data).is_file():
        return load_scored(data, options, models=models, offline=offline)[0].texts
    pairs = [pair for pair in islice(stream_pairs(Path(data), options), _MOST_PAIRS) if pair is not None]
    if not pairs:
        raise ClinsimError(f"{data} has no pairs to time. Leave out --data to use the built-in sample.")
    return pairs


def check_reference(bundle: Path) -> ReferenceCheck:
    """Loading verifies the checksums, so a gap here is the machine's doing and not the files'."""
    load(bundle)
    return max(map(_check_network, model_folders(bundle)), key=lambda check: check.largest_gap / check.limit)


def _check_network(folder: Path) -> ReferenceCheck:
    """The clinical rules are left out: they are the same on any machine, and a release may correct them."""
    manifest = read_manifest(folder)
    pairs, expected = read_reference(folder)
    # Without a scale, the scores' own spread stands in for it. The floor keeps near-equal logits from failing on noise.
    width = max(float(np.ptp(expected)), 1.0) if manifest.scale is None else manifest.scale[1] - manifest.scale[0]
    limit = (_INFERENCE_SHARE if manifest.inference else _TOLERATED_SHARE) * width
    current = manifest.format >= 3  # earlier formats scored their reference on cut text, and with the rules
    network = replace(open_pipeline(folder, manifest, threads=1, exact=False), clinical=None, windows=current)
    alone, batched = (one.score(pairs).scores for one in (replace(network, batch_size=1), network))
    rows = _rows_without_rules(folder, pairs) if manifest.clinical and not current else range(len(pairs))
    gap, drift = float(np.abs(alone - expected)[list(rows)].max(initial=0)), float(np.abs(batched - alone).max())
    if not gap <= limit:
        raise ClinsimError(
            f"This machine computes {folder} differently from the one that exported it: a reference pair's score is "
            f"off by {gap:.4f}, and the limit is {limit:.4f}. {_REMEDY}"
        )
    if not drift <= limit:
        raise ClinsimError(
            f"This machine computes {folder} differently in batches than one pair at a time: a reference pair's score "
            f"is off by {drift:.4f}, and the limit is {limit:.4f}. {_REMEDY}"
        )
    return ReferenceCheck(pairs=len(rows), largest_gap=gap, limit=limit)


def _rows_without_rules(folder: Path, pairs: Sequence[Pair]) -> list[int]:
    """The reference pairs that no built-in entry touched, nor any of the owner's."""
    own = [
        _stems(name)
        for entry in parse(read_own_lists(folder))
        for name in chain([entry.headword], *entry.groups)
        if name
    ]
    texts = {row: _stems(" ".join(pairs[row])) for row in _PLAIN_ROWS}
    return [row for row, words in texts.items() if not any(name <= words for name in own)]


def _stems(text: str) -> set[str]:
    return set(map(stem, TOKEN.findall(text.lower())))


def _cascade_depths(model: Cascade, pairs: Sequence[Pair], budget_ms: float) -> tuple[int, ...]:
    """The medians over a few queries."""
    candidates = [second for _, second in islice(cycle(spread_sample(pairs, _CASCADE_OFFER)), _CASCADE_OFFER)]
    reached = [model.rerank(query, candidates, budget_ms=budget_ms).depths for query, _ in spread_sample(pairs, 5)]
    return tuple(np.median(reached, axis=0).astype(int).tolist())


def bench_bundle(bundle: Path, pairs: Sequence[Pair], budget_ms: float, threads: int, exact: bool) -> Benchmark:
    machine = describe_machine()
    if threads > machine.cores:
        raise ClinsimError(f"--threads {threads} is more than the {machine.cores} cores here. Give that many or fewer.")
    reference = check_reference(bundle)
    notice("The bundle is whole and its reference pairs agree. Timing it now; keep the machine idle.")
    pin(threads)  # before the model starts its threads, which inherit the cores
    model = load(bundle, threads, exact=exact)
    workload = size_workload(model.score_counted, pairs, _FEWEST_PAIRS * threads)
    throughput = interleave({"": workload}, _PERIODS, _PERIOD_BUDGETS * budget_ms / 1000, by_wall=threads > 1)[""]
    trials = Trials(budget_ms)
    reranked = trials.rerank_capacities({"": model}, pairs, {"": throughput.in_budget(budget_ms)})[""]
    indexed = trials.indexed_capacities({"": model}, pairs).get("")
    return Benchmark(
        machine=machine,
        reference=reference,
        budget_ms=budget_ms,
        threads=threads,
        exact=exact,
        pairs_in_budget=throughput.in_budget(budget_ms),
        pairs_spread=throughput.spread(budget_ms),
        pairs_interval=throughput.interval(budget_ms),
        rerank_in_budget=reranked.candidates,
        rerank_interval=reranked.interval,
        indexed_in_budget=indexed.candidates if indexed else None,
        depths=_cascade_depths(model, pairs, budget_ms) if isinstance(model, Cascade) else None,
        core_shared=trials.core_shared,
        cpu_share=throughput.cpu_share,
    )
