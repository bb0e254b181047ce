"""Finished steps, a folder for each key. An entry is renamed into place when complete, and checked before use."""

import fcntl
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from clinsim.data.pairs import fingerprint
from clinsim.errors import ClinsimError
from clinsim.files import checksum, files_under, flush, write_text
from clinsim.progress import notice
from clinsim.records import Record

STORE_FORMAT = 1
_MARKER_FILE = "store.json"
_ENTRY_FILE = "entry.json"


class Entry(Record):
    format: int = STORE_FORMAT
    key: str
    kind: str
    title: str
    seconds: float
    inputs: dict[str, str]  # the digest that each input had when this was made
    checksums: dict[str, str]

    @property
    def digest(self) -> str:
        return fingerprint(self.checksums)


def default_root() -> Path:
    if chosen := os.environ.get("CLINSIM_STORE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "clinsim" / "store"


class Store:
    def __init__(self, root: Path | None = None) -> None:
        """Reads the marker and writes nothing: a dry run leaves no trace."""
        self.root = (root or default_root()).absolute()
        self._verified: dict[str, Entry] = {}
        marker = self.root / _MARKER_FILE
        fix = "Set CLINSIM_STORE to a new or empty folder."
        if marker.is_file():
            try:
                newer = json.loads(marker.read_bytes())["format"] > STORE_FORMAT
            except (ValueError, KeyError, TypeError):
                newer = False  # each entry carries its format too, so `create` can write the marker again
            if newer:
                raise ClinsimError(f"The store {self.root} was made by a newer clinsim. Upgrade, or: {fix}")
        elif self.root.is_file() or {path.name for path in self.root.glob("[!.]*")} - {
            "entries",
            "partial",
            "locks",
            _MARKER_FILE,
        }:
            raise ClinsimError(f"{self.root} holds other files, so it cannot be the store. {fix}")

    def create(self) -> None:
        self.root.mkdir(parents=True, exist_ok=True, mode=0o700)
        self.root.chmod(0o700)  # transfer sets hold the user's sentences
        for name in ("entries", "partial", "locks"):
            (self.root / name).mkdir(exist_ok=True, mode=0o700)
        write_text(self.root / _MARKER_FILE, json.dumps({"format": STORE_FORMAT}) + "\n")

    def folder(self, key: str) -> Path:
        return self.root / "entries" / key / "files"

    def describe(self, key: str) -> Entry | None:
        """An entry's own account of itself, with its files unchecked."""
        try:
            entry = Entry.model_validate_json((self.root / "entries" / key / _ENTRY_FILE).read_bytes())
        except (OSError, ValidationError):
            return None
        return entry if entry.key == key and entry.format <= STORE_FORMAT else None

    def intact(self, key: str) -> Entry | None:
        entry = self.describe(key)
        if entry is None or self._verified.get(key) == entry:
            return entry
        if _checksums(self.folder(key)) != entry.checksums:
            return None
        self._verified[key] = entry
        return entry

    def work_folder(self, key: str) -> Path:
        """Kept until the step finishes, so that a step can pick up where a killed run left it."""
        return self.root / "partial" / key / "work"

    def begin(self, key: str, inputs: Mapping[str, str]) -> Path:
        """An empty folder for the step's files. Hold `key_lock` from here to `commit`."""
        partial = self.root / "partial" / key
        stamp = partial / f"inputs-{fingerprint(inputs)[:16]}"
        # Work done on inputs that have since been made again would not match them.
        shutil.rmtree(partial / "entry" if stamp.exists() else partial, ignore_errors=True)
        self.work_folder(key).mkdir(parents=True, exist_ok=True)
        stamp.touch()
        (partial / "entry" / "files").mkdir(parents=True)
        return partial / "entry" / "files"

    def commit(self, key: str, kind: str, title: str, seconds: float, inputs: Mapping[str, str]) -> None:
        draft = self.root / "partial" / key / "entry"
        checksums = _checksums(draft / "files")
        entry = Entry(key=key, kind=kind, title=title, seconds=seconds, inputs=dict(inputs), checksums=checksums)
        (draft / _ENTRY_FILE).write_text(entry.model_dump_json(indent=1), encoding="utf-8")
        flush(draft)
        shutil.rmtree(self.root / "entries" / key, ignore_errors=True)  # only ever a damaged or outdated one
        draft.rename(self.root / "entries" / key)
        self._verified[key] = entry
        shutil.rmtree(draft.parent, ignore_errors=True)

    def holdings(self) -> dict[str, list[Path]]:
        """The folders of every key, finished or not."""
        found: dict[str, list[Path]] = {}
        for path in sorted([*self.root.glob("entries/*"), *self.root.glob("partial/*")]):
            found.setdefault(path.name, []).append(path)
        return found

    def remove(self, key: str) -> None:
        with self.key_lock(key):
            for path in self.holdings().get(key, []):
                shutil.rmtree(path)

    @contextmanager
    def key_lock(self, key: str) -> Iterator[None]:
        with self._lock(key, fcntl.LOCK_EX, "Another run is doing this step; waiting for its result."):
            yield

    @contextmanager
    def machine_lock(self, alone: bool) -> Iterator[None]:
        """Steps share the machine with one another. Timing has it alone, even when two runs share this store."""
        waiting = "Waiting for another run to pause" if alone else "Waiting for another run to finish its timing"
        with self._lock(f"machine-{os.uname().nodename}", fcntl.LOCK_EX if alone else fcntl.LOCK_SH, f"{waiting}."):
            yield

    @contextmanager
    def _lock(self, name: str, mode: int, waiting: str) -> Iterator[None]:
        # The kernel drops the lock when its holder dies, so a killed run leaves none behind.
        with (self.root / "locks" / name).open("a+") as file:
            try:
                fcntl.flock(file, mode | fcntl.LOCK_NB)
            except BlockingIOError:
                notice(f"  {waiting}")
                fcntl.flock(file, mode)
            yield


def _checksums(folder: Path) -> dict[str, str]:
    return {path.relative_to(folder).as_posix(): checksum(path) for path in files_under(folder)}
