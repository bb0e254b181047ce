import json

import pytest

import clinsim
from clinsim import ClinsimError
from clinsim.data import fingerprint
from clinsim.runtime.manifest import read_manifest, write_manifest

FILES = ["model.onnx", "tokenizer.json", "reference.json"]


def edit_manifest(folder, *, reseal=False, **changes):
    path = folder / "manifest.json"
    content = json.loads(path.read_text()) | changes
    if reseal:
        content["seal"] = fingerprint({name: value for name, value in content.items() if name != "seal"})
    path.write_text(json.dumps(content))


def refusal(folder):
    with pytest.raises(ClinsimError) as raised:
        clinsim.load(folder)
    return str(raised.value)


@pytest.mark.parametrize("name", FILES)
def test_a_missing_file_is_named(copy, name):
    (copy / name).unlink()
    assert f"incomplete: {name} is missing" in refusal(copy)


@pytest.mark.parametrize("name", FILES)
def test_one_changed_bit_is_caught(copy, name):
    content = bytearray((copy / name).read_bytes())
    content[len(content) // 2] ^= 1
    (copy / name).write_bytes(content)
    assert f"{name} does not match its checksum" in refusal(copy)


@pytest.mark.parametrize("content", [b"", b'{"format": 1, "ver', b"[]", b"null", b'{"format": "1"}', b"\xff\x00\x01"])
def test_a_manifest_that_cannot_be_read_is_called_damaged(copy, content):
    (copy / "manifest.json").write_bytes(content)
    assert "manifest.json is damaged" in refusal(copy)


def test_an_edited_manifest_is_refused(copy):
    edit_manifest(copy, scale=[0, 1])
    assert "changed after export" in refusal(copy)


def test_a_newer_format_asks_for_an_upgrade_whatever_else_it_holds(copy):
    (copy / "manifest.json").write_text('{"format": 99}')
    assert "format 99" in refusal(copy) and "Upgrade" in refusal(copy)


def test_a_manifest_cannot_name_a_file_outside_its_bundle(copy, tmp_path):
    checksums = read_manifest(copy).checksums
    (tmp_path / "other").write_bytes((copy / "model.onnx").read_bytes())
    for name in ("../other", str(tmp_path / "other"), "..\\other"):
        edit_manifest(copy, reseal=True, checksums=checksums | {name: checksums["model.onnx"]})
        assert "outside the bundle" in refusal(copy)


def test_a_link_out_of_the_bundle_is_refused_but_a_link_to_it_is_not(copy, tmp_path):
    (tmp_path / "current").symlink_to(copy)
    assert clinsim.load(tmp_path / "current").scale == (0, 5)
    (copy / "model.onnx").rename(tmp_path / "model.onnx")
    (copy / "model.onnx").symlink_to(tmp_path / "model.onnx")
    assert "link to a file outside the bundle" in refusal(copy)


@pytest.mark.parametrize("name", ["model.onnx", "tokenizer.json"])
def test_a_whole_file_that_the_libraries_cannot_open_gets_a_message(copy, name):
    (copy / name).write_text("from a later version")
    write_manifest(read_manifest(copy), copy)
    assert "Install the versions of onnxruntime and tokenizers" in refusal(copy)


def test_a_folder_that_is_no_bundle_is_told_from_one_that_is_absent(tmp_path):
    assert "it has no manifest.json" in refusal(tmp_path)
    assert "no such folder" in refusal(tmp_path / "absent")


def test_users_may_edit_the_card_and_add_files(copy):
    (copy / "README.md").write_text("Ours.")
    (copy / ".DS_Store").touch()
    assert clinsim.load(copy).scale == (0, 5)
