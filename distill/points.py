"""The points of `results.json`: one for each variant of each model, with a record for each role."""

# ruff: noqa: RUF012 - pydantic copies each default

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, SerializeAsAny, SerializerFunctionWrapHandler, model_serializer

from clinsim.evaluation.metrics import Metrics
from clinsim.evaluation.probes import ALL_KINDS, NOTES, PLAIN, ProbeResult
from clinsim.evaluation.significance import Summary, summarize
from clinsim.records import Interval, Record

Variant = Literal["as-published", "torch", "onnx", "int8"]

VARIANTS: dict[Variant, str] = {
    "as-published": "PyTorch with the padding and batch size of Chen et al. 2021",
    "torch": "the trained model in length-sorted batches, the fair baseline",
    "onnx": "the fp32 bundle",
    "int8": "the quantized bundle",
}
AS_PUBLISHED: Variant = "as-published"  # it gives the scores of FAIR_VARIANT, only slower
FAIR_VARIANT: Variant = "torch"  # what a speed-up is measured from
APPROXIMATE = ("pruned", "passages")  # the roles that give up some of a model's order for speed, with no training


def position(variant: Variant) -> int:
    return list(VARIANTS).index(variant)


class Gain(Record):
    """nDCG@10 less the first stage's, with its interval paired over queries."""

    ndcg10: float
    interval: Interval


class AtDepth(Record):
    """nDCG@10 when a point's last model reranks this many candidates."""

    depth: int
    dev: float
    test: float
    p95_ms: float | None = None  # scaled from the depth that was timed


class Change(Record):
    """This point against another: the difference in test Pearson, and ratios of speed and size."""

    against: str
    pearson: float
    interval: Interval
    speed: float
    speed_interval: Interval | None = None
    size: float


class Speedup(Record):
    """A point's speed over that of the model that it compresses, run in well-batched PyTorch."""

    against: str
    ratio: float
    interval: Interval


class Band(Record):
    """Test error over a fifth of the gold scale."""

    low: float
    high: float
    count: int
    mse: float | None
    sd: float | None = None  # of the MSE over seeds


class Miss(Record):
    """One of a point's worst test pairs."""

    similarity: Literal["low", "high"]
    row: int  # from 1, as in predictions.csv
    gold: float
    predicted: float
    sentences: tuple[str, str] | None = None  # only with --show-text


class OtherTest(Record):
    """Agreement on a test set named by --also-test. Its scale may differ, so errors are left out."""

    name: str
    pairs: int
    pearson: float | None
    interval: Interval
    spearman: float | None
    auc: float | None


class ProbeDrop(Record):
    """A kind of probe that this point ranks rightly clearly less often than the point that it was made from."""

    against: str
    kind: str
    before: float
    after: float
    p: float


class Estimate(Record):
    value: float
    interval: Interval


class Fidelity(Record):
    """What a point of `distill compress` keeps of the original on one split. The first three are means over queries."""

    spearman: Estimate
    top_hit: Estimate
    top_ten: Estimate | None  # null where no query has more than ten candidates
    quality: Estimate | None  # nDCG@10 where the split has judgments, or Pearson where it has labels
    change: Estimate | None  # in that, from the original's


class PrunedShape(Record):
    factor: float  # what was asked for
    share: float  # of the multiply-adds in the original's layers
    heads: tuple[int, ...]  # left in each layer
    units: tuple[int, ...]


