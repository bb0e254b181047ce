"""Writes that either happen whole or not at all, whether the process dies or the disk fills."""

import hashlib
import os
import re
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

_LEFT_BY_SAVE = re.compile(r"(\.draft-[0-9a-f]{8})(-.+|\.lock)")
_OLD = ".old"


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_under(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in files_under(folder)) / 1e6


def flush(path: Path) -> None:
    """Without this, a power cut can keep a rename and lose the content."""
    for file_path in files_under(path) if path.is_dir() else [path]:
        with file_path.open("r+b") as file:
            os.fsync(file.fileno())


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yields a free path beside `target`. The file or folder made there replaces `target` if the block succeeds.

    It first clears that folder of what killed saves left, which may bring `target` back.
    """
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    clear_killed_saves(target.parent)
    with _new_save(target.parent) as prefix:
        draft = target.with_name(f"{prefix}-{target.name}")
        try:
            yield draft
            flush(draft)
            if draft.is_dir() and target.is_dir():
                target.rename(draft.with_name(draft.name + _OLD))
            draft.replace(target)
        finally:
            _clear(target.parent, prefix)


def clear_killed_saves(folder: Path) -> None:
    """A save holds a lock while it runs, which the system drops when its process dies."""
    for prefix in {found[1] for path in folder.glob(".draft-*") if (found := _LEFT_BY_SAVE.fullmatch(path.name))}:
        with suppress(OSError), _lock_file(folder, prefix) as lock:  # still running, or another user's
            _lock(lock)
            _clear(folder, prefix)
            _unlink(lock)


def _clear(folder: Path, prefix: str) -> None:
    for path in list(folder.glob(f"{prefix}-*")):
        target = folder / path.name.removeprefix(f"{prefix}-").removesuffix(_OLD)
        if path.name.endswith(_OLD) and path.is_dir() and not target.exists():
            path.rename(target)  # the save stopped between its two renames
        else:
            _remove(path)


@contextmanager
def _new_save(folder: Path) -> Iterator[str]:
    """Yields the prefix of a save's files, and holds its lock."""
    while True:
        prefix = f".draft-{uuid.uuid4().hex[:8]}"
        with _lock_file(folder, prefix) as lock:
            try:
                _lock(lock)
            except (BlockingIOError, PermissionError):
                continue  # another save took it for a killed one's, in the moment before it was locked
            except OSError:
                pass  # this file system has no locks, so nobody clears its drafts either
            if Path(lock.name).exists():
                try:
                    yield prefix
                finally:
                    _unlink(lock)
                return


def _lock_file(folder: Path, prefix: str) -> IO[bytes]:
    return (folder / f"{prefix}.lock").open("ab")


def _lock(file: IO[bytes]) -> None:
    if sys.platform == "win32":
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _unlink(lock: IO[bytes]) -> None:
    if sys.platform == "win32":
        lock.close()  # it cannot remove an open file
    with suppress(OSError):
        Path(lock.name).unlink()


def write_text(target: Path, text: str) -> None:
    with replacing(target) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")
