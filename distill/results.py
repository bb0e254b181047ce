"""The schema of `results.json`, which is all that a report is built from."""

# ruff: noqa: RUF012 - pydantic copies each default

import json
from pathlib import Path
from typing import Any, Literal

from clinsim.errors import ClinsimError
from clinsim.records import Interval, Record
from clinsim.timing.machine import Machine
from distill.points import AnyPoint, Gain, Point, StudentPoint, Variant, cascade_speed, point_of

RESULTS_FORMAT = 2
RESULTS_FILE = "results.json"
TOLERATED_LOSS = 0.003  # on dev, for a bundle that is faster or smaller
AS_GOOD = 0.005  # of nDCG@10 on dev, within which a search study takes the cheapest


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


class FullDepth(Record):
    """The teacher's bundle on every candidate of the test queries, with no deadline."""

    point: str
    whole: bool  # whether it read every token, which is too dear where documents run to pages
    depth: int  # the candidates read beside the relevant ones. If that is not all, the figures are upper bounds.
    ndcg10: float
    lead: Gain  # over the recommended point, or else over the first stage
    p95_ms: float | None  # CPU time, scaled by length from what was read; null if other machines did the reading


class Compression(Record):
    """What `distill compress` measured on, and by which rule it chose."""

    source: str  # of the text: search, text, labelled or built-in
    keep: float | None  # the least Spearman on dev, where that chose
    budgeted: bool
    figures: dict[str, str]  # "ndcg10" or "pearson", for each split that has judgments or labels
    queries: dict[str, int]  # by split
    hits: int  # the most candidates of a query
    query_tokens: float  # means, by the model's tokenizer
    candidate_tokens: float
    two_towers: bool
    first_stage: str | None
    unranked: dict[str, float]  # its nDCG@10, by split
    unpruned: str | None  # why no size was made


class Standing(Record):
    """Rank-sum P values. Null for the reference itself, and where there are too few seeds or rounds for a test."""

    point: str
    pearson_p: float | None
    seconds_p: float | None


class Comparison(Record):
    """Every model at one variant, or its nearest, against the most accurate and the fastest single model."""

    variant: Variant
    best: str
    fastest: str
    standings: list[Standing]  # by mean test Pearson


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
    model: str  # a series, or a point's id where only one variant failed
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
    from_best: Margin | None = None  # where a faster or smaller bundle replaced that one
    from_rival: Margin | None = None  # against the best bundle of another model that fits
    undecided: bool = False  # dev is too small to rule out that the rival is the better one
    from_passed_over: Margin | None = None  # against a bundle that is better on dev, and that the probes ruled out
    below_chance: bool = False  # the recommended bundle ranks under half of the dev probes rightly
    from_above_chance: Margin | None = None  # then, against the best bundle that does not, which loses too much on dev
    added_to: str | None = None  # the bundle that was chosen, where rules or a verifier were then added as asked


class Method(Record):
    """How the run timed and chose, in the words of its report."""

    timing: str = (
        "Points take short turns in shuffled rounds, counted in CPU time, and a speed is the median of a point's ratio "
        "to its round; its interval resamples the rounds. Reranking is counted by the clock."
    )
    spare: str = " with a tenth to spare"
    ties: str = f", or a faster or smaller one that is shown to be at most {TOLERATED_LOSS} worse"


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
    task: str = "labelled"
    presenter: str = "labelled"  # which report it gets
    method: Method = Method()
    criterion: str = "pearson"  # the field of `dev` that chooses
    first_stage: FirstStageResult | None = None  # of a search study
    full_depth: FullDepth | None = None  # where its test is judged
    compression: Compression | None = None
    points: list[AnyPoint]
    comparisons: list[Comparison] = []
    failures: list[Failure] = []
    notes: list[str] = []

    def find(self, point_id: str | None) -> Point | None:
        """None for a point that failed, which another point may still refer to."""
        return next((point for point in self.points if point.id == point_id), None)

    def student_of(self, control: Point) -> Point | None:
        """The first student that a control is the twin of."""
        students = (point for point in self.points if isinstance(point, StudentPoint) and control.role == "control")
        return next((one for one in students if control.series in (one.control, one.assistant_control)), None)

    def point(self, point_id: str) -> Point:
        if point := self.find(point_id):
            return point
        known = ", ".join(point.id for point in self.points)
        raise ClinsimError(f"The run has no point {point_id!r}. Choose one of: {known}.")


def read_results(run_folder: Path) -> Results:
    path = run_folder / RESULTS_FILE
    try:
        content = json.loads(path.read_bytes())
        if content["format"] > RESULTS_FORMAT:
            raise ClinsimError(f"{path} has format {content['format']}, from a newer clinsim. Upgrade to read it.")
        return Results.model_validate(_upgraded(content))
    except (FileNotFoundError, NotADirectoryError):
        raise ClinsimError(f"{run_folder} has no results.json. Give the --out folder of a finished run.") from None
    except (ValueError, KeyError, TypeError, AttributeError, AssertionError):
        raise ClinsimError(f"{path} is damaged. Repeat the run's command to write it again from the store.") from None


def _upgraded(content: dict[str, Any]) -> dict[str, Any]:
    """The one place that knows what earlier runs wrote differently."""
    if content["format"] == RESULTS_FORMAT and "presenter" in content:
        return content
    points = {point["id"]: point for point in content["points"]}
    for point in points.values():
        variant, plain = point["variant"], point.get("plain")
        point["teachers"] = point["teacher"].split("+") if point["teacher"] else []
        point["made_from"] = f"{plain}-{variant}" if plain else point["parent"]
        point["step"] = "conflict head" if plain else {"torch": "no padding", "onnx": "ONNX"}.get(variant, variant)
        if point.get("from_control") and not point.get("control"):
            point["control"] = point["from_control"]["against"].removesuffix(f"-{variant}")
        if point["bundle"] and point.get("fits") is None:
            point["fits"] = (point["rerank_in_budget"] or 0) >= content["candidates"]
        if point["role"] == "cascade":  # it was a copy of its slow model's point, in format 1 even as to speed
            point |= dict.fromkeys(("from_teacher", "plain", "strictness", "from_plain", "made_from", "step"))
            if content["format"] == 1:
                point |= cascade_speed(point_of(points[point["members"][0]]), point["p95_ms"], point["depths"][0])
    if "verdict" not in content:
        timing = "Points take turns over several rounds, and the median is shown."
        content["method"] = Method(timing=timing, spare="", ties="; of two that dev cannot tell apart, the faster")
        if content["recommended"]:
            content["verdict"] = Verdict(recommended=content["recommended"], best=content["best_fitting"])
    of_pairs = "labelled" if content.get("task", "labelled") == "labelled" else "agreement"
    return content | {"format": RESULTS_FORMAT, "presenter": "search" if content.get("first_stage") else of_pairs}
