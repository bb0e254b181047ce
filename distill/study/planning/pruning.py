"""The row of `VARIANT_STEPS` that gives a transformer its pruned sizes."""

from collections.abc import Iterator

from clinsim.runtime.manifest import Pruning
from clinsim_torch.checkpoints.hub import Checkpoint
from clinsim_torch.pruning import unsupported
from distill.config import settings_of
from distill.study.planning.passages import as_read, main_selection, selecting
from distill.study.planning.tree import Node, Plan, Series
from distill.study.steps.bundles import Export, Quantize
from distill.study.steps.pruning import Prune, RankParts

_COMPRESS_FACTORS = (1.5, 2.0, 3.0, 5.0)
_LONG_TEXT_FACTORS = {"teacher": (1.5, 2.0), "passages": (2.0, 3.0)}
_READ_TOKENS = ("ranking_tokens", "repair_tokens")  # fewer in a quick study of paragraphs, which has more to measure
_STUDY_FACTORS, _QUICK_FACTORS = (2.0, 3.0, 5.0), (3.0,)
# Static int8 costs a pruned model less than pruning it further would, for the same gain in speed.
_INT8_ALLOWANCE = 2


def add_pruned_sizes(plan: Plan, parent: Node) -> Iterator[Node]:
    """Each size is a branch from the int8 bundle, which is what it is compared with. Only its own int8 is measured."""
    source = parent.series
    if parent.variant != "int8" or not (factors := _factors(plan, source)):
        return
    if reason := _obstacle(plan, source):
        plan.unpruned[source.name] = reason
        plan.note(f"{source.label} is not pruned. {reason}")
        return
    pairs, settings = as_read(plan.calibration_pairs, source), settings_of(plan.config, "pruning")
    dev = as_read(plan.task.guard_pairs(plan.data.dev), source)
    if source.max_tokens and plan.config.effort == "quick" and "pruning" not in plan.config.settings:
        settings = settings.model_copy(update={name: getattr(settings, name) * 3 // 5 for name in _READ_TOKENS})
    rankings = [
        RankParts(model, pairs, settings, title=f"Rank the heads and units of {source.name}, seed {seed}")
        for seed, model in enumerate(source.seeds)
    ]
    for factor in factors:
        label = f"{source.label}, pruned to 1/{factor:g}"
        series = plan.branch(source, f"pruned{factor:g}", role="pruned", label=label)
        series.origin = series.origin.model_copy(update={"pruning": Pruning(factor=factor, text=plan.data.name)})
        # Agreement falls faster the smaller the size, so there the same speed is worth more of it.
        allowance = _INT8_ALLOWANCE if plan.task.has_labels else max(_INT8_ALLOWANCE, factor - 1)
        models, max_drop = [], allowance * settings_of(plan.config, "int8").max_drop
        for seed, ranking in enumerate(rankings):
            pruned = Prune(ranking.model, ranking, factor, title=f"Prune {source.name} to 1/{factor:g}, seed {seed}")
            exported = Export(pruned, title=f"Export {series.name}, seed {seed}")
            title = f"Quantize {series.name}, seed {seed}"
            int8 = Quantize(exported, dev, plan.task.criterion.name, max_drop, calibration=pairs, title=title)
            models.append(selecting(int8, series, seed))
        yield parent.child("int8", models, step="pruning", series=series)


def _factors(plan: Plan, series: Series) -> tuple[float, ...]:
    config = plan.config
    whole = next((one for one in plan.series if one.name == series.plain and series.role == "passages"), series)
    selection = main_selection(plan, whole)
    # Where candidates are long, `compress` prunes both forms: only the whole can keep the original's own order.
    if selection and series is not selection and not (series is whole and config.compress):
        return ()
    if (asked := config.model_prune.get(whole.given_as or whole.name, config.prune)) is not None:
        return asked if whole.role in ("teacher", "baseline", "student") else ()
    if config.compress:
        return _LONG_TEXT_FACTORS[series.role] if selection else _COMPRESS_FACTORS
    # With no labels, the model to compress is the first teacher, and its pruned sizes are the students' rivals.
    if plan.task.has_labels or whole is not plan.series[0]:
        return ()
    return _QUICK_FACTORS if config.effort == "quick" else _STUDY_FACTORS


def _obstacle(plan: Plan, series: Series) -> str | None:
    """What can be known before the model is loaded. Too little text shows when its parts are ranked."""
    model = series.seeds[0]
    if model.is_bundle:
        return "A bundle has no PyTorch weights to prune. Give the checkpoint that it was made from."
    if not (model.row.prunable and isinstance(model.start, Checkpoint)):
        return "Pruning applies to whole transformers."
    return plan.task.against_pruning or unsupported(model.start.config)
