import shutil
from pathlib import Path

import pytest

from clinsim import ClinsimError
from distill import StudyConfig
from distill.entry import check_study, destination_of
from distill.exporting import export_model
from export.bundle import writing_bundle
from tests.distill.report.test_files import contents
from tests.distill.test_outputs import write
from tests.lookalikes import write_cross_encoder


def finish(**values):
    config = StudyConfig(**values)
    destination = destination_of(config, check_study(config))
    write(destination.writing(), "results.json")
    return destination.name.name


def test_two_sites_files_of_one_name_get_two_folders(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = Path(tiny["data"]).read_text().splitlines(keepends=True)
    for site, rows in (("a", lines[:-1]), ("b", lines)):
        Path(site).mkdir()
        Path(site, "pairs.tsv").write_text("".join(rows))
    a, b = (tiny | {"teacher": "minilm", "data": f"{site}/pairs.tsv"} for site in "ab")
    again = a | {"seeds": 3, "budget_ms": 50, "student": "all"}
    assert [finish(**values) for values in (a, b, again)] == [f"pairs-minilm-quick{end}" for end in ("", "-2", "")]
    with pytest.raises(ClinsimError, match="a study of other data"):
        check_study(StudyConfig(**b, out="runs/pairs-minilm-quick"))


def test_an_export_replaces_the_same_model_but_not_its_namesake(tmp_path):
    first, second = (write_cross_encoder(tmp_path / site / "model", layers=1, seed=ord(site)) for site in "ab")
    out = tmp_path / "bundle"
    for activation in ("identity", "sigmoid"):
        export_model(str(first), out, activation, None, offline=True)
    before = contents(out)
    with pytest.raises(ClinsimError, match="another model"):
        export_model(str(second), out, "sigmoid", None, offline=True)
    assert contents(out) == before


def test_int8_replaces_only_a_bundle_of_its_own_model(bundles, tmp_path):
    def save(name):
        with writing_bundle(tmp_path / "out") as draft:
            shutil.copytree(bundles[name], draft, dirs_exist_ok=True)

    save("minilm-onnx")
    save("minilm-int8")
    with pytest.raises(ClinsimError, match="another model"):
        save("bilstm-int8")
    assert contents(tmp_path / "out") == contents(bundles["minilm-int8"])
