"""What `distill bench` checks and times, measured as a study's report measures it."""

from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from clinsim.data import Pair, ReadOptions, load_scored, stream_pairs
from clinsim.errors import ClinsimError
from clinsim.progress import notice
from clinsim.results import INDEXED_LIMIT, Interval, Machine, Record
from clinsim.runtime import load
from clinsim.runtime.cascade import Cascade
from clinsim.runtime.reference import read_reference
from clinsim.timing.capacity import Trials
from clinsim.timing.machine import describe_machine, pin
from clinsim.timing.throughput import interleave, size_workload, spread_sample

_TOLERATED_SHARE = 0.01
_MOST_PAIRS = 100_000
_PERIODS = 5
_PERIOD_BUDGETS = 3  # a period lasts about this many budgets
_FEWEST_PAIRS = 32
_CASCADE_OFFER = 100  # candidates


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
    model = load(bundle, exact=True)
    pairs, expected = read_reference(bundle)
    # Without a scale, the scores' own spread stands in for it. The floor keeps near-equal logits from failing on noise.
    width = max(float(np.ptp(expected)), 1.0) if model.scale is None else model.scale[1] - model.scale[0]
    gap, limit = float(np.abs(model.score_counted(pairs).scores - expected).max()), _TOLERATED_SHARE * width
    if not gap <= limit:
        raise ClinsimError(
            f"This machine computes {bundle} differently from the one that exported it: a reference pair's score is "
            f"off by {gap:.4f}, and the limit is {limit:.4f}. Do not deploy it here. If it is int8, use the float "
            "bundle, whose name ends in -onnx; or else install the onnxruntime version that the report names."
        )
    return ReferenceCheck(pairs=len(pairs), largest_gap=gap, limit=limit)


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
