"""Which code made a run."""

import shutil
import subprocess
from pathlib import Path

import clinsim


def own_commit() -> str | None:
    """None for an installed wheel, whose version says it. Changed source adds "-dirty"; a rewritten report does not."""
    root = Path(clinsim.__file__).parents[1]
    if not ((root / ".git").exists() and shutil.which("git")):
        return None

    def git(*arguments: str) -> str:
        return subprocess.run(["git", "-C", root, *arguments], capture_output=True, text=True).stdout.strip()

    commit = git("rev-parse", "--short=12", "HEAD")
    changed = git("status", "--porcelain", "--", "clinsim", "distill", "baselines", "export")
    return commit + "-dirty" * bool(changed) if commit else None
