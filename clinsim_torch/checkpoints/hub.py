"""Finding a checkpoint's files, in a folder or on the hub, and the identity that they give it, without PyTorch."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from clinsim.data.pairs import fingerprint
from clinsim.errors import ClinsimError
from clinsim.files import checksum
from clinsim.progress import notice
from clinsim_torch.checkpoints import layout
from clinsim_torch.checkpoints.catalog import CHECKPOINTS, MINILM
from clinsim_torch.checkpoints.layout import read_json

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@\w[\w.-]*(/\w[\w.-]*)*)?")  # with any revision
_ACCESS = "If it is private or gated, get access on its hub page and set HF_TOKEN to a token of that account"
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
    "chat_template.jinja",
    "modules.json",
    f"{layout.POOLING_FOLDER}/config.json",
    layout.MODEL_SETTINGS,
    *layout.TRANSFORMER_SETTINGS,
    *_VOCABULARIES,
)


class UnavailableError(ClinsimError):
    """The checkpoint cannot be had here, as opposed to being present and unusable."""


@dataclass(frozen=True)
class Checkpoint:
    source: str  # the hub id with any @revision, or the folder's name: what a report may show
    folder: Path
    from_hub: bool
    pending: tuple[str, ...] = ()  # the weights files that have yet to be downloaded

    @property
    def path(self) -> Path:
        """What a family is given to start from."""
        return self.folder

    @cached_property
    def config(self) -> dict[str, Any]:
        return read_json(self.folder / "config.json")

    @property
    def two_towers(self) -> bool:
        """Whether it is a sentence encoder."""
        return layout.is_sentence_encoder(self.folder) or self.source == MINILM

    @property
    def has_trained_head(self) -> bool:
        """Whether it is a cross-encoder already, whose head fine-tuning would replace."""
        return layout.has_trained_head(self.folder)

    @property
    def files(self) -> list[str]:
        return list(filter(self._has, _model_files(self.folder, self._has)))

    @property
    def weight_bytes(self) -> int:
        names = filter(self._has, _weight_files(self.folder, self._has))
        return sum((self.folder / name).stat().st_size for name in names)

    @cached_property
    def identity(self) -> str:
        """By content, so that a moved checkpoint keeps its steps and a changed one does not."""
        return _identity_of(self.folder, self.files)

    @cached_property
    def trained_identity(self) -> str:
        """For a model that is used as it is, whose own length limit and casing always count."""
        stated = layout.read_layout(self.folder)
        return fingerprint([self.identity, stated.max_length, stated.lowercase])

    def downloaded(self) -> "Checkpoint":
        for name in self.pending:
            download_file(self.source.partition("@")[0], name, self.folder.name)
        return replace(self, pending=()) if self.pending else self

    def _has(self, name: str) -> bool:
        return (self.folder / name).is_file()


@dataclass(frozen=True)
class Retriever(Checkpoint):
    """A trained sentence encoder whose score is not the cosine of one vector for each text."""

    @property
    def two_towers(self) -> bool:
        """A student that learned its vectors would not learn its ranking, so it lends only its scores."""
        return False


def fetched_folder(models: Path, hub_id: str) -> Path:
    return models / hub_id.replace("/", "--")


def from_folder(folder: Path, hub_id: str | None = None) -> Checkpoint:
    if not folder.is_dir():
        raise ClinsimError(f"There is no folder {folder}. Give the folder that holds the checkpoint's config.json.")
    _require_usable(folder, lambda name: (folder / name).is_file(), str(folder))
    return Checkpoint(hub_id or folder.resolve().name, folder.absolute(), from_hub=hub_id is not None)


def _require_usable(folder: Path, has: Has, where: str) -> None:
    layout.require_transformer(folder)
    if not has("config.json"):
        raise IncompleteError(where, "config.json")
    if not _weight_files(folder, has):
        raise IncompleteError(where, " or ".join(MODULE_WEIGHTS))
    if not any(map(has, (*_VOCABULARIES, *_LAST_RESORT_VOCABULARIES))):
        raise IncompleteError(where, " or ".join(_VOCABULARIES[:2]))
    for name in _model_files(folder, has):
        if not has(name):
            raise IncompleteError(where, name)
    if layout.is_sentence_encoder(folder):
        layout.read_layout(folder)


def locate(source: str, models: Path | None = None, offline: bool = False) -> Checkpoint:
    """Finds a folder, `HUB_ID` or `HUB_ID@REVISION`.

    It gets the small files now and leaves the weights to `downloaded`, so that faults show before a long wait.
    """
    if Path(source).expanduser().is_dir() or not _HUB_ID.fullmatch(source):
        return from_folder(Path(source).expanduser())
    if models is not None and fetched_folder(models, source).is_dir():
        return from_folder(fetched_folder(models, source), source)
    from huggingface_hub import HfApi
    from huggingface_hub.utils import HFValidationError, validate_repo_id

    hub_id, _, revision = source.partition("@")
    try:
        validate_repo_id(hub_id)
    except HFValidationError:
        raise UnavailableError(f"{source} is neither a folder nor a valid hub id.") from None
    if offline:
        return _from_cache(source, "--offline is set and it has not been fetched")
    try:
        info = HfApi().model_info(hub_id, revision=revision or None, timeout=10)
    except Exception as error:  # noqa: BLE001 - the hub's HTTP library, and so its errors, differ between versions
        if type(error).__name__ == "RevisionNotFoundError":
            return _from_cache(source, f"{hub_id} has no branch, tag or commit {revision}")
        return _from_cache(source, f"the hub does not serve it here {_cause(error)}")
    return _from_hub(source, {file.rfilename for file in info.siblings or []}.__contains__, info.sha)


def _from_hub(source: str, has: Has, commit: str | None) -> Checkpoint:
    hub_id, _, revision = source.partition("@")
    if not has("config.json") and not has("modules.json"):
        raise IncompleteError(source, "config.json")
    small = [download_file(hub_id, name, commit) for name in _small_files(has)]
    folder = small[0].parent
    for name in filter(has, _module_files(folder, has)):
        download_file(hub_id, name, commit)
    _require_usable(folder, has, source)
    _remember_revision(folder, revision or "main")
    if not has("modules.json"):
        _remember_absence(folder, "modules.json")
    pending = tuple(name for name in _weight_files(folder, has) if not (folder / name).is_file())
    return Checkpoint(source, folder, from_hub=True, pending=pending)


def _from_cache(source: str, cause: str) -> Checkpoint:
    from huggingface_hub import try_to_load_from_cache

    hub_id, _, revision = source.partition("@")
    config = try_to_load_from_cache(hub_id, "config.json", None, revision or None)
    modules = try_to_load_from_cache(hub_id, "modules.json", None, revision or None)  # None if it is not known
    if not isinstance(config, str):
        raise UnavailableError(f"{source} cannot be had: {cause}.")
    try:
        checkpoint = from_folder(Path(config).parent, source)
        if modules is None and not (checkpoint.two_towers or checkpoint.has_trained_head):
            _doubt_plain_encoder(checkpoint)
    except IncompleteError as error:
        raise UnavailableError(f"{source} cannot be had: {cause}. Its cached copy has no {error.lacking}.") from None
    return checkpoint


def _doubt_plain_encoder(checkpoint: Checkpoint) -> None:
    """transformers caches a sentence encoder without the files that show it to be one."""
    if checkpoint.source.startswith("sentence-transformers/"):
        raise IncompleteError(checkpoint.source, f"modules.json or {layout.POOLING_FOLDER}/config.json")
    bare = any(name.endswith("Model") for name in checkpoint.config.get("architectures") or ())
    if bare and checkpoint.source not in {named.hub_id for named in CHECKPOINTS.values()}:
        notice(
            f"The cached copy of {checkpoint.source} has no modules.json, so it is read as a plain encoder. "
            "If it is a sentence-transformers model, get the rest of it with `distill fetch`."
        )


def download_file(hub_id: str, name: str, revision: str | None) -> Path:
    # One file at a time: some repositories also hold a 1.3 GB TensorFlow copy.
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(hub_id, name, revision=revision))
    except Exception as error:
        raise UnavailableError(f"{hub_id} cannot be had: downloading {name} failed {_cause(error)}.") from error


def _cause(error: Exception) -> str:
    name = type(error).__name__
    statuses = {getattr(getattr(one, "response", None), "status_code", None) for one in (error, error.__cause__)}
    # The hub answers for a private repository as for one that does not exist.
    if statuses & {401, 403} or name == "RepositoryNotFoundError":
        return f"({name}). {_ACCESS}"
    return f"({error.strerror if isinstance(error, OSError) and error.strerror else name})"


def _remember_revision(snapshot: Path, revision: str) -> None:
    """The hub's cache finds a snapshot without the network only through this file, which a pinned download skips."""
    reference = snapshot.parent.parent / "refs" / revision
    if revision != snapshot.name and not (reference.is_file() and reference.read_text() == snapshot.name):
        reference.parent.mkdir(parents=True, exist_ok=True)
        reference.write_text(snapshot.name)


