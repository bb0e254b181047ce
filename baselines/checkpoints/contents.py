"""Which of a checkpoint's files make its model, and the identity that they give it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from baselines.checkpoints.layout import (
    MODEL_SETTINGS,
    POOLING_FOLDER,
    TRANSFORMER_SETTINGS,
    WEIGHTED_MODULES,
    inside,
    is_sentence_encoder,
    read_json,
    read_layout,
    read_modules,
)
from clinsim.data.pairs import fingerprint
from clinsim.errors import ClinsimError
from clinsim.files import checksum

Has = Callable[[str], bool]  # whether the folder, or the hub's repository, has a file of this name

MODULE_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_INDEX = ".index.json"
_WEIGHTS = tuple(name + ending for name in MODULE_WEIGHTS for ending in ("", _INDEX))  # as transformers prefers them
_VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "sentencepiece.bpe.model", "spm.model")
_LAST_RESORT_VOCABULARIES = ("spiece.model", "tokenizer.model")
_USUAL_SPECIALS = {"[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "<pad>", "<unk>", "<s>", "</s>", "<mask>"}
_SMALL_FILES = (
    "config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "merges.txt",
    "modules.json",
    f"{POOLING_FOLDER}/config.json",
    MODEL_SETTINGS,
    *TRANSFORMER_SETTINGS,
    *_VOCABULARIES,
)


class IncompleteError(ClinsimError):
    """The checkpoint lacks a file that its model needs."""

    def __init__(self, where: str, lacking: str) -> None:
        super().__init__(f"The checkpoint {where} has no {lacking}. Add it, or name another.")
        self.where, self.lacking = where, lacking

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.where, self.lacking)


def small_files(has: Has) -> list[str]:
    """Those with fixed names. They say which others there are."""
    names = [name for name in _SMALL_FILES if has(name)]
    if not any(map(has, _VOCABULARIES)):
        names += filter(has, _LAST_RESORT_VOCABULARIES)
    return names + [name for name in _first(_WEIGHTS, has) if name.endswith(_INDEX)]


def weight_files(folder: Path, has: Has) -> list[str]:
    """The transformer's weights: one file, or the shards that an index lists."""
    names = _first(_WEIGHTS, has)
    if names and names[0].endswith(_INDEX):
        index = folder / names[0]
        return sorted({inside(shard, index) for shard in read_json(index).get("weight_map", {}).values()})
    return names


def module_files(folder: Path, has: Has) -> list[str]:
    """Those that the modules after the transformer need, whether they are there or not."""
    names = []
    for module in read_modules(folder):
        if module.kind in ("Pooling", *WEIGHTED_MODULES):
            names.append(f"{module.path}/config.json")
        if module.kind in WEIGHTED_MODULES:
            choices = tuple(f"{module.path}/{name}" for name in MODULE_WEIGHTS)
            names += _first(choices, has) or choices[:1]
    return names


def model_files(folder: Path, has: Has) -> list[str]:
    return list(dict.fromkeys([*weight_files(folder, has), *small_files(has), *module_files(folder, has)]))


def require_complete(folder: Path, has: Has, where: str) -> None:
    if not has("config.json"):
        raise IncompleteError(where, "config.json")
    if not weight_files(folder, has):
        raise IncompleteError(where, " or ".join(MODULE_WEIGHTS))
    if not any(map(has, (*_VOCABULARIES, *_LAST_RESORT_VOCABULARIES))):
        raise IncompleteError(where, " or ".join(_VOCABULARIES[:2]))
    for name in model_files(folder, has):
        if not has(name):
            raise IncompleteError(where, name)


def identity_of(folder: Path, files: list[str]) -> str:
    """Stored keys hold this, so a setting enters it only where it changes the model that is fine-tuned."""
    parts: dict[str, Any] = {name: checksum(folder / name) for name in files if name not in TRANSFORMER_SETTINGS}
    tokenizer = read_json(folder / "tokenizer_config.json")
    settings: dict[str, Any] = {"tokenizer": _tokenizer_is_amended(folder, tokenizer)}
    if is_sentence_encoder(folder):
        layout = read_layout(folder)
        settings |= {
            "modules": not layout.plain,
            "prompt": layout.prompt,
            "max_length": layout.fine_tuning_limit,
            "lowercase": layout.lowercase and not tokenizer.get("do_lower_case"),
        }
    return fingerprint(parts | {name: value for name, value in settings.items() if value})


def _tokenizer_is_amended(folder: Path, stated: dict[str, Any]) -> bool:
    """Whether the files beside the vocabulary add words to it, or overrule how it is applied."""
    added = {*read_json(folder / "added_tokens.json")}
    added |= {token.get("content") for token in stated.get("added_tokens_decoder", {}).values()}
    if (folder / "tokenizer.json").is_file():
        saved = read_json(folder / "tokenizer.json")
        lowercase = (saved.get("normalizer") or {}).get("lowercase")
        unsaved = added - {token["content"] for token in saved.get("added_tokens", ())}
        return bool(unsaved) or (lowercase is not None and stated.get("do_lower_case", lowercase) != lowercase)
    unusual = added - _USUAL_SPECIALS or stated.get("tokenize_chinese_chars") is False
    return bool(unusual) and (folder / "vocab.txt").is_file()


def _first(choices: tuple[str, ...], has: Has) -> list[str]:
    return [name for name in choices if has(name)][:1]
