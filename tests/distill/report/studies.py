"""Made-up results with the shapes that real studies have, such as controls on top of their students."""

from typing import Any

from clinsim.evaluation.metrics import Metrics
from clinsim.evaluation.significance import summarize, summarize_metrics
from clinsim.timing.machine import Machine
from distill.analysis.statistics import compare_models
from distill.points import AtDepth, Band, Change, CombinedPoint, Gain, Miss, Point, StudentPoint
from distill.report import presenter_of
from distill.report.chart import Chart
from distill.report.presenter import BeforeAfter
from distill.report.table import Table
from distill.results import DataSummary, Failure, FirstStageResult, FirstStageSplit, Results, Verdict

BERT = "bert-base-cased (stand-in for ClinicalBERT)"
TINY = "4 layers of all-MiniLM-L6-v2 (stand-in for TinyBERT)"
AWKWARD = r"=1+1 </script><b>x</b> $\frac{a$ [red]y[/red] :smile: a|b_c & 5% *z* `q` %{x}"
STEPS = {"as-published": None, "torch": "no padding", "onnx": "ONNX", "int8": "int8"}
RECORDS = {"student": StudentPoint, "ensemble": CombinedPoint}


def metrics(pearson: float) -> Metrics:
    return Metrics(pearson=pearson, spearman=pearson - 0.01, r2=pearson**2 - 0.02, mse=2.3 * (1 - pearson**2))


def change(point: Point, against: Point) -> Change:
    assert point.test.pearson is not None and against.test.pearson is not None
    gain = point.test.pearson - against.test.pearson
    speed, size = point.pairs_in_budget / against.pairs_in_budget, point.size_mb / against.size_mb
    return Change(against=against.id, pearson=gain, interval=(gain - 0.004, gain + 0.004), speed=speed, size=size)


def variants_of(
    series: str, label: str, role: str, pearson: float, speeds: list[float], size: float, towers: int = 1
) -> list[Point]:
    points: list[Point] = []
    for variant, speed in zip(list(STEPS)[-len(speeds) :], speeds, strict=True):
        own = pearson - 0.002 * (variant == "int8")
        bundled = variant in ("onnx", "int8")
        point = RECORDS.get(role, Point)(
            id=f"{series}-{variant}",
            series=series,
            model=series.removesuffix("-control"),
            label=label,
            role=role,
            variant=variant,
            parent=points[-1].id if points else None,
            made_from=points[-1].id if points else None,
            step=STEPS[variant],
            fits=speed * 0.9 * towers >= 100 if bundled else None,
            **({"members": []} if role == "ensemble" else {}),
            stand_in="some/checkpoint" if "stand-in" in label else None,
            seeds=[0],
            bundle_seed=0,
            dev=metrics(own + 0.02),
            test=metrics(own),
            test_interval=(own - 0.018, own + 0.016),
            over_seeds=summarize_metrics([metrics(own)]),
            bundle_dev=metrics(own + 0.02),
            bundle_test=metrics(own),
            pairs_in_budget=speed,
            pairs_spread=(speed * 0.96, speed * 1.03),
            test_seconds=summarize([150 / speed * share for share in (0.97, 1, 1.04)]),
            cpu_share=0.99,
            rerank_in_budget=int(speed * 0.9 * towers) if bundled else None,
            indexed_in_budget=100_000 if bundled and towers == 2 else None,
            size_mb=size / 4 if variant == "int8" else size,
            on_frontier=False,
            bundle=f"bundles/{series}-{variant}" if bundled else None,
            trained_key="0" * 16,
            bands=[Band(low=i, high=i + 1, count=50 * i, mse=(1 - own) * i if i else None) for i in range(5)],
            misses=[
                Miss(similarity="low", row=17, gold=0.5, predicted=3.25),
                Miss(similarity="high", row=203, gold=4.75, predicted=2.3),
            ],
        )
        points.append(point.model_copy(update={"from_parent": change(point, points[-1])}) if points else point)
    return points


