"""Runs a guide's own commands, with a tiny config laid over each study."""

import re
import shlex
from pathlib import Path

import yaml

from tests import commands
from tests.shortcuts import set_timer

ROOT = Path(__file__).parents[1]


def follow(guide, folder, tiny):
    """Gives what the commands printed."""
    text = (ROOT / "docs" / "guides" / f"{guide}.md").read_text(encoding="utf-8")
    lines = "".join(re.findall(r"```sh\n(.*?)```", text, flags=re.DOTALL)).splitlines()
    assert len(lines) >= 3
    printed = []
    for program, *words in map(shlex.split, lines):
        if words[0] in ("run", "compress"):
            published = {}
            if "--config" in words:
                at = words.index("--config")
                published = yaml.safe_load((ROOT / words[at + 1]).read_bytes())
                del words[at : at + 2]
            (folder / "tiny.yaml").write_text(yaml.safe_dump(published | tiny))
            words += ["--config", "tiny.yaml"]
        if words[0] == "bench":
            words += ["--budget-ms", "10"]
        with set_timer():
            done = commands.run(shlex.join([program, *words]), folder, CLINSIM_STORE=folder / "store")
        assert done.returncode == 0, done.stderr
        printed.append(done.stdout)
    return "".join(printed)
