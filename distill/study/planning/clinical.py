"""The rows of `VARIANT_STEPS` that make a bundle heed conflicts: first with rules, and then with a verifier."""

from collections.abc import Iterator
from random import Random
from typing import Any

from clinsim.clinical.head import USUAL_STRICTNESS as HEAD_STRICTNESS
from clinsim.data import Pairs
from clinsim.runtime.clinical import read_own_lists
from clinsim.runtime.verified import USUAL_STRICTNESS as VERIFIER_STRICTNESS
from clinsim_torch.checkpoints.bundle_folder import BundleFolder
from clinsim_torch.checkpoints.catalog import VERIFIER
from distill.config import settings_of, wants_clinical, wants_verifier
from distill.points import APPROXIMATE
from distill.settings import ClinicalSettings
from distill.study.planning.starts import VERIFIER_START
from distill.study.planning.tree import Node, Plan
from distill.study.steps.clinical import AddBuiltInHead, AddConflictHead, FitConflictHead, StrictBundle, built_in_digest
from distill.study.steps.verifying import AddVerifier, PrepareVerifier, VerifyPairs
from distill.transfer.contrasts.clinical import written_keys


def add_conflict_head(plan: Plan, parent: Node) -> Iterator[Node]:
    """For each of a student's bundles, and the last of a teacher or a pruned size."""
    if plan.config.compress or not (wants_clinical(plan.config) and parent.models[0].is_bundle):
        return
    role, is_last = parent.series.role, parent is parent.series.last
    if plan.measures(parent) if role == "student" else role in ("teacher", *APPROXIMATE) and is_last:
        yield from _with_conflict_head(plan, parent)


def add_verifier(plan: Plan, parent: Node) -> Iterator[Node]:
    """For the last bundle of each series that has a conflict head."""
    heeds = parent.series.role == "clinical" or _clinical_already(parent)
    if heeds and parent is parent.series.last and not plan.config.compress:
        yield from _with_verifier(plan, parent)


def additions_to(plan: Plan, chosen: Node) -> list[Node]:
    """What `distill compress` was asked to add to the bundle that it chose. The last is the one to deploy."""
    clinical = list(_with_conflict_head(plan, chosen)) if wants_clinical(plan.config) else []
    return [*clinical, *_with_verifier(plan, clinical[0] if clinical else chosen)]


def _clinical_already(node: Node) -> BundleFolder | None:
    start = node.models[0].training.start
    given = node.series.role == "teacher" and isinstance(start, BundleFolder) and start.manifest.clinical
    return start if given and isinstance(start, BundleFolder) else None


def _choice(plan: Plan, given: float | None, usual: float) -> dict[str, Any]:
    """The fields of a `StrictBundle`. With no labels, dev holds a model to its teacher, and would choose 0."""
    labelled = plan.task.has_labels
    return {
        "dev": plan.data.dev if labelled else Pairs(()),
        "criterion": plan.task.criterion.name,
        "probes": plan.inputs.side_tests.dev_triples if labelled else (),
        "strictness": usual if given is None and not labelled else given,
        "max_drop": settings_of(plan.config, "clinical").max_drop,
    }


def _with_conflict_head(plan: Plan, parent: Node) -> Iterator[Node]:
    source, lexicon = parent.series, plan.inputs.word_lists
    if _clinical_already(parent):
        if lexicon:
            plan.note(f"{source.label} has word lists already, which it keeps. Give its plain bundle for --lexicon.")
        return
    plan.note(
        "A model with a conflict head is the same network, with rules that spell out abbreviations and find "
        "conflicts. What it gains on the probes is owed to those rules and that head, and none of it to distillation."
    )
    series = plan.branch(source, "clinical", role="clinical", label=f"{source.label}, with a conflict head")
    choice = _choice(plan, settings_of(plan.config, "clinical").strictness, HEAD_STRICTNESS)
    models: list[StrictBundle] = []
    for seed, model in enumerate(parent.models):
        given: dict[str, Any] = {"below": model, "title": f"Add the conflict head to {parent.id}, seed {seed}"}
        given |= choice
        if source.role == "student":
            models.append(AddConflictHead(head=_own_head(plan, parent, seed), **given))
        else:
            scale = plan.data.scale if plan.task.has_labels else None
            models.append(AddBuiltInHead(scale=scale, lexicon=lexicon, built_in=built_in_digest(), **given))
    yield parent.child(parent.variant, models, step="conflict head", series=series)


def _own_head(plan: Plan, parent: Node, seed: int) -> FitConflictHead:
    """A student's bundles share one, which is trained on the first."""
    settings: ClinicalSettings = settings_of(plan.config, "clinical")
    first = next(one for one in parent.series.variants.values() if one.models[0].is_bundle and plan.measures(one))
    train = plan.data.train
    # Only those that a written triple has, so that naming more probes does not train the head again for nothing.
    own_probes = (plan.inputs.side_tests.keys - plan.transfer.held_out) & written_keys()
    return FitConflictHead(
        model=first.models[seed],
        transfer=plan.transfer,
        probe_keys=own_probes or None,
        gold=train.take(Random(0).sample(range(len(train)), min(len(train), settings.gold_pairs))),
        scale=plan.data.scale,
        written_triples=settings.written_triples,
        rule_made_triples=settings.rule_made_triples,
        lexicon=plan.inputs.word_lists,
        built_in=built_in_digest(),
        title=f"Train the conflict head of {parent.series.name}-clinical, seed {seed}",
    )


def _with_verifier(plan: Plan, parent: Node) -> Iterator[Node]:
    if not wants_verifier(plan.config):
        return
    if (start := plan.inputs.starts.get(VERIFIER_START)) is None:
        plan.note(f"There is no verified bundle, since {VERIFIER} cannot be had here. `distill fetch` gets it.")
        return
    plan.note(
        f"A verified model is the same network with the rules and an inference model, {start.label}, which reads the "
        "pairs that share a topic. Its speed in pairs counts all of those, and its reranking the ten best."
    )
    own = _clinical_already(parent)
    source = parent.series if own or not parent.parent else parent.parent.series
    series = plan.branch(source, "verified", role="verified", label=f"{source.label}, verified")
    verifier = PrepareVerifier(start.checkpoint, start.label, title="Export and quantize the verifier")
    lexicon = read_own_lists(own.folder) if own else plan.inputs.word_lists
    asked = {"dev": plan.data.dev.texts, "test": plan.data.test.texts, **plan.inputs.side_tests.bundle_pairs}
    read = tuple(
        VerifyPairs(verifier, pairs, lexicon, built_in_digest(), title=f"Read {name} with the verifier")
        for name, pairs in asked.items()
    )
    choice = _choice(plan, settings_of(plan.config, "clinical").verified_strictness, VERIFIER_STRICTNESS)
    models = (
        AddVerifier(
            below=model,
            verifier=verifier,
            read=read,
            has_labels=plan.task.has_labels,
            **choice,
            title=f"Add the verifier to {parent.id}, seed {seed}",
        )
        for seed, model in enumerate(parent.models)
    )
    yield parent.child(parent.variant, models, step="verifier", series=series)
