"""The steps that grow a model's tree of variants. A new variant is one module, and one row of `VARIANT_STEPS`."""

from collections.abc import Callable, Iterator

from distill.points import AS_PUBLISHED, FAIR_VARIANT
from distill.study.planning.clinical import add_conflict_head, add_verifier
from distill.study.planning.passages import add_token_budgets
from distill.study.planning.pruning import add_pruned_sizes
from distill.study.planning.tree import Node, Plan, Series
from distill.study.steps.bundles import Export, Quantize


def drop_padding(plan: Plan, parent: Node) -> Iterator[Node]:
    if parent.variant == AS_PUBLISHED:
        yield parent.child(FAIR_VARIANT, parent.models, step="no padding")


def export(plan: Plan, parent: Node) -> Iterator[Node]:
    if parent.variant == FAIR_VARIANT:
        name = parent.series.name
        models = (Export(model, title=f"Export {name}, seed {seed}") for seed, model in enumerate(parent.models))
        yield parent.child("onnx", models, step="ONNX")


def quantize(plan: Plan, parent: Node) -> Iterator[Node]:
    if parent.variant != "onnx":
        return
    if reason := parent.series.seeds[0].row.lacks.get("int8"):
        plan.note(f"{parent.series.label} has no int8 variant: {reason}.")
        return
    dev, max_drop = plan.task.guard_pairs(plan.data.dev), plan.task.int8_loss(plan.config)
    models = (
        Quantize(model, dev, plan.task.criterion.name, max_drop, title=f"Quantize {parent.series.name}, seed {seed}")
        for seed, model in enumerate(parent.models)
    )
    yield parent.child("int8", models, step="int8")


# Each row is offered every variant that the rows above it made, and yields the children that it gives that variant.
VARIANT_STEPS: tuple[Callable[[Plan, Node], Iterator[Node]], ...] = (
    drop_padding,
    export,
    quantize,
    add_token_budgets,
    add_pruned_sizes,
    add_conflict_head,
    add_verifier,
)


def grow(plan: Plan, root: Node) -> Series:
    """Plans the tree above `root`, and leaves in each of its series the variants that are to be measured."""
    tree = [root]
    for step in VARIANT_STEPS:
        tree += [child for parent in tree for child in step(plan, parent)]
    for node in [one for one in tree if not plan.measures(one)]:
        del node.series.variants[node.variant]
    return root.series