class Point(Record):
    """A baseline, a teacher, a control or a peer. The other roles add fields to it."""

    id: str
    series: str  # shared by the variants of one model: "bilstm", "bilstm-control"
    model: str
    label: str  # what every table and plot calls the series; it names any stand-in
    role: str
    variant: Variant
    parent: str | None  # the point before it in its series
    made_from: str | None = None  # its nearest point towards the root of its tree, which may be in another series
    step: str | None = None  # what made it from its parent in that tree
    teachers: list[str] = []  # their series; it is compared with the first
    stand_in: str | None  # the hub id used in place of the real checkpoint
    seeds: list[int]
    bundle_seed: int
    dev: Metrics  # means over the seeds
    test: Metrics
    test_interval: Interval  # of test Pearson
    over_seeds: dict[str, Summary]  # of each test metric
    bundle_dev: Metrics  # of `bundle_seed` alone
    bundle_test: Metrics
    pairs_in_budget: float
    pairs_spread: tuple[float, float]  # slowest and fastest period of the timing
    pairs_interval: Interval | None = None
    test_seconds: Summary  # to score the test split, at the speed of each period
    cpu_share: float  # CPU time over wall time while it was timed
    fits: bool | None = None  # whether a bundle reranked the candidates with a tenth to spare
    rerank_in_budget: int | None = None
    rerank_interval: Interval | None = None
    indexed_in_budget: int | None = None  # candidates encoded beforehand; at INDEXED_LIMIT it means "at least"
    size_mb: float
    on_frontier: bool = False  # on dev
    bundle: str | None
    trained_key: str  # the store entry that holds the weights
    quantization: str | None = None  # how a quantized model's bundle was made, such as "static int8"
    max_tokens_per_doc: int | None = None  # where it reads only a candidate's best sentences
    speedup: Speedup | None = None
    from_parent: Change | None = None
    bands: list[Band] = []
    misses: list[Miss] = []
    other_tests: list[OtherTest] = []
    probes: list[ProbeResult] = []
    probe_drops: list[ProbeDrop] = []
    probe_sets: dict[str, list[ProbeResult]] = {}  # NOTES and the user's, beside the plain ones in `probes`
    # Only in a search study.
    depths: list[int] | None = None  # the candidates that each stage reads within the budget
    enough: bool | None = None  # whether its last stage stops short of that, since reading deeper gained nothing on dev
    p95_ms: float | None = None  # of one query at those depths
    from_first_stage: dict[str, Gain] | None = None  # by split
    by_depth: list[AtDepth] | None = None
    fidelity: dict[str, Fidelity] | None = None  # by split; only in `distill compress`

    @model_serializer(mode="wrap")
    def _with_every_key(self, write: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Programs may read any documented key of any point, so those of other roles are written empty."""
        own = write(self) | {"teacher": "+".join(self.teachers) or None}
        return own | {name: empty for name, empty in _OF_ROLES.items() if name not in own}

    @property
    def probes_by_set(self) -> dict[str, list[ProbeResult]]:
        """Other people's first: our rules were written beside our own probes, which flatter them."""
        sets = {PLAIN: self.probes, **self.probe_sets} if self.probes else self.probe_sets
        return dict(sorted(sets.items(), key=lambda item: item[0] in (PLAIN, NOTES)))

    def probed(self, name: str = PLAIN, kind: str = ALL_KINDS, split: str = "test") -> ProbeResult | None:
        return next((one for one in self.probes_by_set.get(name, ()) if (one.kind, one.split) == (kind, split)), None)

    @property
    def dev_probes_right(self) -> float | None:
        """The bundle's own share, over the dev halves of the built-in sets."""
        totals = [one for name in self.probes_by_set if (one := self.probed(name, split="dev"))]
        return 1 - sum(one.bundle_wrong for one in totals) / sum(one.count for one in totals) if totals else None


class StudentPoint(Point):
    control: str | None = None  # the series of its gold-only twin
    assistant_control: str | None = None  # and of its twin whose assistant never saw the cross-encoder
    from_teacher: Change | None = None  # each against the same variant
    from_control: Change | None = None
    from_assistant_control: Change | None = None


class BranchPoint(Point):
    """Of a series that branches from another model's. Its role is named by the step that starts the branch."""

    plain: str  # that model's series
    from_plain: Change | None = None  # against the same variant


class ClinicalPoint(BranchPoint):
    strictness: float | None  # of its conflict head, or its verifier


class PrunedPoint(BranchPoint):
    shape: PrunedShape


class CombinedPoint(Point):
    members: list[str]  # the points that an ensemble averages, or the stages of a cascade
    # Only of an ensemble bundle.
    weight: float | None = None  # of its second member
    plain: str | None = None  # where its members have conflict heads, the series of the ensemble without
    from_members: list[Change] | None = None  # against the seed in each one's bundle


_RECORDS: dict[str, type[Point]] = dict.fromkeys(("baseline", "teacher", "control", "peer"), Point) | {
    "student": StudentPoint,
    "clinical": ClinicalPoint,
    "verified": ClinicalPoint,
    "pruned": PrunedPoint,
    "passages": BranchPoint,
    "ensemble": CombinedPoint,
    "cascade": CombinedPoint,
}
_OF_ROLES: dict[str, Any] = {
    name: None for record in _RECORDS.values() for name in record.model_fields if name not in Point.model_fields
} | {"members": []}


def point_of(fields: Any) -> Point:
    """The record of its role. It is an error to fill a field of another role."""
    if isinstance(fields, Point):
        return fields
    record = _RECORDS.get(fields["role"], BranchPoint)
    if foreign := [name for name in _OF_ROLES if fields.get(name) and name not in record.model_fields]:
        raise ValueError(f"a point of the role {fields['role']} has no {', '.join(foreign)}")
    return record.model_validate(fields)


AnyPoint = Annotated[SerializeAsAny[Point], BeforeValidator(point_of)]


def by_series(points: Iterable[Point]) -> dict[str, list[Point]]:
    """In the order of the run, each from its first variant to its last."""
    found: dict[str, list[Point]] = {}
    for point in points:
        found.setdefault(point.series, []).append(point)
    return {name: sorted(own, key=lambda point: position(point.variant)) for name, own in found.items()}


def nearest(points: Iterable[Point], variant: Variant) -> Point:
    """Of one series' points, the one of that variant or else the nearest to it."""
    return min(points, key=lambda point: abs(position(point.variant) - position(variant)))


def teacher_of(points: Iterable[Point], point: Point) -> Point | None:
    """Its first teacher, at the fair baseline for speed. A point with none of its own gets the study's first."""
    own = [point.series] if point.role == "teacher" else point.teachers[:1]
    teachers = (one for one in points if one.role == "teacher" and (not own or one.series in own))
    return min(teachers, key=lambda one: one.variant != FAIR_VARIANT, default=None)


def cascade_speed(fast: Point, p95_ms: float, depth: int) -> dict[str, Any]:
    """A cascade runs at its fast model's speed, less what the two were timed to differ by for each candidate."""
    assert fast.p95_ms and fast.depths
    slower = (p95_ms / depth) / (fast.p95_ms / fast.depths[0])
    return {
        "pairs_in_budget": fast.pairs_in_budget / slower,
        "pairs_spread": tuple(end / slower for end in fast.pairs_spread),
        "test_seconds": summarize([value * slower for value in fast.test_seconds.values]),
        # These need rounds of interleaved timing, in which a cascade takes no part.
        **dict.fromkeys(("pairs_interval", "speedup", "from_parent")),
    }
