"""What a user is told in place of a traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from clinsim.errors import ClinsimError, install_command, is_full_disk

_EXTRAS = {"bm25s": "search", "Stemmer": "search"} | dict.fromkeys(
    ("fastapi", "prometheus_client", "starlette", "uvicorn"), "serve"
)


@contextmanager
def plain_errors(distribution: str) -> Iterator[None]:
    try:
        yield
    except ClinsimError as error:
        _fail(str(error))
    except ModuleNotFoundError as error:
        module = (error.name or "").partition(".")[0]
        if module not in _EXTRAS:
            raise
        install = install_command(distribution, _EXTRAS[module])
        _fail(f"This needs the `{_EXTRAS[module]}` extra, and this environment lacks {module}. Run: {install}")
    except Exception as error:
        file = getattr(error, "filename2", None) or getattr(error, "filename", None)  # a copy's target is the second
        if is_full_disk(error):
            disk = f"The disk that holds {file}" if file else "The disk"
            _fail(f"{disk} is full. Free some space and repeat the command: finished steps are kept.")
        if not isinstance(error, OSError):
            raise
        _fail(f"{file or 'A file'} cannot be used: {error.strerror or error}. Check the path and its permissions.")


def _fail(message: str) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(2)


@contextmanager
def quiet_interrupt() -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, Exception) as error:
        if not _interrupted(error):
            raise
        sys.exit(130)


def _interrupted(error: BaseException | None) -> bool:
    """Libraries that are stopped while they load raise errors of their own, such as ImportError."""
    return error is not None and (isinstance(error, KeyboardInterrupt) or _interrupted(error.__context__))
