"""What every report opens with. A task's presenter says all that differs between tasks, and no other code asks."""

import math
import shlex
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from clinsim.display import one_line
from clinsim.evaluation.probes import NOTES, PLAIN
from distill.analysis.verdict import (
    CHANCE,
    CLINICAL_LOSS,
    PROBE_LOSS,
)
from distill.points import (
    Point,
    StudentPoint,
    by_series,
    teacher_of,
)
from distill.report import formatting as fmt
from distill.report import speedup
from distill.report.chart import Chart
from distill.report.formatting import amount, counted, percent
from distill.report.table import Table
from distill.results import TOLERATED_LOSS, Margin, Results

_RECOMMENDEDS = "the recommended bundle's"
SHARED_CORE = (
    "The core was shared while reranking was timed, so the candidate counts are too low and the verdict may be wrong. "
    "Repeat the command on an idle machine: it redoes only the timing."
)
_PROBES = {PLAIN: "clinical probes", NOTES: "probes worded as notes"}
_MOST_CAUTIONS = 3
_SPEED_GAP = 0.05
_SAME_SIZE_MB = 0.001  # twins' labels differ by a few bytes, and their int8 methods by several kilobytes
_GUARDED = "Each trained model gets the fastest int8 that keeps its own quality on dev."
CLINICAL_TERMS = [
    "A probe is a sentence, a paraphrase of it, and a version whose clinical meaning differs, as by a negation or a "
    "dose. A model is right if it scores the paraphrase higher. Guessing gets 50%.",
    "A conflict head lowers a model's score where rules find that two texts disagree.",
    "A verified bundle also has an inference model, which reads the pairs that share a topic, best first.",
]
_TERMS = [
    "A teacher is the accurate, slow model. A student is a small one that is trained to copy it: that is distillation.",
    "A bundle is the folder to deploy. It needs no PyTorch.",
    "A variant is one form of a model: in PyTorch, exported to ONNX, or quantized to 8-bit integers.",
    "A pruned model has lost attention heads and feed-forward units, and the rest were refitted with no training.",
    "A control is a student's network trained with no teacher. The gap between the two is what distillation bought.",
    *CLINICAL_TERMS,
    "A stand-in is a public checkpoint used where the real one could not be had. It has its speed, not its quality.",
    "Dev data chooses among models. Test data chooses nothing, and gives the figures to quote.",
]


@dataclass(frozen=True)
class Advice:
    """One sentence, in two parts so that a page can set the verdict large."""

    verdict: str
    grounds: str
    point: Point | None  # the recommended point, or the fastest bundle when nothing fits
    fits: bool
    doubted: bool = False  # it fits, but is below chance on the probes, or was chosen with no judgments

    @property
    def sentence(self) -> str:
        return f"{self.verdict}: {self.grounds}"


@dataclass(frozen=True)
class Caution:
    """Something that a reader should act on before deploying, with the command if there is one."""

    text: str
    command: str | None = None


@dataclass(frozen=True)
class Fact:
    """A row of the first screen, which sets the teacher beside the recommended bundle."""

    name: str
    before: str
    after: str
    change: str = ""
    sign: int = 0  # 1 is a gain and -1 a loss
    phrase: str = ""  # the change, in words


@dataclass(frozen=True)
class BeforeAfter:
    before: Point
    after: Point
    facts: list[Fact]

    @property
    def gained(self) -> str:
        return self._listed(1) or "nothing that this study measured."

    @property
    def given_up(self) -> str:
        return self._listed(-1) or "nothing that this study measured."

    def _listed(self, sign: int) -> str:
        phrases = "; ".join(fact.phrase for fact in self.facts if fact.sign == sign and fact.phrase)
        return phrases and f"{phrases}."


@dataclass(frozen=True)
class TerminalTable:
    headers: list[str]
    rows: list[tuple[str, Point | None, list[str]]]  # the model's name where its rows start, a point, and its cells