def distilled(
    teacher: list[Point], series: str, label: str, pearsons: tuple[float, float], speeds: list[float], **shape: Any
) -> list[Point]:
    """A student's variants, then its control's."""
    controls = variants_of(f"{series}-control", f"{label}, control", "control", pearsons[1], speeds, **shape)
    variants = zip(
        variants_of(series, label, "student", pearsons[0], speeds, **shape), teacher[-3:], controls, strict=True
    )
    students = [
        point.updated(
            teachers=[above.series],
            control=twin.series,
            from_teacher=change(point, above),
            from_control=change(point, twin),
        )
        for point, above, twin in variants
    ]
    return students + controls


def study(points: list[Point], recommended: str | None, **changes: Any) -> Results:
    def on_frontier(point: Point) -> bool:
        return not any(
            other.pairs_in_budget > point.pairs_in_budget and (other.dev.pearson or 0) >= (point.dev.pearson or 0)
            for other in points
        )

    results = Results(
        version="0.1.0",
        created="2026-01-15",
        effort="quick",
        budget_ms=300,
        candidates=100,
        machine=Machine(cpu="Example 64-Core CPU", cores=2, vnni=False, system="Linux", versions={"torch": "2.13.0"}),
        data=DataSummary(
            name="sample",
            scale=(0, 5),
            rows={"train": 1600, "dev": 400, "test": 500},
            fingerprint="3fa9c2d41b7e",
            model_labelled=True,
            grouped=False,
            warnings=["3 sentences occur in both train and test."],
        ),
        recommended=recommended,
        best_fitting=recommended,
        points=[point.model_copy(update={"on_frontier": on_frontier(point)}) for point in points],
        comparisons=compare_models(points),
    )
    verdict = recommended and Verdict(recommended=recommended, best=changes.get("best_fitting", recommended))
    return results.updated(**{"verdict": verdict} | changes)


def edited(results: Results, point_id: str, **changes: Any) -> Results:
    points = [point.updated(**changes) if point.id == point_id else point for point in results.points]
    return results.model_copy(update={"points": points})


def typical() -> Results:
    """The recommended point lies left of the line, and the BiLSTM's control exactly on its student."""
    teacher = variants_of("clinicalbert", BERT, "teacher", 0.858, [0.9, 3.2, 3.4, 6.4], 432)
    tiny = distilled(teacher, "tinybert", TINY, (0.846, 0.771), [36, 44, 72], size=76, towers=2)
    bilstm = distilled(teacher, "bilstm", "BiLSTM", (0.812, 0.812), [310, 540, 800], size=42, towers=2)
    return study(teacher + tiny + bilstm, "tinybert-int8")


def crowded() -> Results:
    """Fourteen series, two teachers, and a recommended point at the far right."""
    minilm = variants_of("minilm", "all-MiniLM-L6-v2", "teacher", 0.864, [21, 25, 40], 90, towers=2)
    points = [
        *typical().points,
        *minilm,
        *distilled(minilm, "static", "Token table", (0.79, 0.775), [2900, 4100, 4500], size=30, towers=2),
        *variants_of("biobert", "bert-base-cased (stand-in for BioBERT)", "baseline", 0.83, [0.9, 3.3, 3.4, 6.5], 432),
        *variants_of(
            "bluebert", "bert-base-uncased (stand-in for BlueBERT)", "baseline", 0.835, [0.8, 3.2, 3.5, 6.3], 438
        ),
        *variants_of(
            "cnn", "CNN on all-MiniLM-L6-v2 tokens (stand-in for GloVe)", "baseline", 0.75, [60, 290, 330, 560], 50
        ),
        *variants_of("forest", "Random forest", "baseline", 0.73, [190, 240], 12),
        *variants_of("model2vec", "model2vec from all-MiniLM-L6-v2", "peer", 0.72, [3000], 16),
        *variants_of("ensemble", "Ensemble of the four best", "ensemble", 0.868, [1.6, 3], 1300),
    ]
    failure = Failure(model="biosentvec", step="train", reason="The loss became NaN in epoch 2.")
    results = study(points, "static-int8", candidates=5000, failures=[failure], best_fitting="static-onnx")
    return edited(results, "static-int8", seeds=[0, 1, 2], bundle_test=metrics(0.793))


