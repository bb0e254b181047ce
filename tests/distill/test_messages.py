"""What a user is told in place of a traceback."""

import errno
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from clinsim.data import ReadOptions
from clinsim.errors import ClinsimError
from distill import cli
from distill.config import StudyConfig, read_options_of
from distill.outputs import Destination
from distill.study.measuring.points import Evaluation
from tests.distill.report import studies

ODD_VALUES = ["1", "-1:1", ".nan", "true", "null", "[1, [a]]", "{1: 2}", "{tower: {self: 3}}", "2024-13-45", "!!bool x"]
# The signal is real, and arrives as the named module is looked for.
INTERRUPTED = """
import runpy, signal, sys

class Finder:
    def find_spec(self, name, *others):
        if name == {module!r}:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt as error:
                raise {raised}

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Finder())
sys.argv[1:] = {arguments!r}
runpy.run_module({package!r}, run_name="__main__")
"""


@pytest.fixture
def config(tmp_path):
    def config(text):
        (tmp_path / "study.yaml").write_text(text)
        return StudyConfig.from_file(tmp_path / "study.yaml")

    return config


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("scale: 1:5", ReadOptions(scale=(1, 5))),
        ("scale: -1:1", ReadOptions(scale=(-1, 1))),
        ("scale: 1:4.5", ReadOptions(scale=(1, 4.5))),
        ("scale: [0, 4]", ReadOptions(scale=(0, 4))),
        ("columns: [1, 2, 3]", ReadOptions(columns="1,2,3")),
        ("columns: [old, new, 4]", ReadOptions(columns="old,new,4")),
        ("group_by: 4", ReadOptions(group_by="4")),
        ("encoding: 1252", ReadOptions(encoding="1252")),
    ],
)
def test_a_config_takes_values_as_the_flags_do(text, options, config):
    assert read_options_of(config(text)) == options


@pytest.mark.parametrize("name", ["2019", "007", "2024-01-02"])
def test_a_folder_may_be_named_like_a_number_or_a_date(name, config):
    study = config(f"data: {name}\nout: {name}\nalso_test: {name}")
    assert (study.data, str(study.out), study.also_test) == (name, name, (name,))


def test_no_key_gives_a_traceback(config):
    refused = set()
    for key in [*StudyConfig.model_fields, "self", "1"]:
        for value in ODD_VALUES:
            try:
                config(f"{key}: {value}")
            except ClinsimError:
                refused.add((key, value))
    assert {("self", "1"), ("seeds", ".nan"), ("columns", "[1, [a]]"), ("scale", "1")} <= refused


@pytest.mark.parametrize(
    ("package", "arguments", "module", "raised"),
    [
        ("distill", ["--help"], "typer", ""),
        ("export", ["--help"], "typer", ""),
        ("distill", ["data", "sample"], "clinsim.data.summary", "ImportError('initialization failed') from error"),
    ],
)
def test_an_early_ctrl_c_prints_no_traceback(package, arguments, module, raised):
    code = INTERRUPTED.format(package=package, arguments=arguments, module=module, raised=raised)
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "")


def test_a_full_disk_under_out_says_so(tmp_path, monkeypatch, capsys):
    from distill.study.measuring.run_folder import write_run

    def full(source, target, **options):
        raise OSError(errno.ENOSPC, "No space left on device", source)

    (tmp_path / "bundle").mkdir()
    (tmp_path / "bundle/model.onnx").touch()
    point = next(point for point in studies.typical().points if point.bundle)
    measured = SimpleNamespace(point=point, bundle_source=tmp_path / "bundle")
    monkeypatch.setattr(shutil, "copyfile", full)
    monkeypatch.setattr(
        cli,
        "app",
        lambda *_, **__: write_run(Evaluation(studies.typical(), [measured], None), Destination(tmp_path / "run")),
    )
    with pytest.raises(SystemExit, match="2"):
        cli.main([])
    assert capsys.readouterr().err == (
        f"error: The disk that holds {tmp_path / 'run'} is full. "
        "Free some space and repeat the command: finished steps are kept.\n"
    )


def test_a_full_disk_in_a_librarys_own_error_says_so(monkeypatch, capsys):
    def export(*_, **__):
        raise RuntimeError("I/O error: No space left on device (os error 28)")

    monkeypatch.setattr(cli, "app", export)
    with pytest.raises(SystemExit, match="2"):
        cli.main([])
    assert capsys.readouterr().err.startswith("error: The disk is full. Free some space")