def _remember_absence(snapshot: Path, name: str) -> None:
    """In the cache's own way, so that a file which the hub lacks can be told from one that was never fetched."""
    marker = snapshot.parent.parent / ".no_exist" / snapshot.name / name
    with suppress(OSError):  # a shared cache may be read-only
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()


class IncompleteError(ClinsimError):
    """The checkpoint lacks a file that its model needs."""

    def __init__(self, where: str, lacking: str) -> None:
        super().__init__(f"The checkpoint {where} has no {lacking}. Add it, or name another.")
        self.where, self.lacking = where, lacking

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.where, self.lacking)


def _small_files(has: Has) -> list[str]:
    """Those with fixed names. They say which others there are."""
    names = [name for name in _SMALL_FILES if has(name)]
    if not any(map(has, _VOCABULARIES)):
        names += filter(has, _LAST_RESORT_VOCABULARIES)
    return names + [name for name in _first(_WEIGHTS, has) if name.endswith(_INDEX)]


def _weight_files(folder: Path, has: Has) -> list[str]:
    """The transformer's weights: one file, or the shards that an index lists."""
    names = _first(_WEIGHTS, has)
    if names and names[0].endswith(_INDEX):
        index = folder / names[0]
        return sorted({layout.inside(shard, index) for shard in read_json(index).get("weight_map", {}).values()})
    return names


