"""Plans a student's clinical series: its own finished bundles, with word lists and a conflict head added."""

from dataclasses import replace
from random import Random

from clinsim.results import Variant
from distill.config import StudyConfig, settings_of
from distill.study.planning.draft import Draft
from distill.study.planning.series import Series, scored_series
from distill.study.planning.starts import Start
from distill.study.steps.clinical import AddConflictHead, ClinicalSettings, FitConflictHead, built_in_digest
from distill.study.steps.transfer import MakeTransferSet
from distill.tasks.task import Task
from distill.transfer.contrasts.clinical import written_keys

_NOTE = (
    "A model with a conflict head is its student, unchanged, with rules that spell out abbreviations and find "
    "conflicts. What it gains on the probes is owed to those rules and that head, and none of it to distillation."
)


def is_clinical(config: StudyConfig, task: Task) -> bool:
    """Where a teacher's scores are the truth, a penalty only departs from them, so it must be asked for."""
    return bool(task.has_labels or config.lexicon) if config.clinical is None else config.clinical


def clinical_series(draft: Draft, student: Series, start: Start, transfer: MakeTransferSet) -> list[Series]:
    """The one series, or none where the study or the student has no use for it."""
    bundles = {
        variant: [step.model for step in steps] for variant, steps in student.rungs.items() if steps[0].model.is_bundle
    }
    if not (bundles and is_clinical(draft.config, draft.task)):
        return []
    name, data, sides = f"{student.name}-clinical", draft.data, draft.inputs.side_tests
    settings: ClinicalSettings = settings_of(draft.config, "clinical")
    gold = data.train.take(Random(0).sample(range(len(data.train)), min(len(data.train), settings.gold_pairs)))
    # Only those that a written triple has, so that naming more probes does not train the head again for nothing.
    own_probes = (sides.keys - transfer.held_out) & written_keys()
    heads = [
        FitConflictHead(
            *(model, transfer, own_probes or None, gold, data.scale),
            *(settings.written_triples, settings.rule_made_triples, draft.inputs.word_lists, built_in_digest()),
            title=f"Train the conflict head of {name}, seed {seed}",
        )
        for seed, model in enumerate(next(iter(bundles.values())))
    ]
    probes = sides.dev_triples if draft.task.has_labels else ()
    ladder: dict[Variant, list[AddConflictHead]] = {
        variant: [
            AddConflictHead(
                *(model, head, data.dev, draft.task.criterion.name, probes, settings.strictness, settings.max_drop),
                title=f"Add the conflict head to {student.name}-{variant}, seed {seed}",
            )
            for seed, (model, head) in enumerate(zip(models, heads, strict=True))
        ]
        for variant, models in bundles.items()
    }
    draft.notes.append(_NOTE)
    start = replace(start, label=f"{student.label}, with a conflict head")
    series = scored_series(name, student.model, start, "clinical", ladder, draft.inputs)
    origin = student.origin.model_copy(update={"label": start.label})
    return [replace(series, teacher=student.teacher, origin=origin, plain=student.name)]