class Presenter(ABC):
    figure: str  # the field of `Metrics` by which two runs are compared on test
    test_title: str  # what that is called
    criterion_title: str  # what chose on dev
    dev_size: str
    data_size: str
    depends_on_machine = False  # whether that figure does
    terms: Sequence[str] = _TERMS

    def __init__(self, results: Results) -> None:
        self.results, self.chosen = results, results.find(results.recommended)
        self.budget = fmt.milliseconds(results.budget_ms)

    @abstractmethod
    def advice(self) -> Advice:
        """Which bundle to deploy and why, or that nothing fits."""

    @abstractmethod
    def doubts(self) -> Iterator[str]:
        """What a reader should act on before trusting the verdict, the gravest first. The rest is for `grounds`."""

    @abstractmethod
    def facts(self, before: Point, after: Point) -> Iterator[Fact]:
        """The changes in quality and speed from the teacher to the recommended bundle."""

    @abstractmethod
    def charts(self, only: Collection[str] | None = None) -> list[Chart]:
        """With `only`, of just those points."""

    @abstractmethod
    def tables(self) -> list[Table]:
        """In reading order. Those that do not apply have no rows."""

    @abstractmethod
    def terminal_table(self) -> TerminalTable: ...

    @abstractmethod
    def method(self) -> list[str]: ...

    @abstractmethod
    def card(self, point: Point) -> dict[str, str]:
        """The figures on a bundle's card."""

    def speedup_stages(self) -> list[speedup.Stage]:
        return []

    def bands(self, only: Collection[str] | None = None) -> Figure | None:
        return None

    def next_check(self, bundle: Path, program: str) -> Caution | None:
        """What this study could not measure, and the command that does."""
        return None

    def before_after(self) -> BeforeAfter | None:
        """Every figure is of the seed that was kept, since that is what gets deployed."""
        points, after = self.results.points, self.chosen
        if after is None:
            return None
        before = teacher_of(points, after) or by_series(points)[after.series][0]
        if before.id == after.id:
            return None
        probes = _probes([before, *by_series(points)[before.series]], after)
        return BeforeAfter(before, after, [*self.facts(before, after), _size(before, after), *probes])

    def cautions(self, folder: Path = Path(), program: str = "distill") -> tuple[list[Caution], list[Caution]]:
        """The few that stand beside the verdict, and the rest."""
        point = self.advice().point
        check = self.next_check(folder / point.bundle, program) if point and point.bundle else None
        every = [*map(Caution, self.all_doubts()), *filter(None, [check])]
        return every[:_MOST_CAUTIONS], every[_MOST_CAUTIONS:]

    def all_doubts(self) -> list[str]:
        lines = [SHARED_CORE] if self.results.core_shared else []
        if self.chosen and (right := self.chosen.dev_probes_right) is not None and right < CHANCE:
            lines.append(
                f"It ranks {percent(right)} of the dev probes rightly, where guessing gets 50%: it often scores a "
                "changed negation, dose, side or drug above a paraphrase. Do not use it where those matter."
            )
        return [*lines, *self.doubts()]

    def _addition(self) -> list[str]:
        verdict = self.results.verdict
        if not (self.chosen and verdict and verdict.added_to):
            return []
        what = "rules and the verifier" if self.chosen.role == "verified" else "rules"
        return [f"It is {one_line(verdict.added_to)} with the {what} that you asked for. That bundle was chosen first."]

    def grounds(self) -> list[str]:
        """How dev chose the recommended bundle."""
        results, chosen, verdict = self.results, self.chosen, self.results.verdict
        if not (chosen and verdict):
            return []
        best, lines = results.point(verdict.best), []
        if verdict.added_to:
            lines, chosen = self._addition(), results.point(verdict.added_to)
        if isinstance(student := results.student_of(chosen), StudentPoint):
            what = "The cross-encoder added" if student.assistant_control == chosen.series else "Distillation bought"
            lines.append(f"{what} nothing here: the control of {one_line(student.series)} is the model to deploy.")

        def against(other: Point, margin: Margin | None, whose: str = "its") -> str:
            own, theirs = (fmt.score(getattr(point.bundle_dev, results.criterion)) for point in (chosen, other))
            gap = (
                f" ({fmt.difference(margin.difference)}; 95% interval {fmt.difference_range(margin.interval)})"
                if margin
                else ""
            )
            return f"{whose} dev {self.criterion_title} is {own} against {theirs}{gap}"

        right = chosen.dev_probes_right
        if verdict.from_passed_over and (passed := results.find(verdict.from_passed_over.against)):
            share = passed.dev_probes_right or 0.0
            reason = "below chance" if share < CHANCE else f"and its conflict head costs at most {CLINICAL_LOSS} on dev"
            if chosen.role == "verified" and share >= CHANCE:
                reason = f"and has no verifier, which is worth up to {PROBE_LOSS} on dev"
            lines.append(
                f"{one_line(passed.id)} is the best on dev, but it ranks {percent(share)} of the dev probes rightly, "
                f"{reason}. This one ranks {percent(right or 0.0)}, and {against(passed, verdict.from_passed_over)}."
            )
        if verdict.from_above_chance and (sound := results.find(verdict.from_above_chance.against)):
            lines.append(
                f"{one_line(sound.id)} also fits and ranks {percent(sound.dev_probes_right or 0.0)} of them "
                f"rightly, but the probes may cost at most {PROBE_LOSS} on dev: "
                f"{against(sound, verdict.from_above_chance, whose=_RECOMMENDEDS)}."
            )
        if chosen.id != best.id and not verdict.from_best:
            lines.append(f"{one_line(best.id)} also fits, and dev did not tell them apart: {against(best, None)}.")
        elif chosen.id != best.id:
            rank = "the best of the rest" if verdict.from_passed_over else "the best on dev"
            lines.append(
                f"It is faster or smaller than {one_line(best.id)}, {rank}, and at most {TOLERATED_LOSS} worse: "
                f"{against(best, verdict.from_best)}."
            )
        if verdict.from_rival and (rival := results.find(verdict.from_rival.against)):
            opening = "The next model that fits is"
            if verdict.undecided:
                opening = f"Dev, at {self.dev_size}, is too small to choose between it and"
            if verdict.undecided or rival.id != best.id:
                figures = against(rival, verdict.from_rival, whose=_RECOMMENDEDS)
                lines.append(f"{opening} {one_line(rival.id)}: {figures}.")
        return lines


