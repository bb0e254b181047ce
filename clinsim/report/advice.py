"""What a report opens with: the bundle to deploy, and what to know before trusting that."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from clinsim.report.formatting import amount, count, counted, milliseconds, one_line, score
from clinsim.report.ladders import find, full_label, student_of, teacher_of
from clinsim.results import Point, Results

MODEL_LABELLED = "This data is model-written and model-labelled, so accuracy on it is no evidence of real accuracy."


@dataclass(frozen=True)
class Advice:
    """One sentence, in two parts so that a page can set the verdict large."""

    verdict: str
    grounds: str
    point: Point | None  # the recommended point, or the fastest bundle when nothing fits
    fits: bool

    @property
    def sentence(self) -> str:
        return f"{self.verdict}: {self.grounds}"


def recommendation(results: Results) -> str:
    """The sentence that opens the report: which bundle to deploy and why, or that nothing fits."""
    return advise(results).sentence


def advise(results: Results) -> Advice:
    budget = milliseconds(results.budget_ms)
    if chosen := find(results, results.recommended):
        facts = [f"has a test Pearson of {_accuracy(chosen)}", f"{_reach(chosen)} in {budget}"]
        facts[-1] += f" ({count(results.candidates)} required)"
        if speed := _speed_against_teacher(results, chosen):
            facts.append(speed)
        grounds = f"this model, {one_line(chosen.label)}, {', '.join(facts[:-1])} and {facts[-1]}."
        return Advice(f"Deploy {one_line(chosen.id)}", grounds, chosen, fits=True)
    nearest = _fastest_bundle(results)
    if nearest is None:
        return Advice("Nothing fits", "the run made no bundle to deploy.", None, fits=False)
    grounds = (
        f"no bundle reranks {counted(results.candidates, 'candidate')} in {budget}; the nearest is "
        f"{one_line(nearest.id)}, {one_line(nearest.label)}, which {_reach(nearest)} "
        f"with a test Pearson of {_accuracy(nearest)}."
    )
    return Advice("Nothing fits", grounds, nearest, fits=False)


def tie_break(results: Results) -> str | None:
    """Says why the most accurate bundle that fits was passed over, if it was."""
    chosen, best = find(results, results.recommended), find(results, results.best_fitting)
    if chosen is None or best is None or chosen.id == best.id:
        return None
    return (
        f"{one_line(best.id)}, {full_label(results, best)}, also fits and scores {score(best.bundle_dev.pearson)} on "
        f"dev against {score(chosen.bundle_dev.pearson)}. Dev cannot tell the two apart, so the faster is recommended."
    )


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
    teacher = teacher_of(results, point)
    if teacher is None or teacher.id == point.id or teacher.pairs_in_budget <= 0:
        return None
    times = f"runs {amount(point.pairs_in_budget / teacher.pairs_in_budget)} times as fast as"
    form = "in PyTorch" if teacher.variant == "torch" else f"at its {teacher.variant} rung"
    if teacher.series == point.series:
        return f"{times} the same teacher {form}"
    return f"{times} the teacher, {one_line(teacher.label)}, {form}"
