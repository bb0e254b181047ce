"""From what `--data` names to the checked splits that training and evaluation use."""

from pathlib import Path

from clinsim.data.columns import DEFAULTS, PLAIN_TEXT, ReadOptions
from clinsim.data.decoding import log
from clinsim.data.folders import WHOLE
from clinsim.data.pairs import Dataset, Pairs, Scale
from clinsim.data.sources import Source, read_source
from clinsim.data.splitting import SPLITS, Assignment, assign_splits, check_trainable, leakage_warnings
from clinsim.errors import ClinsimError


def load_dataset(
    source: str, options: ReadOptions = DEFAULTS, *, models: Path | None = None, offline: bool = False
) -> Dataset:
    """Three scored splits, or a ClinsimError that says why the data cannot be trained on."""
    return split_source(read_source(source, options, models=models, offline=offline))[0]


def split_source(source: Source) -> tuple[Dataset, Assignment]:
    pool = source.parts.get("train") or source.parts.get(WHOLE)
    if source.test_only:
        raise ClinsimError(
            f"{source.name} is a test set, too small to train on. Train on other data, such as --data stsb, "
            f"then run `distill evaluate BUNDLE --data {source.name}`"
        )
    if pool is None:
        raise ClinsimError(
            f"{source.name} has no train split. Add one, or give --data a single file to have that file split"
        )
    if pool.scores is None or source.scale is None:
        raise _unscored(source.name if WHOLE in source.parts else f"the train split of {source.name}")
    assignment = assign_splits(source.parts)
    splits = assignment.apply(source.parts)
    check_trainable(source.name, splits)
    warnings = (*source.warnings, *assignment.warnings, *leakage_warnings(splits))
    dataset = Dataset(
        name=source.name,
        scale=source.scale,
        train=splits["train"],
        dev=splits["dev"],
        test=splits["test"],
        model_labelled=source.model_labelled,
        warnings=warnings,
        clinical_sts=source.clinical_sts,
    )
    return dataset, assignment


def load_scored(
    source: str,
    options: ReadOptions = DEFAULTS,
    *,
    split: str = "test",
    models: Path | None = None,
    offline: bool = False,
) -> tuple[Pairs, Scale]:
    """A single file or a test set whole, or else the split that `load_dataset` gives. Warnings are logged."""
    if split not in SPLITS:
        raise ClinsimError(f"there is no split {split!r}; choose from {', '.join(SPLITS)}")
    found = read_source(source, options, models=models, offline=offline)
    parts, warnings = found.parts, found.warnings
    if "train" in parts and not found.test_only:
        assignment = assign_splits(parts)
        pairs = assignment.apply(parts)[split]
        warnings += assignment.warnings
    elif split in parts:
        pairs = parts[split]
    elif WHOLE in parts or found.test_only:
        pairs = next(iter(parts.values()))
    else:
        raise ClinsimError(
            f"{found.name} has no {split} split, only {' and '.join(parts)}. Name the file to use, or its --split"
        )
    if not pairs:
        raise ClinsimError(f"{found.name} has too few pairs to make a {split} split; name one file to use it whole")
    if pairs.scores is None or found.scale is None:
        raise _unscored(found.name)
    described = {reading.columns for reading in found.readings}
    for reading in found.readings if len(described) > 1 else found.readings[:1]:
        log.info("%s: %s", reading.name if len(described) > 1 else found.name, reading.columns)
    for warning in warnings:
        log.warning(warning)
    return pairs, found.scale


def _unscored(what: str) -> ClinsimError:
    return ClinsimError(
        f"{what} has no scores. Add a column of them, or name it with --columns FIRST,SECOND,SCORE. {PLAIN_TEXT}"
    )