def nothing_fits() -> Results:
    return study([point.updated(fits=point.fits and False) for point in typical().points], None, candidates=20_000)


def nothing_good_enough() -> Results:
    """The only bundles that fit have learned nothing."""
    teacher = variants_of("clinicalbert", BERT, "teacher", 0.858, [3.2, 3.4, 6.4], 432)
    points = teacher + variants_of("bilstm", "BiLSTM", "student", -0.15, [310, 540, 800], 42)
    fitted = [point.model_copy(update={"fits": point.bundle and point.role == "student"}) for point in points]
    return study(fitted, None)


def search(
    recommended: str | None = "matcher-cascade",
    interval: tuple[float, float] = (0.06, 0.14),
    queries: int = 300,
    judged: tuple[bool, bool] = (True, True),
) -> Results:
    """Every point gains the middle of `interval` over BM25's 0.5. `judged` is for dev and test."""
    gain = Gain(ndcg10=sum(interval) / 2, interval=interval)
    (teacher,) = variants_of("reranker", "Reranker", "teacher", 0.95, [40], 92)
    (matcher,) = variants_of("matcher", "Token matcher", "student", 0.9, [1200], 36)
    staged = {
        "id": "matcher-cascade",
        "series": "matcher-cascade",
        "role": "cascade",
        "label": "Matcher, then Reranker",
    }
    cascade = CombinedPoint(
        **dict(teacher) | staged | {"members": [matcher.id, teacher.id], "bundle": "bundles/cascade"}
    )
    figures = metrics(0.9).model_copy(update={"ndcg10": 0.5 + gain.ndcg10, "mrr": 0.6, "recall10": 0.7})
    shared = dict.fromkeys(("dev", "test", "bundle_dev", "bundle_test"), figures)
    curve = [AtDepth(depth=1, dev=0.5, test=0.5), AtDepth(depth=25, dev=0.5 + gain.ndcg10, test=0.5 + gain.ndcg10)]
    ranked = {"fits": True, "from_first_stage": {"dev": gain, "test": gain}, "by_depth": curve, **shared}
    points = [
        point.model_copy(update=ranked | {"depths": depths, "p95_ms": took})
        for point, depths, took in ((teacher, [30], 270), (matcher, [100], 28), (cascade, [100, 25], 280))
    ]
    dev, test = (FirstStageSplit(queries=queries, judged=own, ndcg10=0.5, mrr=0.5, recall10=0.6) for own in judged)
    first_stage = FirstStageResult(name="BM25", documents=9000, dev=dev, test=test)
    return study(points, recommended, task="search", presenter="search", criterion="ndcg10", first_stage=first_stage)


def all_failed() -> Results:
    return study([], None, failures=[Failure(model="minilm", step="train", reason="The disk is full.")])


def awkward() -> Results:
    """Every name that a user controls holds something that one of the formats would interpret."""
    teacher = variants_of("own", AWKWARD, "teacher", 0.85, [90, 95, 200], 90)
    results = study(teacher, "own-int8", notes=[AWKWARD], failures=[Failure(model="b", step="train", reason=AWKWARD)])
    miss = Miss(similarity="low", row=1, gold=0, predicted=4, sentences=(AWKWARD, "-2 mg;\n@home"))
    data = results.data.model_copy(update={"name": AWKWARD, "warnings": [AWKWARD], "model_labelled": False})
    return edited(results, "own-int8", misses=[miss]).model_copy(update={"data": data})


def recommendation(results: Results) -> str:
    return presenter_of(results).advice().sentence


def cautions(results: Results) -> list[str]:
    presenter = presenter_of(results)
    return [*presenter.all_doubts(), *presenter.grounds()]


def before_after(results: Results) -> BeforeAfter | None:
    return presenter_of(results).before_after()


def tables(results: Results) -> list[Table]:
    return presenter_of(results).tables()


def pair_chart(results: Results, only: set[str] | None = None) -> Chart:
    return presenter_of(results).charts(only)[0]
