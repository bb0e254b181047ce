"""Finding GloVe's or BioSentVec's file, and checking it before anything is trained."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from baselines.word_table import read_word_vectors
from clinsim.data.pairs import fingerprint
from clinsim.errors import ClinsimError
from clinsim.files import checksum
from clinsim.runtime.linked_file import sampled_digest
from clinsim.runtime.sent2vec import Sent2Vec
from clinsim_torch.checkpoints.catalog import BIOSENTVEC_URL, GLOVE_FILE, VECTORS
from clinsim_torch.checkpoints.hub import Checkpoint, UnavailableError, download_file, fetched_folder

_HASHED_WHOLE = 1 << 30  # bytes, which take a second or two; glove.6B.zip is below it
_ROWS_CHECKED = 100


@dataclass(frozen=True, kw_only=True)
class VectorFile(Checkpoint):
    """A checkpoint that is one file in `folder`."""

    name: str
    linked: bool = False  # whether models keep its path, and go on reading it after training

    @property
    def path(self) -> Path:
        return self.folder / self.name

    @cached_property
    def config(self) -> dict[str, Any]:
        return {}

    @property
    def files(self) -> list[str]:
        return [self.name]

    @property
    def weight_bytes(self) -> int:
        return 0  # nothing in it is trained

    @cached_property
    def identity(self) -> str:
        """A huge file is only sampled, so its time of change counts too: an edit may fall between the samples."""
        if self.pending:
            return fingerprint(self.name)
        status = self.path.stat()
        content = (
            checksum(self.path) if status.st_size <= _HASHED_WHOLE else [sampled_digest(self.path), status.st_mtime_ns]
        )
        return fingerprint([content, str(self.path) if self.linked else None])

    def downloaded(self) -> "VectorFile":
        if not self.pending:
            return self
        return replace(self, folder=download_file(self.source, self.name, None).parent, pending=())


def own_vectors(name: str, path: Path) -> VectorFile:
    if not path.is_file():
        raise ClinsimError(f"--path {name}={path}: there is no such file. Give the vector file itself, not a folder.")
    if name == "biosentvec":
        try:
            Sent2Vec(path)
        except OSError as error:
            raise ClinsimError(f"--path {name}={path} cannot be read: {error.strerror}.") from None
    else:
        read_word_vectors(path, _ROWS_CHECKED)
    return VectorFile(path.name, path.absolute().parent, from_hub=False, name=path.name, linked=name == "biosentvec")


def published_vectors(name: str, models: Path | None, offline: bool) -> VectorFile:
    """GloVe's download is left to `downloaded`, so that other faults show before a long wait."""
    if name == "biosentvec":
        raise UnavailableError(f"BioSentVec is 21 GB, so it is never downloaded for you. It is at {BIOSENTVEC_URL}")
    from huggingface_hub import HfApi, try_to_load_from_cache

    hub_id = VECTORS[name].hub_id
    fetched = models and fetched_folder(models, hub_id) / GLOVE_FILE
    for place in (fetched, try_to_load_from_cache(hub_id, GLOVE_FILE)):
        if isinstance(place, str | Path) and Path(place).is_file():
            return replace(own_vectors(name, Path(place)), source=hub_id, from_hub=True)
    if offline:
        raise UnavailableError(f"{hub_id} cannot be had: --offline is set and it has not been fetched.")
    try:
        listed = [file.rfilename for file in HfApi().model_info(hub_id, timeout=10).siblings or []]
    except Exception as error:  # noqa: BLE001 - the hub's HTTP library, and so its errors, differ between versions
        cause = type(error).__name__
        raise UnavailableError(f"{hub_id} cannot be had: the hub does not serve it here ({cause}).") from None
    if GLOVE_FILE not in listed:
        raise UnavailableError(f"{hub_id} cannot be had: the hub lists no {GLOVE_FILE} in it.")
    return VectorFile(hub_id, Path(), from_hub=True, pending=(GLOVE_FILE,), name=GLOVE_FILE)
