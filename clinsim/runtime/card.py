"""The model card that travels in each bundle."""

import re
from collections.abc import Mapping
from pathlib import Path

from clinsim.data.scale import format_scale
from clinsim.runtime.cascade_manifest import STAGES, CascadeManifest
from clinsim.runtime.clinical import LISTS_FILE
from clinsim.runtime.linked_file import VECTORS_VARIABLE
from clinsim.runtime.manifest import CARD_FILE, Manifest, Origin, read_manifest

# What Markdown would read as markup or turn into a link, anywhere in a line.
MARKUP = re.compile(r"[\\`*_\[\]<>|&#~$@]|:(?=//)|(?<=www)\.")

_VARIANTS = {"onnx": "ONNX, 32-bit floats", "int8": "ONNX, int8"}

_USE = """\
```python
import clinsim

model = clinsim.load("path/to/this/folder")
model.score([("No chest pain.", "Denies chest pain.")])
```

`distill bench path/to/this/folder` checks the files, and this model's scores and speed on your machine."""

_CASCADE_USE = """\
```python
import clinsim

model = clinsim.load("path/to/this/folder")
model.rerank("chest pain on exertion", ["Knee pain.", "Angina when climbing stairs."], budget_ms=300)
```"""

_STAGES = """\
1. `fast/`, {fast}, ranks every candidate, in at most {split.share:.0%} of a deadline.
2. `slow/`, {slow}, ranks the best of them again in the time that is left, or the best {split.depth} with no deadline.

Each is a bundle, whose own card gives its limits and what it holds. Scores run from 0 to 1, and fall with rank."""

_PRIVACY = """\
The vocabulary is the public one of the checkpoint that the model started from. None is built from the user's text.
No sentence of the training data is stored here: `reference.json` holds pairs from clinsim's built-in, model-written
sample. Trained weights can still memorise text, so share this folder only as the training data's terms allow."""

_LEXICON = "\n\n**`manifest.json` holds every term of the lexicon that this model was given.** Read it before sharing."

_CLINICAL = """\
Unambiguous abbreviations and brand names are spelled out before the model reads them. Rules then check two texts for
a conflict of negation, quantity, frequency, route, side of the body, drug, person, time, certainty, opposite words or
order, and a trained head lowers the score for each. Its strictness is {strictness:g}; `clinsim.load(..., strictness=)`
sets another, and `distill score --explain` names the conflicts.

The word lists are model-written and **English only**, and no clinician has checked them. The rules miss conflicts and
raise false alarms. **This is no safety device:** never rely on it to catch a wrong drug, dose or side."""

_NO_INDEX = "\n\nVectors and an index hold no text, so no conflict is checked there. Pass texts to `rerank`."


def write_card(folder: Path, manifest: Manifest, figures: Mapping[str, str] | None = None) -> None:
    """`figures` maps what was measured to its value. A bundle that no study has measured has none."""
    sections = {
        "Use": _USE,
        "Origin": _origin(manifest),
        "Stand-ins": _stand_ins(manifest),
        "Data": _data(manifest),
        "Metrics": _metrics(figures),
        "Clinical meaning": _clinical(manifest),
        "Limits": _limits(manifest),
        "Vectors": _linked_vectors(manifest),
        "Privacy": _PRIVACY + (_LEXICON if getattr(manifest.featurizer, "lexicon", ()) else "") + _own_lists(manifest),
    }
    _write(folder, manifest.origin, "Scores how alike two sentences are in meaning.", sections)


def write_cascade_card(folder: Path, manifest: CascadeManifest, figures: Mapping[str, str] | None = None) -> None:
    fast, slow = (_plain(read_manifest(folder / stage).origin.label) for stage in STAGES)
    sections = {
        "Use": _CASCADE_USE,
        "Stages": _STAGES.format(fast=fast, slow=slow, split=manifest.split),
        "Stand-ins": _stand_ins(manifest),
        "Data": _data(manifest),
        "Metrics": _metrics(figures),
    }
    _write(folder, manifest.origin, "Reranks a search engine's hits for a query.", sections)


