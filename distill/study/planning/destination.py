"""Where a run may write. It is checked before training, so that hours of work cannot end in a refusal."""

import os
import re
from pathlib import Path

from clinsim.errors import ClinsimError
from distill.config import StudyConfig, own_teachers

RUN_MARKER = ".clinsim-run"  # marks a folder as ours, and lists the files that we wrote there


def out_folder(config: StudyConfig) -> Path:
    words = [
        Path(config.data or config.search or config.text[0]).stem,
        *(Path(name).name for name in own_teachers(config)),
        config.effort,
    ]
    return config.out or Path("runs") / re.sub(r"[^\w.]+", "-", "-".join(words)).strip("-.")


def check_out(out: Path) -> None:
    if out.exists() and not (out.is_dir() and ((out / RUN_MARKER).is_file() or not any(out.iterdir()))):
        raise ClinsimError(f"--out {out} exists and is not a clinsim run folder, so it is left alone. Name a new one.")
    nearest = next(folder for folder in (out.absolute(), *out.absolute().parents) if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise ClinsimError(f"--out {out} cannot be written, since {nearest} is not a writable folder. Name another.")