def _module_files(folder: Path, has: Has) -> list[str]:
    """Those that the modules after the transformer need, whether they are there or not."""
    names = []
    for module in layout.read_modules(folder):
        settings = f"{module.path}/config.json"
        if module.kind in ("Pooling", *layout.WEIGHTED_MODULES) or (module.kind == "Normalize" and has(settings)):
            names.append(settings)
        if module.kind in layout.WEIGHTED_MODULES:
            choices = tuple(f"{module.path}/{name}" for name in MODULE_WEIGHTS)
            names += _first(choices, has) or choices[:1]
    return names


def _model_files(folder: Path, has: Has) -> list[str]:
    return list(dict.fromkeys([*_weight_files(folder, has), *_small_files(has), *_module_files(folder, has)]))


def _identity_of(folder: Path, files: list[str]) -> str:
    """Stored keys hold this, so a setting enters it only where it changes the model that is fine-tuned."""
    parts: dict[str, Any] = {name: checksum(folder / name) for name in files if name not in layout.TRANSFORMER_SETTINGS}
    tokenizer = read_json(folder / "tokenizer_config.json")
    settings: dict[str, Any] = {"tokenizer": _tokenizer_is_amended(folder, tokenizer)}
    if layout.is_sentence_encoder(folder):
        stated = layout.read_layout(folder)
        settings |= {
            "modules": not stated.plain,
            "prompt": stated.prompt,
            "max_length": stated.fine_tuning_limit,
            "lowercase": stated.lowercase and not tokenizer.get("do_lower_case"),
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
