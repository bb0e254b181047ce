"""What the user is told when something needs their attention."""

import shlex
import sys
from pathlib import Path


class ClinsimError(Exception):
    """Names a cause and its fix, and never quotes a sentence. The command line prints it and exits 2."""


class TruncationWarning(UserWarning):
    """Some texts were not read whole: the model lacks their script, or they were cut with `windows=False`."""


def is_full_disk(error: Exception) -> bool:
    """Goes by the words, as shutil, safetensors and PyTorch wrap the system's error in types of their own."""
    return any(words in str(error) for words in ("No space left", "quota exceeded", "File too large"))


def install_command(distribution: str, extra: str) -> str:
    """The pip of this very environment finds the distribution installed, and adds only the extra's packages."""
    return shlex.join([sys.executable, "-m", "pip", "install", f"{distribution}[{extra}]"])


def refusal(folder: Path, obstacle: str) -> ClinsimError:
    return ClinsimError(f"--out {folder} holds {obstacle}, so it is left alone. Name a new folder, or remove that one.")