def score_command(bundle: Path, program: str = "distill") -> str:
    path = f"./{bundle}" if str(bundle).startswith("-") else str(bundle)  # or it would be read as a flag
    return f'{shlex.quote(program)} score {shlex.quote(path)} --pair "No chest pain." "Denies chest pain."'


def quality_fact(name: str, words: str, before: float | None, after: float | None) -> Fact:
    if before is None or after is None:
        return Fact(name, fmt.score(before), fmt.score(after))
    change = round(after, 3) - round(before, 3)  # so that the figures shown add up
    phrase = f"{abs(change):.3f} of {words} ({fmt.score(before)} to {fmt.score(after)})"
    return Fact(name, fmt.score(before), fmt.score(after), f"{change:+.3f}", sign_of(round(change, 3)), phrase)


def _size(before: Point, after: Point) -> Fact:
    sizes = [f"{fmt.amount(point.size_mb)} MB" for point in (before, after)]
    share = after.size_mb / before.size_mb
    change = f"{fmt.ratio(1 / share)} smaller" if share < 1 else f"{fmt.ratio(share)} larger"
    sign = sign_of(round(1 - share, 2))
    return Fact("Size", sizes[0], sizes[1], change if sign else "none", sign, f"a model {change}")


def _probes(variants: Sequence[Point], after: Point) -> Iterator[Fact]:
    """Only bundles are scored on the user's probes, so there a teacher is shown by its first one."""
    for probe_set in after.probes_by_set:
        words = _PROBES.get(probe_set, f"probes of {one_line(probe_set)}")
        before = next((one for one in variants if probe_set not in _PROBES and one.probed(probe_set)), variants[0])
        old, new = (
            1 - one.bundle_wrong / one.count if (one := at.probed(probe_set)) else None for at in (before, after)
        )
        if old is not None and new is not None:
            points, shown = round(100 * new) - round(100 * old), (percent(old), percent(new))
            phrase = f"{fmt.counted(abs(points), 'point')} on {words} ({shown[0]} to {shown[1]} right)"
            sign = (
                min(sign_of(points), 0) if new < CHANCE else sign_of(points)
            )  # a rise that ends below a coin is no gain
            name = f"{words[0].upper()}{words[1:]} right (a guess: {percent(CHANCE)})"
            change = ("+" if points > 0 else "-") + fmt.counted(abs(points), "point")
            yield Fact(name, *shown, change if points else "none", sign, phrase)


