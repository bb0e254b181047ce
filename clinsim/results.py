"""The schema of `results.json`, which is all that a report is built from."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator

from clinsim.errors import ClinsimError
from clinsim.rungs import RUNGS

RESULTS_FORMAT = 1

Role = Literal["baseline", "teacher", "student", "clinical", "control", "ensemble", "peer", "cascade"]
TaskName = Literal["labelled", "agreement", "search"]
Interval = tuple[float, float]  # 95%, by bootstrap


def _known_rung(name: str) -> str:
    if name not in RUNGS:
        raise ValueError(f"there is no rung {name!r}")
    return name


Variant = Annotated[str, AfterValidator(_known_rung)]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, protected_namespaces=())


class Metrics(Record):
    """Correlations are null where the scores are constant."""

    pearson: float | None
    spearman: float | None
    r2: float | None
    mse: float
    auc: float | None = None  # only for labels of two values
    # Only where pairs are grouped by query: means over the queries.
    query_spearman: float | None = None
    top_hit: float | None = None  # the share whose best candidate is the reference's best
    # Only in a search study: of the whole ranking, within the budget.
    ndcg10: float | None = None
    mrr: float | None = None
    recall10: float | None = None


class Gain(Record):
    """nDCG@10 less the first stage's, with its interval paired over queries."""

    ndcg10: float
    interval: Interval


class AtDepth(Record):
    """nDCG@10 when a point's last model reranks this many candidates."""

    depth: int
    dev: float
    test: float


class FirstStageSplit(Record):
    queries: int
    judged: bool  # if not, the teacher's own top ten stand for judgments
    ndcg10: float
    mrr: float
    recall10: float


class FirstStageResult(Record):
    name: str
    documents: int
    dev: FirstStageSplit
    test: FirstStageSplit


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


class Summary(Record):
    mean: float
    sd: float | None  # of the sample; null for one value
    max: float
    values: list[float]


class OtherTest(Record):
    """Agreement on a test set named by --also-test. Its scale may differ, so errors are left out."""

    name: str
    pairs: int
    pearson: float | None
    interval: Interval
    spearman: float | None
    auc: float | None


ALL_KINDS = "all"
PLAIN, NOTES = "plain", "notes"  # the built-in sets of probes


class ProbeFailure(Record):
    sentences: tuple[str, str, str]  # built in, never the user's: the sentence, the same meaning, the changed one
    same: float
    changed: float


class ProbeResult(Record):
    """Means over the seeds, for one kind of probe or ALL_KINDS."""

    kind: str
    split: str
    count: int
    right: float  # the share where the same meaning outscores the changed one
    same_gap: float  # how far below the top of the scale the same meaning is scored
    swap_shift: float | None  # how far that score moves when the two sentences swap places
    bundle_wrong: int  # of `bundle_seed` alone, as is `worst`
    worst: ProbeFailure | None = None


class ProbeDrop(Record):
    """A kind of probe that this point ranks rightly clearly less often than the point that it was made from."""

    against: str
    kind: str
    before: float
    after: float
    p: float


class Point(Record):
    id: str  # "<series>-<variant>"
    series: str  # shared by the rungs of one ladder: "bilstm", "bilstm-control"
    model: str
    label: str  # what every table and plot calls the series; it names any stand-in
    role: Role
    variant: Variant
    parent: str | None  # the rung below
    teacher: str | None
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
    test_seconds: Summary  # to score the test split, at the pace of each period
    cpu_share: float  # CPU time over wall time while it was timed
    fits: bool | None = None  # whether a bundle reranked the candidates with a tenth to spare
    rerank_in_budget: int | None
    rerank_interval: Interval | None = None
    indexed_in_budget: int | None  # candidates encoded beforehand; at INDEXED_LIMIT it means "at least"
    size_mb: float
    on_frontier: bool  # by dev Pearson
    bundle: str | None
    trained_key: str  # the store entry that holds the weights
    members: list[str] = []  # the points that an ensemble averages, or the stages of a cascade
    control: str | None = None  # a student's: the series of its gold-only twin
    assistant_control: str | None = None  # and of its twin whose assistant never saw the cross-encoder
    plain: str | None = None  # a clinical point's: the series of the student that it adds a conflict head to
    strictness: float | None = None  # of that head
    speedup: Speedup | None = None
    from_parent: Change | None = None
    from_teacher: Change | None = None  # students, against the same variant
    from_control: Change | None = None
    from_assistant_control: Change | None = None
    from_plain: Change | None = None
    bands: list[Band] = []
    misses: list[Miss] = []
    other_tests: list[OtherTest] = []
    probes: list[ProbeResult] = []
    probe_drops: list[ProbeDrop] = []
    probe_sets: dict[str, list[ProbeResult]] = {}  # NOTES and the user's, beside the plain ones in `probes`
    # Only in a search study.
    depths: list[int] | None = None  # the candidates that each stage reads within the budget
    p95_ms: float | None = None  # of one query at those depths
    from_first_stage: dict[str, Gain] | None = None  # by split
    by_depth: list[AtDepth] | None = None

    @model_validator(mode="before")
    @classmethod
    def _name_control(cls, values: Any) -> Any:
        """Some stored runs leave a student's control to be found through its comparison with it."""
        if isinstance(values, dict) and not values.get("control") and isinstance(values.get("from_control"), dict):
            return values | {"control": values["from_control"]["against"].removesuffix(f"-{values['variant']}")}
        return values

    @property
    def probes_by_set(self) -> dict[str, list[ProbeResult]]:
        return {PLAIN: self.probes, **self.probe_sets} if self.probes else self.probe_sets

    @property
    def dev_probes_right(self) -> float | None:
        """The bundle's own share, over the dev halves of the built-in sets."""
        results = (one for found in self.probes_by_set.values() for one in found)
        totals = [one for one in results if (one.kind, one.split) == (ALL_KINDS, "dev")]
        return 1 - sum(one.bundle_wrong for one in totals) / sum(one.count for one in totals) if totals else None

    @property
    def first_teacher(self) -> str | None:
        """The series that a student is compared with."""
        return self.teacher and self.teacher.partition("+")[0]


