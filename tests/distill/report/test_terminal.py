import io
import shlex
import sys
from pathlib import Path

import pytest

from distill.report import print_summary
from tests.distill.report import studies
from tests.distill.report.studies import recommendation

PAIR = ["--pair", "No chest pain.", "Denies chest pain."]
Output = pytest.CaptureFixture[str]


@pytest.fixture(autouse=True)
def wide_plain_terminal(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.setattr(sys, "argv", ["pytest"])


def test_summary_fits_80_columns_in_reading_order(capsys: Output) -> None:
    results = studies.crowded()
    print_summary(results, Path("runs/a"))
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines[:-1])) <= 80
    words = " ".join(" ".join(lines).split())
    parts = ["stand-in for", "int8 0.788 4,500 8,100 7.5", "biosentvec failed at train", "model-labelled"]
    places = [words.index(part) for part in (*parts, recommendation(results), "Report: runs/a/report.html")]
    assert places == sorted(places)


@pytest.mark.parametrize("folder", ["runs/a", "it's my [red]run[/red] – $HOME :smile: " + "x" * 90])
def test_last_line_is_one_command_that_a_shell_splits_rightly(capsys: Output, folder: str) -> None:
    print_summary(studies.typical(), Path(folder))
    command = capsys.readouterr().out.splitlines()[-1]
    assert shlex.split(command) == ["distill", "score", f"{folder}/bundles/tinybert-int8", *PAIR]


def test_the_command_uses_the_fastest_bundle_when_nothing_fits(capsys: Output) -> None:
    print_summary(studies.nothing_fits(), Path("-a"))
    assert shlex.split(capsys.readouterr().out.splitlines()[-1])[2] == "./-a/bundles/bilstm-int8"


def test_with_no_bundle_the_summary_ends_with_the_report(capsys: Output) -> None:
    print_summary(studies.all_failed(), Path("a"))
    assert capsys.readouterr().out.splitlines()[-1] == "Report: a/report.html"


@pytest.mark.parametrize(
    ("script", "on_path", "expected"),
    [
        ("work/.venv/bin/distill", "work/.venv/bin", "distill"),
        ("work/.venv/bin/distill", "other", ".venv/bin/distill"),
        ("work/.venv/bin/distill", "empty", ".venv/bin/distill"),
        ("work/distill", "empty", "./distill"),
        ("my env/distill", "empty", "{root}/my env/distill"),
        ("work/__main__.py", "empty", "distill"),
    ],
)
def test_the_command_names_the_running_script_where_path_would_miss_it(
    capsys: Output, monkeypatch: pytest.MonkeyPatch, tmp_path: Path, script: str, on_path: str, expected: str
) -> None:
    for path in (tmp_path / script, tmp_path / "other/distill", tmp_path / "work/file"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o755)
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("PATH", str(tmp_path / on_path))
    monkeypatch.setattr(sys, "argv", [str(tmp_path / script)])
    print_summary(studies.typical(), Path("a"))
    assert shlex.split(capsys.readouterr().out.splitlines()[-1])[0] == expected.format(root=tmp_path)


def test_names_are_not_read_as_markup_or_terminal_codes(capsys: Output) -> None:
    print_summary(studies.edited(studies.awkward(), "own-torch", label="[red]a[/red] :smile: \x1b[2J"), Path("a"))
    output = capsys.readouterr().out
    assert "[red]a[/red] :smile:" in output and "\x1b" not in output
    assert f"b failed at train: {studies.AWKWARD}" in " ".join(output.split())


def test_an_ascii_terminal_gets_the_summary_too(monkeypatch: pytest.MonkeyPatch) -> None:
    raw = io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(raw, encoding="ascii", write_through=True))
    print_summary(studies.edited(studies.typical(), "bilstm-torch", label="Modèle"), Path("a"))
    assert b"Mod?le" in raw.getvalue()
