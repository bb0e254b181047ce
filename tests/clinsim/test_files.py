import subprocess
import sys

import pytest

from clinsim.files import replacing, write_text

KILLED = """
import os, sys
from pathlib import Path
from clinsim.files import replacing

moment, target = sys.argv[1], Path(sys.argv[2])
if moment == "between renames":
    Path.replace = lambda *_: os._exit(9)
with replacing(target) as draft:
    if moment == "before writing":
        os._exit(9)
    draft.mkdir()
    (draft / "vectors").write_text("new")
    if moment == "while writing":
        os._exit(9)
"""


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("moment", ["before writing", "while writing", "between renames"])
def test_the_next_save_clears_a_killed_one_and_keeps_the_old_folder(tmp_path, moment):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "vectors").write_text("old")
    assert subprocess.run([sys.executable, "-c", KILLED, moment, tmp_path / "model"]).returncode == 9
    assert names(tmp_path) != ["model"]
    write_text(tmp_path / "other.txt", "text")
    assert names(tmp_path) == ["model", "other.txt"]
    assert (tmp_path / "model" / "vectors").read_text() == "old"


def test_a_save_that_is_still_running_keeps_its_draft(tmp_path):
    with replacing(tmp_path / "index") as draft:
        draft.write_text("slow")
        write_text(tmp_path / "index", "fast")
    assert (names(tmp_path), (tmp_path / "index").read_text()) == (["index"], "slow")


def test_a_draft_with_no_lock_goes_and_a_users_like_named_file_stays(tmp_path):
    for name in (".draft-0a1b2c3d-index.npz", ".draft-letter.txt"):
        (tmp_path / name).write_text("text")
    write_text(tmp_path / "index.npz", "text")
    assert names(tmp_path) == [".draft-letter.txt", "index.npz"]
