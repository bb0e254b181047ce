"""Gathers what a study downloads into one folder, for a machine with no network."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from baselines.checkpoints.hub import fetched_folder
from clinsim.data import fetch_dataset
from clinsim.files import replacing
from clinsim.progress import notice
from distill.config import StudyConfig, raise_together
from distill.study.planning.starts import find_starts


def fetch_study(config: StudyConfig, folder: Path, command: Sequence[str] | None = None) -> None:
    """The user's own data is neither read nor copied, so this can run where patient text may not go."""
    faults: list[str] = []
    starts = find_starts(config, command, faults)
    raise_together(faults)
    folder.mkdir(parents=True, exist_ok=True)
    for source in filter(None, (config.data, *config.also_test)):
        fetch_dataset(source, folder)
    for start in starts.values():
        checkpoint = start.checkpoint.downloaded()
        target = fetched_folder(folder, checkpoint.source)
        if not checkpoint.from_hub:
            what = "folder" if checkpoint.path.is_dir() else "file"
            notice(f"{start.label} is a {what} of yours, and is not copied. Carry it along.")
        elif not target.is_dir():
            with replacing(target) as draft:
                for name in checkpoint.files:
                    (draft / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(checkpoint.folder / name, draft / name)
            notice(f"Fetched {checkpoint.source}")
