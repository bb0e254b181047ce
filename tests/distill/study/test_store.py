import json
import stat

import pytest

from clinsim.errors import ClinsimError
from clinsim.files import replacing
from distill.study.store import Store


def filled(root, *keys):
    store = Store(root)
    store.create()
    for key in keys:
        (store.begin(key, {}) / "data.bin").write_bytes(b"x" * 300_000)
        store.commit(key, "train", f"Train {key}", 1.0, {})
    return store


def test_an_entry_exists_only_once_committed(own_store):
    store = filled(own_store)
    (store.begin("a", {}) / "half.bin").write_text("half")
    assert store.intact("a") is None
    assert list(store.begin("a", {}).iterdir()) == []


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "data.bin").write_bytes(b"y" * 300_000),
        lambda folder: (folder / "data.bin").unlink(),
        lambda folder: (folder / "vectors.npy").touch(),
        lambda folder: (folder.parent / "entry.json").write_text("{"),
    ],
)
def test_a_damaged_entry_is_not_served(own_store, damage):
    assert filled(own_store, "a").intact("a").title == "Train a"
    damage(Store(own_store).folder("a"))
    assert Store(own_store).intact("a") is None


def test_work_survives_unless_its_inputs_were_made_again(own_store):
    store = filled(own_store)
    store.begin("a", {"teacher": "one"})
    (store.work_folder("a") / "epoch").touch()
    store.begin("a", {"teacher": "one"})
    assert (store.work_folder("a") / "epoch").exists()
    store.begin("a", {"teacher": "two"})
    assert not (store.work_folder("a") / "epoch").exists()


def test_only_its_owner_can_read_the_store(own_store):
    own_store.mkdir(mode=0o755)
    filled(own_store)
    assert stat.S_IMODE(own_store.stat().st_mode) == 0o700


def test_someone_elses_folder_and_a_newer_store_are_refused(tmp_path):
    (tmp_path / "thesis.txt").touch()
    with pytest.raises(ClinsimError, match="holds other files"):
        Store(tmp_path)
    (tmp_path / "store.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(ClinsimError, match="newer clinsim"):
        Store(tmp_path)


def test_the_command_lists_sizes_and_removes_only_what_is_named(own_store, command):
    filled(own_store, "abc1", "abd2")
    assert "abc1        0.3 MB  Train abc1" in command("distill store").stdout
    ambiguous = command("distill store remove abc ab")
    assert (ambiguous.returncode, list(Store().holdings())) == (2, ["abc1", "abd2"])
    assert command("distill store remove abc").stdout == "Removed abc1\n"
    assert list(Store().holdings()) == ["abd2"]


def test_a_failed_write_leaves_the_old_folder_and_no_litter(tmp_path):
    (tmp_path / "kept").mkdir()
    (tmp_path / "kept" / "old").touch()
    with pytest.raises(OSError, match="full"), replacing(tmp_path / "kept") as draft:
        draft.mkdir()
        raise OSError("full")
    assert [path.name for path in tmp_path.rglob("*")] == ["kept", "old"]
