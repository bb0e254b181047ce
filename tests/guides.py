"""Runs a guide's own commands, with a tiny config laid over each study."""

import re
import shlex
from contextlib import chdir
from pathlib import Path

import pytest
import yaml

from distill.cli import main

ROOT = Path(__file__).parents[1]


def follow(guide, folder, tiny):
    text = (ROOT / "docs" / "guides" / f"{guide}.md").read_text(encoding="utf-8")
    lines = "".join(re.findall(r"```sh\n(.*?)```", text, flags=re.DOTALL)).splitlines()
    assert len(lines) >= 3
    for program, *words in map(shlex.split, lines):
        assert program == "distill"
        if words[0] == "run":
            published = {}
            if "--config" in words:
                at = words.index("--config")
                published = yaml.safe_load((ROOT / words[at + 1]).read_bytes())
                del words[at : at + 2]
            (folder / "tiny.yaml").write_text(yaml.safe_dump(published | tiny))
            words += ["--config", "tiny.yaml"]
        if words[0] == "bench":
            words += ["--budget-ms", "10"]
        with chdir(folder), pytest.raises(SystemExit) as ended:
            main(words)
        assert not ended.value.code, words