def sign_of(change: float) -> int:
    return (change > 0) - (change < 0)


@dataclass(frozen=True)
class Remarks:
    name: str
    title: str
    items: list[str]


def remarks(presenter: Presenter) -> list[Remarks]:
    results = presenter.results
    later = [f"{one.text} {one.command or ''}".strip() for one in presenter.cautions()[1]]
    sections = [
        Remarks("failures", "Failures", failures(results)),
        Remarks("grounds", "About the choice", [*later, *presenter.grounds()]),
        Remarks("data-warnings", "Data warnings", results.data.warnings),
        Remarks("notes", "Notes", [*results.notes, *speed_gaps(results)]),
        Remarks("terms", "Terms", list(presenter.terms)),
        Remarks("machine", "Machine", _machine(results)),
        Remarks("method", "Method", presenter.method()),
    ]
    return [Remarks(each.name, each.title, [one_line(item) for item in each.items]) for each in sections if each.items]


def failures(results: Results) -> list[str]:
    return [one_line(f"{failure.model} failed at {failure.step}: {failure.reason}") for failure in results.failures]


def speed_gaps(results: Results) -> list[str]:
    """A student and its control are one network, so a clear gap between their speeds needs a reason."""
    lines = []
    for point in (one for one in results.points if isinstance(one, StudentPoint)):
        for change in filter(None, (point.from_control, point.from_assistant_control)):
            twin, interval = results.find(change.against), change.speed_interval
            if twin and interval and abs(math.log(change.speed)) > _SPEED_GAP and not interval[0] <= 1 <= interval[1]:
                lines.append(
                    f"{point.id} and {twin.id} are one network, but score {amount(point.pairs_in_budget)} and "
                    f"{amount(twin.pairs_in_budget)} pairs. {_gap_reason(point, twin)}"
                )
    return lines


def _gap_reason(point: Point, twin: Point) -> str:
    if point.quantization != twin.quantization and point.quantization and twin.quantization:
        return f"The first is {point.quantization}, and the second {twin.quantization}. {_GUARDED}"
    if point.variant == "int8" and abs(point.size_mb - twin.size_mb) > _SAME_SIZE_MB:
        return f"Their sizes show that they were quantized in different ways. {_GUARDED}"
    return "They run the same operations, so that gap is the timing's own error."


def failure_notice(results: Results) -> str | None:
    if not results.failures:
        return None
    return f"{counted(len(results.failures), 'step')} failed, so this comparison is incomplete."


def byline(presenter: Presenter) -> str:
    results = presenter.results
    commit = f", commit {results.commit}" if results.commit else ""
    return one_line(
        f"Data: {results.data.name} ({presenter.data_size}) · {results.effort} effort · {results.created} · "
        f"clinsim {results.version}{commit}"
    )


def _machine(results: Results) -> list[str]:
    machine = results.machine
    vnni = {True: ", with VNNI (int8 instructions)", False: ", without VNNI (int8 instructions)", None: ""}
    versions = ", ".join(f"{name} {version}" for name, version in sorted(machine.versions.items()))
    lines = [f"{machine.cpu}, {counted(machine.cores, 'core')}{vnni[machine.vnni]}", machine.system, versions]
    return [line for line in lines if line]