class Standing(Record):
    """Rank-sum P values. Null for the reference itself, and where there are too few seeds or rounds for a test."""

    point: str
    pearson_p: float | None
    seconds_p: float | None


class Comparison(Record):
    """Every model at one rung, or its nearest, against the most accurate and the fastest single model."""

    variant: Variant
    best: str
    fastest: str
    standings: list[Standing]  # by mean test Pearson


INDEXED_LIMIT = 100_000


class Machine(Record):
    cpu: str
    cores: int
    vnni: bool | None
    system: str
    versions: dict[str, str]


class DataSummary(Record):
    name: str
    scale: tuple[float, float]
    rows: dict[str, int]
    fingerprint: str
    model_labelled: bool
    clinical_sts: bool = False  # read from files with that data set's names
    grouped: bool
    warnings: list[str]


class Failure(Record):
    model: str  # a series, or a point's id where only one rung failed
    step: str
    reason: str


class Margin(Record):
    """The recommended bundle's figure on dev less another bundle's, with its paired interval."""

    against: str
    difference: float
    interval: Interval


class Verdict(Record):
    recommended: str
    best: str  # on dev, of the bundles that fit
    from_best: Margin | None  # where a faster or smaller bundle replaced that one
    from_rival: Margin | None  # against the best bundle of another model that fits
    undecided: bool  # dev is too small to rule out that the rival is the better one
    from_passed_over: Margin | None = None  # against a bundle that is better on dev, and that the probes ruled out
    below_chance: bool = False  # every bundle that fits ranks under half of the dev probes rightly


class Results(Record):
    format: int = RESULTS_FORMAT
    version: str
    commit: str | None = None  # of clinsim, where it ran from a git checkout
    created: str  # ISO date
    effort: Literal["quick", "standard", "full"]
    budget_ms: float
    candidates: int
    machine: Machine
    data: DataSummary
    recommended: str | None
    # The point that fits and is best on dev. A faster or smaller one that is as good may be `recommended`.
    best_fitting: str | None
    verdict: Verdict | None = None  # the grounds for those two
    core_shared: bool = False  # while reranking was timed, so that `fits` and the counts may be too low
    task: TaskName = "labelled"  # for the other two, the first teacher's scores stand for gold
    criterion: str = "pearson"  # the field of `dev` that chooses
    first_stage: FirstStageResult | None = None  # of a search study
    points: list[Point]
    comparisons: list[Comparison] = []
    failures: list[Failure] = []
    notes: list[str] = []

    @property
    def has_labels(self) -> bool:
        return self.task == "labelled"

    def point(self, point_id: str) -> Point:
        for point in self.points:
            if point.id == point_id:
                return point
        known = ", ".join(point.id for point in self.points)
        raise ClinsimError(f"The run has no point {point_id!r}. Choose one of: {known}.")


def read_results(run_folder: Path) -> Results:
    path = run_folder / "results.json"
    try:
        content = json.loads(path.read_bytes())
        if content["format"] > RESULTS_FORMAT:
            raise ClinsimError(f"{path} has format {content['format']}, from a newer clinsim. Upgrade to read it.")
        return Results.model_validate(content)
    except (FileNotFoundError, NotADirectoryError):
        raise ClinsimError(f"{run_folder} has no results.json. Give the --out folder of a finished run.") from None
    except (ValueError, ValidationError, KeyError, TypeError):
        raise ClinsimError(f"{path} is damaged. Repeat the run's command to write it again from the store.") from None
