"""What a report opens with: the bundle to deploy, and what to know before trusting that."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from clinsim.evaluation.criteria import CRITERIA
from clinsim.evaluation.verdict import CHANCE, CLINICAL_LOSS, TOLERATED_LOSS
from clinsim.report.formatting import (
    amount,
    amount_range,
    count,
    counted,
    difference,
    difference_range,
    milliseconds,
    one_line,
    percent,
    score,
)
from clinsim.report.ladders import find, student_of, teacher_of
from clinsim.report.search_advice import UNTESTED, search_cautions, search_command, search_verdict
from clinsim.report.wording import wording
from clinsim.results import Margin, Point, Results
from clinsim.rungs import FAIR_RUNG

MODEL_LABELLED = "This data is model-written and model-labelled, so accuracy on it is no evidence of real accuracy."
BELOW_CHANCE = " only with care, since every bundle that fits is below chance on clinical probes"
SHARED_CORE = (
    "The core was shared while reranking was timed, so the candidate counts are too low and the verdict may be wrong. "
    "Repeat the command on an idle machine: it redoes only the timing."
)


@dataclass(frozen=True)
class Advice:
    """One sentence, in two parts so that a page can set the verdict large."""

    verdict: str
    grounds: str
    point: Point | None  # the recommended point, or the fastest bundle when nothing fits
    fits: bool
    doubted: bool = False  # it fits, but does worse than guessing on the probes

    @property
    def sentence(self) -> str:
        return f"{self.verdict}: {self.grounds}"


def recommendation(results: Results) -> str:
    """The sentence that opens the report: which bundle to deploy and why, or that nothing fits."""
    return advise(results).sentence


def advise(results: Results) -> Advice:
    if results.first_stage:
        verdict, grounds, point = search_verdict(results, results.first_stage)
        return Advice(verdict, grounds, point, fits=point is not None)
    budget = milliseconds(results.budget_ms)
    if chosen := find(results, results.recommended):
        facts = [f"has a test {wording(results).pearson} of {_accuracy(chosen)}", f"{_reach(chosen)} in {budget}"]
        facts[-1] += f" ({count(results.candidates)} required)"
        if (tested := chosen.bundle_test).query_spearman is not None and tested.top_hit is not None:
            facts[0] += (
                f" (Spearman within a query {score(tested.query_spearman)}; "
                f"the same top hit in {percent(tested.top_hit)})"
            )
        if speed := _speed_against_teacher(results, chosen):
            facts.append(speed)
        grounds = f"this model, {one_line(chosen.label)}, {', '.join(facts[:-1])} and {facts[-1]}."
        doubted = bool(results.verdict and results.verdict.below_chance)
        headline = f"Deploy {one_line(chosen.id)}{BELOW_CHANCE * doubted}"
        return Advice(headline, grounds, chosen, fits=True, doubted=doubted)
    nearest = _fastest_bundle(results)
    if nearest is None:
        return Advice("Nothing fits", "the run made no bundle to deploy.", None, fits=False)
    spare = "" if nearest.fits is None else " with a tenth to spare"
    grounds = (
        f"no bundle reranks {counted(results.candidates, 'candidate')} in {budget}{spare}; the nearest is "
        f"{one_line(nearest.id)}, {one_line(nearest.label)}, which {_reach(nearest)} "
        f"with a test {wording(results).pearson} of {_accuracy(nearest)}."
    )
    return Advice("Nothing fits", grounds, nearest, fits=False)


def cautions(results: Results) -> list[str]:
    """What stands beside the verdict: how dev chose, and whatever should make a reader doubt it."""
    chosen = find(results, results.recommended)
    best = find(results, results.verdict.best if results.verdict else results.best_fitting)
    lines = [SHARED_CORE] if results.core_shared else []
    if results.first_stage:
        lines += search_cautions(results, results.first_stage)
    if chosen is None or best is None:
        return lines
    if chosen.role == "control" and (student := student_of(results, chosen)):
        what = "The cross-encoder added" if student.assistant_control == chosen.series else "Distillation bought"
        lines.append(f"{what} nothing here: the control of {one_line(student.series)} is the model to deploy.")
    verdict, title = results.verdict, "nDCG@10" if results.first_stage else CRITERIA[results.criterion].title
    dev = (
        f"{results.first_stage.dev.queries:,} queries"
        if results.first_stage
        else counted(results.data.rows["dev"], "pair")
    )

    def against(other: Point, margin: Margin | None, whose: str = "its") -> str:
        own, theirs = (score(getattr(point.bundle_dev, results.criterion)) for point in (chosen, other))
        gap = f" ({difference(margin.difference)}; 95% interval {difference_range(margin.interval)})" if margin else ""
        return f"{whose} dev {title} is {own} against {theirs}{gap}"

    right = chosen.dev_probes_right
    if verdict and verdict.from_passed_over and (passed := find(results, verdict.from_passed_over.against)):
        share = passed.dev_probes_right or 0.0
        reason = "below chance" if share < CHANCE else f"and its conflict head costs at most {CLINICAL_LOSS} on dev"
        lines.append(
            f"{one_line(passed.id)} is the best on dev, but it ranks {percent(share)} of the dev probes rightly, "
            f"{reason}. This one ranks {percent(right or 0.0)}, and {against(passed, verdict.from_passed_over)}."
        )
    if verdict and right is not None and right < CHANCE:
        lines.append(
            f"It ranks {percent(right)} of the dev probes rightly, where guessing gets 50%: it often scores a "
            "changed negation, dose, side or drug above a paraphrase."
        )
    if verdict is None and chosen.id != best.id:  # a run from before verdicts had grounds
        lines.append(f"{one_line(best.id)} also fits, and dev did not tell them apart: {against(best, None)}.")
    elif chosen.id != best.id and verdict:
        rank = "the best of the rest" if verdict.from_passed_over else "the best on dev"
        lines.append(
            f"It is faster or smaller than {one_line(best.id)}, {rank}, and at most {TOLERATED_LOSS} worse: "
            f"{against(best, verdict.from_best)}."
        )
    if verdict and verdict.from_rival and (rival := find(results, verdict.from_rival.against)):
        opening = "The next model that fits is"
        if verdict.undecided:
            opening = f"Dev, at {dev}, is too small to choose between it and"
        if verdict.undecided or rival.id != best.id:
            figures = against(rival, verdict.from_rival, whose="the recommended bundle's")
            lines.append(f"{opening} {one_line(rival.id)}: {figures}.")
    return lines


def search_warning(results: Results, bundle: Path | None, program: str = "distill") -> tuple[str, str] | None:
    """For a bundle that was never measured as a reranker: what to say, and the command that measures it."""
    return (UNTESTED, search_command(bundle, program)) if bundle and not results.first_stage else None


def score_command(bundle: Path, program: str = "distill") -> str:
    path = f"./{bundle}" if str(bundle).startswith("-") else str(bundle)  # or it would be read as a flag
    return f'{shlex.quote(program)} score {shlex.quote(path)} --pair "No chest pain." "Denies chest pain."'


def _fastest_bundle(results: Results) -> Point | None:
    # A control is its student's network, so only timing noise could put it ahead.
    bundles = [point for point in results.points if point.bundle and not student_of(results, point)]
    return max(
        bundles,
        key=lambda point: point.pairs_in_budget if point.rerank_in_budget is None else point.rerank_in_budget,
        default=None,
    )


def _accuracy(point: Point) -> str:
    """The bundle's own score, since that seed is the one that gets deployed."""
    if point.bundle_test.pearson is None:
        return "no value (its scores are constant)"
    own = score(point.bundle_test.pearson)
    return own if len(point.seeds) == 1 else f"{own} (mean of {len(point.seeds)} seeds: {score(point.test.pearson)})"


def _reach(point: Point) -> str:
    if point.rerank_in_budget is None:
        return f"scores {amount(point.pairs_in_budget)} pairs"
    return f"reranks {counted(point.rerank_in_budget, 'candidate')}"


def _speed_against_teacher(results: Results, point: Point) -> str | None:
    teacher = find(results, point.speedup.against) if point.speedup else teacher_of(results, point)
    if teacher is None or teacher.id == point.id or teacher.pairs_in_budget <= 0:
        return None
    within = f" ({amount_range(point.speedup.interval)})" if point.speedup else ""
    times = f"runs {amount(point.pairs_in_budget / teacher.pairs_in_budget)}{within} times as fast as"
    form = "in PyTorch" if teacher.variant == FAIR_RUNG else f"at its {teacher.variant} rung"
    if teacher.series == point.series:
        return f"{times} the same teacher {form}"
    return f"{times} the teacher, {one_line(teacher.label)}, {form}"
