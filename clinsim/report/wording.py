"""What a report calls its figures. Agreement with a teacher is never called accuracy."""

from dataclasses import dataclass

from clinsim.results import Results


@dataclass(frozen=True)
class Wording:
    quality: str
    pearson: str
    reference: str  # whose scores a model is held against


_WORDINGS = {
    "labelled": Wording("Accuracy", "Pearson", "gold"),
    "agreement": Wording("Agreement", "Pearson with the teacher", "teacher's"),
    "search": Wording("Agreement", "Pearson with the teacher", "teacher's"),
}


def wording(results: Results) -> Wording:
    return _WORDINGS[results.task]
