"""The row of `VARIANT_STEPS` that lets a reranker read only the best sentences of long candidates."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from clinsim.data import Pair, Pairs
from clinsim.runtime.passages import Selector
from clinsim.runtime.tokens import TokenFeaturizer
from clinsim.runtime.windows import is_query
from clinsim.timing.throughput import spread_sample
from clinsim_torch.checkpoints.bundle_folder import BundleFolder
from clinsim_torch.checkpoints.hub import Checkpoint
from clinsim_torch.checkpoints.pretrained import load_featurizer
from clinsim_torch.training.lengths import MAX_LENGTH
from distill.config import settings_of
from distill.study.planning.tree import Node, Plan, Series
from distill.study.steps.bundles import SelectPassages
from distill.study.steps.model import ModelStep

_MEASURED_PAIRS = 200
_MOST_READ = 0.85  # of the tokens; a budget that saves less is not worth measuring


def add_token_budgets(plan: Plan, parent: Node) -> Iterator[Node]:
    """Each budget is a branch from the int8 bundle, which is what it is compared with."""
    source = parent.series
    if parent.variant != "int8":
        return
    for budget in token_budgets(plan, source):
        label = f"{source.label}, best {budget} tokens"
        series = plan.branch(source, f"passages{budget}", role="passages", label=label)
        series.max_tokens = budget
        models = (selecting(model, series, seed) for seed, model in enumerate(parent.models))
        yield parent.child("int8", models, step="passage selection", series=series)


def selecting(model: ModelStep, series: Series, seed: int) -> ModelStep:
    """The bundle with the budget of `series`, if that has one."""
    if series.max_tokens is None:
        return model
    return SelectPassages(model, series.max_tokens, title=f"Set the token budget of {series.name}, seed {seed}")


def token_budgets(plan: Plan, series: Series) -> tuple[int, ...]:
    """Those that would save time, for a trained cross-encoder whose pairs are a short query and a long candidate."""
    config, model = plan.config, series.seeds[0]
    if series.role != "teacher" or not (config.search or config.compress) or not isinstance(model.start, Checkpoint):
        return ()
    apart = model.start.manifest.encodes_apart if isinstance(model.start, BundleFolder) else model.row.two_towers
    if apart:
        return ()
    ids, sample = _selector(model.start).ids, spread_sample(plan.data.dev.texts, _MEASURED_PAIRS)
    query, candidate = np.array([[len(ids(text)) for text in pair] for pair in sample]).T
    if not (config.search or is_query(query.mean(), candidate.mean())):
        return ()
    return tuple(
        budget
        for budget in sorted(set(settings_of(config, "passages").budgets))
        if (query + candidate.clip(max=budget)).sum() <= _MOST_READ * (query + candidate).sum()
    )


def main_selection(plan: Plan, source: Series) -> Series | None:
    """The middle one of a model's budgets. It is the one that is pruned, and that scores the students' pairs."""
    own = [one for one in plan.series if (one.role, one.plain) == ("passages", source.name)]
    return own[(len(own) - 1) // 2] if own else None


def as_read(pairs: Pairs, series: Series) -> Pairs:
    """With each candidate as the sentences that `series` reads, but for what its bundle's token table would add."""
    if series.max_tokens is None:
        return pairs
    return replace(pairs, texts=_excerpts(pairs.texts, series.seeds[0].start, series.max_tokens))


@lru_cache(maxsize=4)  # a study is planned several times
def _excerpts(pairs: tuple[Pair, ...], checkpoint: Checkpoint, budget: int) -> tuple[Pair, ...]:
    return tuple((query, _selector(checkpoint).excerpt(query, text, budget)) for query, text in pairs)


@lru_cache(maxsize=2)
def _selector(checkpoint: Checkpoint) -> Selector:
    if not isinstance(checkpoint, BundleFolder):
        return Selector(load_featurizer(checkpoint.folder, MAX_LENGTH))
    featurizer = checkpoint.manifest.featurizer.load(checkpoint.folder)
    return Selector(featurizer if isinstance(featurizer, TokenFeaturizer) else None)
