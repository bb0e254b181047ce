"""Finding a checkpoint's files, in a folder or on the hub, without importing PyTorch."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from clinsim.data.pairs import fingerprint
from clinsim.errors import ClinsimError
from clinsim.files import checksum

_WEIGHTS = ("model.safetensors", "pytorch_model.bin")  # in order of preference
_VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "sentencepiece.bpe.model", "spm.model")
_SMALL_FILES = (
    "config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "merges.txt",
    "modules.json",
    "1_Pooling/config.json",
    "config_sentence_transformers.json",
    *_VOCABULARIES,
)
_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


class UnavailableError(ClinsimError):
    """The checkpoint cannot be had here, as opposed to being present and unusable."""


@dataclass(frozen=True)
class Checkpoint:
    source: str  # the hub id, or the folder's name: what a report may show
    folder: Path
    from_hub: bool
    pending: str | None = None  # the weights file, while it has yet to be downloaded

    @property
    def path(self) -> Path:
        """What a family is given to start from."""
        return self.folder

    @cached_property
    def config(self) -> dict[str, Any]:
        return read_json(self.folder / "config.json")

    @property
    def two_towers(self) -> bool:
        """Whether sentence-transformers saved it as a sentence encoder."""
        return (self.folder / "1_Pooling" / "config.json").is_file()

    @property
    def files(self) -> list[str]:
        return _wanted([name for name in (*_WEIGHTS, *_SMALL_FILES) if (self.folder / name).is_file()])

    @property
    def weight_bytes(self) -> int:
        return sum((self.folder / name).stat().st_size for name in self.files if name in _WEIGHTS)

    @cached_property
    def identity(self) -> str:
        """By content, so that a moved checkpoint keeps its steps and a changed one does not."""
        return fingerprint({name: checksum(self.folder / name) for name in self.files})

    def downloaded(self) -> "Checkpoint":
        if self.pending is None:
            return self
        download_file(self.source, self.pending, self.folder.name)
        return Checkpoint(self.source, self.folder, self.from_hub)


def read_json(path: Path) -> dict[str, Any]:
    """An absent file reads as empty: most of a checkpoint's small files are optional."""
    try:
        content = json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError:
        content = None
    if not isinstance(content, dict):
        raise ClinsimError(f"{path} is not a JSON object. Download or copy the checkpoint again.")
    return content


def fetched_folder(models: Path, hub_id: str) -> Path:
    return models / hub_id.replace("/", "--")


def from_folder(folder: Path, hub_id: str | None = None) -> Checkpoint:
    if not folder.is_dir():
        raise ClinsimError(f"There is no folder {folder}. Give the folder that holds the checkpoint's config.json.")
    checkpoint = Checkpoint(hub_id or folder.resolve().name, folder.absolute(), from_hub=hub_id is not None)
    _require_complete(checkpoint.files, str(folder))
    return checkpoint


def locate(source: str, models: Path | None = None, offline: bool = False) -> Checkpoint:
    """Gets the small files now and leaves the weights to `downloaded`, so that faults show before a long wait."""
    if Path(source).expanduser().is_dir() or not _HUB_ID.fullmatch(source):
        return from_folder(Path(source).expanduser())
    if models is not None and fetched_folder(models, source).is_dir():
        return from_folder(fetched_folder(models, source), source)
    if offline:
        return _from_cache(source, "--offline is set and it has not been fetched")
    from huggingface_hub import HfApi

    try:
        info = HfApi().model_info(source, timeout=10)
    except Exception as error:  # noqa: BLE001 - the hub's HTTP library, and so its errors, differ between versions
        return _from_cache(source, f"the hub does not serve it here ({type(error).__name__})")
    wanted = _wanted({file.rfilename for file in info.siblings or []})
    _require_complete(wanted, source)
    weights, *small = wanted
    for name in small:
        download_file(source, name, info.sha)
    folder = download_file(source, "config.json", info.sha).parent
    _remember_revision(folder)
    return Checkpoint(source, folder, True, None if (folder / weights).is_file() else weights)


def _from_cache(hub_id: str, cause: str) -> Checkpoint:
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(hub_id, "config.json")
    try:
        if isinstance(config, str):
            return from_folder(Path(config).parent, hub_id)
    except ClinsimError:
        pass  # a download that was cut short
    raise UnavailableError(f"{hub_id} cannot be had: {cause}.")


def download_file(hub_id: str, name: str, revision: str | None) -> Path:
    # One file at a time: some repositories also hold a 1.3 GB TensorFlow copy.
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(hub_id, name, revision=revision))
    except Exception as error:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else type(error).__name__
        raise UnavailableError(f"{hub_id} cannot be had: downloading {name} failed ({cause}).") from error


def _remember_revision(snapshot: Path) -> None:
    """The hub's cache finds a snapshot without the network only through this file, which a pinned download skips."""
    reference = snapshot.parent.parent / "refs" / "main"
    if not reference.is_file() or reference.read_text() != snapshot.name:
        reference.parent.mkdir(exist_ok=True)
        reference.write_text(snapshot.name)


def _wanted(present: Collection[str]) -> list[str]:
    return [name for name in _WEIGHTS if name in present][:1] + [name for name in _SMALL_FILES if name in present]


def _require_complete(files: Collection[str], where: str) -> None:
    for choices in (("config.json",), _WEIGHTS, _VOCABULARIES):
        if not set(choices) & set(files):
            raise ClinsimError(f"The checkpoint {where} has no {' or '.join(choices[:2])}. Add it, or name another.")