def _write(folder: Path, origin: Origin, purpose: str, sections: Mapping[str, str]) -> None:
    blocks = [
        f"# {_plain(origin.label)}",
        f"{purpose} **It is not validated for clinical decisions.**",
        *(f"## {title}\n\n{text}" for title, text in sections.items() if text),
    ]
    (folder / CARD_FILE).write_text("\n\n".join(blocks) + "\n", encoding="utf-8", newline="\n")


def _origin(manifest: Manifest) -> str:
    origin = manifest.origin
    facts = {
        "Family": origin.family,
        "Reads": "each sentence apart (two towers)" if manifest.encodes_apart else "both sentences together",
        "Started from": origin.checkpoint,
        "Teacher": origin.teacher,
        "Seed": origin.seed,
        "Format": _VARIANTS[manifest.variant],
        "Scores": "unbounded" if manifest.scale is None else f"on the scale {format_scale(manifest.scale)}",
        "Made by": f"clinsim {manifest.version}",
    }
    return "\n".join(f"- {name}: {_plain(str(value))}" for name, value in facts.items() if value is not None)


def _stand_ins(manifest: Manifest | CascadeManifest) -> str:
    if not manifest.origin.stand_ins:
        return ""
    return (
        f"This model or its teacher used: {'; '.join(map(_plain, manifest.origin.stand_ins))}. "
        "A stand-in is a public model in place of one that could not be had. Its accuracy is not the original's."
    )


def _data(manifest: Manifest | CascadeManifest) -> str:
    origin = manifest.origin
    if origin.data is None:
        return "clinsim did not train this model. The card of its checkpoint names its data and licence."
    text = f"Trained on {_plain(origin.data)}."
    if origin.model_labelled:
        text += " That data is **model-labelled**: a language model, not a clinician, gave its scores."
    return text


def _clinical(manifest: Manifest) -> str:
    if manifest.clinical is None:
        return ""
    return _CLINICAL.format(strictness=manifest.clinical.strictness) + _NO_INDEX * manifest.encodes_apart


def _own_lists(manifest: Manifest) -> str:
    if not (manifest.clinical and manifest.clinical.own_entries):
        return ""
    return (
        f"\n\n**`{LISTS_FILE}` ends with every entry of the lexicon that this model was given "
        f"({manifest.clinical.own_entries:,} in all).** Read it before sharing."
    )


def _linked_vectors(manifest: Manifest) -> str:
    linked = getattr(manifest.featurizer, "sent2vec", None)
    if linked is None:
        return ""
    return (
        f"This folder needs {_plain(Path(linked.path).name)}, which is too large to copy. `manifest.json` holds the "
        f"path that it had in training. Where it lies elsewhere, set `{VECTORS_VARIABLE}` to its path."
    )


def _metrics(figures: Mapping[str, str] | None) -> str:
    if not figures:
        return "No study has measured this bundle. `distill evaluate` gives its accuracy on your data."
    rows = [f"| {_plain(name)} | {_plain(value)} |" for name, value in figures.items()]
    return "\n".join(["| Measure | Value |", "|:--|:--|", *rows])


def _limits(manifest: Manifest) -> str:
    unit = "each pair" if not manifest.encodes_apart and manifest.featurizer.kind == "tokens" else "each sentence"
    limits = [
        f"It reads up to {manifest.featurizer.max_length} tokens of {unit}. Longer text is truncated and counted.",
        "Sentences that differ in a negation, a dose or a side of the body can still score as alike.",
        "Accuracy on one data set does not carry over to other notes, specialties or languages. Measure it on yours.",
        "Speed depends on the CPU and on the length of the text.",
    ]
    if manifest.featurizer.lowercase:
        limits.insert(1, 'It ignores case, so "ALL" and "all" are one word.')
    return "\n".join(f"- {limit}" for limit in limits)


def _plain(text: str) -> str:
    one_line = " ".join("".join(character if character.isprintable() else " " for character in text).split())
    return MARKUP.sub(r"\\\g<0>", one_line)
