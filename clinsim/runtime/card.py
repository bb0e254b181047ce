"""The model card that travels in each bundle."""

from collections.abc import Mapping
from pathlib import Path

from clinsim.data.scale import format_scale
from clinsim.display import markdown_text
from clinsim.runtime.clinical import LISTS_FILE
from clinsim.runtime.composite import CompositeManifest
from clinsim.runtime.linked_file import VECTORS_VARIABLE
from clinsim.runtime.manifest import CARD_FILE, Manifest, Origin, read_origin

_VARIANTS = {"onnx": "ONNX, 32-bit floats", "int8": "ONNX, int8"}

_USE = """\
```python
import clinsim

model = clinsim.load("path/to/this/folder")
model.score([("No chest pain.", "Denies chest pain.")])
```

`distill bench path/to/this/folder` checks the files, and this model's scores and speed on your machine."""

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

_INDEX = "\n\nAn index keeps its texts, so that it is ranked as they are. Vectors from `encode` show no conflict."


def write_card(folder: Path, manifest: Manifest, figures: Mapping[str, str] | None = None) -> None:
    """`figures` maps what was measured to its value. A bundle that no study has measured has none."""
    sections = {
        "Use": _USE,
        "Origin": _origin(manifest),
        "Pruning": _pruning(manifest),
        "Stand-ins": _stand_ins(manifest),
        "Data": _data(manifest),
        "Metrics": _metrics(figures),
        "Clinical meaning": _clinical(manifest),
        "Limits": _limits(manifest),
        "Vectors": _linked_vectors(manifest),
        "Privacy": _PRIVACY + (_LEXICON if getattr(manifest.featurizer, "lexicon", ()) else "") + _own_lists(manifest),
    }
    _write(folder, manifest.origin, _purpose(manifest), sections)


def write_composite_card(folder: Path, manifest: CompositeManifest, figures: Mapping[str, str] | None = None) -> None:
    labels = [markdown_text(read_origin(folder / part).label) for part in manifest.parts]
    sections = {
        "Use": _USE,
        **manifest.card_sections(labels),
        "Stand-ins": _stand_ins(manifest),
        "Data": _data(manifest),
        "Metrics": _metrics(figures),
    }
    _write(folder, manifest.origin, manifest.purpose, sections)


def _write(folder: Path, origin: Origin, purpose: str, sections: Mapping[str, str]) -> None:
    blocks = [
        f"# {markdown_text(origin.label)}",
        f"{purpose} **It is not validated for clinical decisions.**",
        *(f"## {title}\n\n{text}" for title, text in sections.items() if text),
    ]
    (folder / CARD_FILE).write_text("\n\n".join(blocks) + "\n", encoding="utf-8", newline="\n")


def _purpose(manifest: Manifest) -> str:
    origin = manifest.origin
    imported = origin.checkpoint is not None and origin.data is None
    if manifest.inference:
        return "Scores how far the first text entails the second: above 0 it tends to, and below 0 it contradicts it."
    if origin.job == "relevance" or (imported and manifest.scale is None):
        return "Scores the relevance of a text to a query, which is the first of the pair."
    if imported and not (origin.job or manifest.encodes_apart):  # a checkpoint does not say what it was trained for
        return "Scores a pair of texts as its checkpoint does. A reranker takes the query first."
    if origin.unlabelled and not origin.job:
        return "Scores a pair of texts as its teacher does. A reranker takes the query first."
    return "Scores how alike two sentences are in meaning."


def _pruning(manifest: Manifest) -> str:
    if (pruning := manifest.origin.pruning) is None:
        return ""
    text = (
        f"Attention heads and feed-forward units were dropped, to leave about 1/{pruning.factor:g} of the "
        f"multiply-adds, and the rest were refitted on text from {markdown_text(pruning.text)}. It follows the "
        "original less closely on other text, and on much longer text. The refitted weights depend on that text, so "
        "share this folder only as its terms allow."
    )
    if manifest.encodes_apart:
        text += "\n\n**Its vectors are not the original's.** Encode every document again, and never mix the two."
    return text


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
    return "\n".join(f"- {name}: {markdown_text(str(value))}" for name, value in facts.items() if value is not None)


def _stand_ins(manifest: Manifest | CompositeManifest) -> str:
    if not manifest.origin.stand_ins:
        return ""
    return (
        f"This model or its teacher used: {'; '.join(map(markdown_text, manifest.origin.stand_ins))}. "
        "A stand-in is a public model in place of one that could not be had. Its accuracy is not the original's."
    )


def _data(manifest: Manifest | CompositeManifest) -> str:
    origin = manifest.origin
    if origin.data is None:
        return "clinsim did not train this model. The card of its checkpoint names its data and licence."
    if origin.unlabelled:
        return f"Trained on its teacher's scores for {markdown_text(origin.data)}, with no labels."
    text = f"Trained on {markdown_text(origin.data)}."
    if origin.model_labelled:
        text += " That data is **model-labelled**: a language model, not a clinician, gave its scores."
    return text


def _clinical(manifest: Manifest) -> str:
    if manifest.clinical is None:
        return ""
    return _CLINICAL.format(strictness=manifest.clinical.strictness) + _INDEX * manifest.encodes_apart


def _own_lists(manifest: Manifest) -> str:
    if not (manifest.clinical and manifest.clinical.own_entries):
        return ""
    return (
        f"\n\n**`{LISTS_FILE}` holds every entry of the lexicon that this model was given "
        f"({manifest.clinical.own_entries:,} in all).** Read it before sharing."
    )


def _linked_vectors(manifest: Manifest) -> str:
    linked = getattr(manifest.featurizer, "sent2vec", None)
    if linked is None:
        return ""
    return (
        f"This folder needs {markdown_text(Path(linked.path).name)}, which is too large to copy. "
        "`manifest.json` holds the path that it had in training. "
        f"Where it lies elsewhere, set `{VECTORS_VARIABLE}` to its path."
    )


def _metrics(figures: Mapping[str, str] | None) -> str:
    if not figures:
        return "No study has measured this bundle. `distill evaluate` gives its accuracy on your data."
    rows = [f"| {markdown_text(name)} | {markdown_text(value)} |" for name, value in figures.items()]
    return "\n".join(["| Measure | Value |", "|:--|:--|", *rows])


def _long_text(manifest: Manifest) -> str:
    if budget := manifest.max_tokens_per_doc:
        return f"Of a second text, it reads only the sentences that bear most on the first, up to {budget} tokens."
    if manifest.encodes_apart or manifest.featurizer.kind not in ("tokens", "token-pairs"):
        return "It reads longer text as several windows."
    return "Of a longer text, `rerank` reads the sentences that bear most on the query, and `score` several windows."


def _limits(manifest: Manifest) -> str:
    unit = "each pair" if not manifest.encodes_apart and manifest.featurizer.kind == "tokens" else "each sentence"
    limits = [
        f"It reads {manifest.featurizer.max_length} tokens of {unit} at a time. {_long_text(manifest)}",
        "Text in a script that its vocabulary lacks gets the lowest score, and is counted.",
        "Sentences that differ in a negation, a dose or a side of the body can still score as alike.",
        "Accuracy on one data set does not carry over to other notes, specialties or languages. Measure it on yours.",
        "Speed depends on the CPU and on the length of the text.",
    ]
    if manifest.featurizer.lowercase:
        limits.insert(1, 'It ignores case, so "ALL" and "all" are one word.')
    return "\n".join(f"- {limit}" for limit in limits)
