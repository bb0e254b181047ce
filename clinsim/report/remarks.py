"""The lists that close a report: what went wrong, what to keep in mind, and how the figures were made."""

from dataclasses import dataclass

from clinsim.evaluation.verdict import TOLERATED_LOSS
from clinsim.report.formatting import count, counted, milliseconds, one_line
from clinsim.report.search_advice import search_method, search_sizes
from clinsim.results import Results
from clinsim.rungs import RUNGS

_TERMS = [
    "A teacher is the accurate, slow model. A student is a small one that is trained to copy it: that is distillation.",
    "A bundle is the folder to deploy. It needs no PyTorch.",
    "A rung, or variant, is one form of a model: in PyTorch, exported to ONNX, or quantized to 8-bit integers.",
    "A control is a student's network trained with no teacher. The gap between the two is what distillation bought.",
    "A probe is a sentence, a paraphrase of it, and a version whose clinical meaning differs, as by a negation or a "
    "dose. A model is right if it scores the paraphrase higher. Guessing gets 50%.",
    "A conflict head lowers a student's score where rules find that two texts disagree.",
    "A stand-in is a public checkpoint used where the real one could not be had. It has its speed, not its quality.",
    "Dev data chooses among models. Test data chooses nothing, and gives the figures to quote.",
]


@dataclass(frozen=True)
class Remarks:
    name: str
    title: str
    items: list[str]


def remarks(results: Results) -> list[Remarks]:
    first_stage = results.first_stage
    sections = [
        Remarks("failures", "Failures", failures(results)),
        Remarks("data-warnings", "Data warnings", results.data.warnings),
        Remarks("notes", "Notes", results.notes),
        Remarks("terms", "Terms", _TERMS),
        Remarks("machine", "Machine", _machine(results)),
        Remarks("method", "Method", search_method(results, first_stage) if first_stage else _method(results)),
    ]
    return [Remarks(each.name, each.title, [one_line(item) for item in each.items]) for each in sections if each.items]


def failures(results: Results) -> list[str]:
    return [one_line(f"{failure.model} failed at {failure.step}: {failure.reason}") for failure in results.failures]


def failure_notice(results: Results) -> str | None:
    if not results.failures:
        return None
    return f"{counted(len(results.failures), 'step')} failed, so this comparison is incomplete."


def byline(results: Results) -> str:
    data = results.data
    rows = ", ".join(f"{count(number)} {split}" for split, number in data.rows.items())
    pairs = f"{rows} pairs, scored {data.scale[0]:g} to {data.scale[1]:g}"
    commit = f", commit {results.commit}" if results.commit else ""
    return one_line(
        f"Data: {data.name} ({search_sizes(results.first_stage) if results.first_stage else pairs}) · "
        f"{results.effort} effort · {results.created} · clinsim {results.version}{commit}"
    )


def _machine(results: Results) -> list[str]:
    machine = results.machine
    vnni = {True: ", with VNNI (int8 instructions)", False: ", without VNNI (int8 instructions)", None: ""}
    versions = ", ".join(f"{name} {version}" for name, version in sorted(machine.versions.items()))
    lines = [f"{machine.cpu}, {counted(machine.cores, 'core')}{vnni[machine.vnni]}", machine.system, versions]
    return [line for line in lines if line]


def _method(results: Results) -> list[str]:
    budget = milliseconds(results.budget_ms)
    units = "groups of test pairs" if results.data.grouped else "test pairs"
    timing = (
        "Points take short turns in shuffled rounds, counted in CPU time, and a speed is the median of a point's ratio "
        "to its round; its interval resamples the rounds. Reranking is counted by the clock."
    )
    choice = f" with a tenth to spare, or a faster or smaller one that is shown to be at most {TOLERATED_LOSS} worse"
    if any(point.pairs_interval is None for point in results.points):  # a stored run keeps the method that made it
        timing = "Points take turns over several rounds, and the median is shown."
        choice = "; of two that dev cannot tell apart, the faster"
    return [
        f"Variants: {'; '.join(f'{variant} is {rung.description}' for variant, rung in RUNGS.items())}.",
        f"Timing runs from raw text to score on one core, after warm-up. {timing} Speeds hold for this machine only.",
        f"Pairs in {budget} counts unrelated pairs, with nothing cached. Candidates reranked is the most that one "
        f"query can be scored against with a 95th percentile within {budget}.",
        f"The recommendation is the best bundle on dev among those that rerank "
        f"{counted(results.candidates, 'candidate')}{choice}. Test labels choose nothing.",
        f"Intervals are 95%, by bootstrap over {units} and over seeds, and paired for differences.",
        f"The data's fingerprint is {results.data.fingerprint}.",
    ]
