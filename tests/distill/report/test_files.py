from pathlib import Path
from xml.etree import ElementTree

import pytest

from clinsim import ClinsimError
from clinsim.evaluation.metrics import Metrics
from distill.report import write_report
from distill.report.formatting import MODEL_LABELLED
from tests.distill.report import studies
from tests.distill.report.studies import recommendation

TABLES = ["points", "steps", "against-teacher", "against-control", "bands", "accuracy", "timing", "worst-pairs"]
TABLES += ["ranking", "ranking-compressed", "published"]
KINDS = ("svg", "png", "pdf")
FILES = {"report.html", "report.md", *(f"pareto{form}.{kind}" for form in ("", "-column") for kind in KINDS)}


def contents(folder: Path) -> dict[str, bytes]:
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def written(tmp_path_factory: pytest.TempPathFactory) -> dict[str, bytes]:
    folder = tmp_path_factory.mktemp("run")
    write_report(studies.typical(), folder)
    return contents(folder)


def test_every_file_is_written_and_no_partial_one_is_left(written: dict[str, bytes]) -> None:
    tables = {f"tables/{name}.{extension}" for name in TABLES for extension in ("csv", "tex")}
    assert set(written) == FILES | tables | {f"{name}.{kind}" for name in ("bands", "speedup") for kind in KINDS}
    assert written["pareto.png"].startswith(b"\x89PNG") and written["pareto.pdf"].startswith(b"%PDF")
    assert ElementTree.fromstring(written["pareto.svg"]).tag.endswith("svg")


def test_the_same_results_give_the_same_bytes_on_another_day(
    written: dict[str, bytes], tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "86400")  # Matplotlib's idea of today
    write_report(studies.typical(), tmp_path)
    assert [name for name, content in contents(tmp_path).items() if content != written[name]] == []


def test_markdown_opens_with_the_recommendation_and_the_bundle(written: dict[str, bytes]) -> None:
    first, *_, given_up, second = written["report.md"].decode().split("\n\n")[:5]
    assert given_up.startswith("**Given up:** 0.014")
    assert first.replace("**", "") == recommendation(studies.typical())
    assert "bundles/tinybert-int8" in second


def test_the_figure_for_a_paper_is_one_column_wide_and_recommends_nothing(written: dict[str, bytes]) -> None:
    assert ElementTree.fromstring(written["pareto-column.svg"]).get("width") == "240pt"
    assert b"recommended" in written["pareto.svg"]
    assert b"recommended" not in written["pareto-column.svg"] and b"Deploy" not in written["pareto-column.svg"]


def test_only_keeps_the_named_points_and_the_whole_runs_verdict(tmp_path: Path) -> None:
    results = studies.typical()
    with pytest.raises(ClinsimError, match=r"no point or model 'bilstn'.*bilstm-int8"):
        write_report(results, tmp_path, ["bilstn"])
    write_report(results, tmp_path, ["bilstm-control", "clinicalbert-torch"])
    rows = (tmp_path / "tables/points.csv").read_text().splitlines()[1:]
    assert len(rows) == 4 and not any("TinyBERT" in row for row in rows)
    figure = (tmp_path / "pareto-column.svg").read_text()
    assert "bilstm-control" in figure and "tinybert" not in figure
    assert (tmp_path / "report.md").read_text().startswith("**Deploy tinybert-int8**")


@pytest.mark.parametrize("name", ["report.html", "report.md", "pareto.svg", "bands.svg", "tables/points.tex"])
def test_model_labelled_data_is_declared(written: dict[str, bytes], name: str) -> None:
    assert MODEL_LABELLED in written[name].decode()


def test_a_run_with_no_points_reports_its_failures(tmp_path: Path) -> None:
    write_report(studies.all_failed(), tmp_path)
    files = contents(tmp_path)
    assert set(files) == FILES
    for name in ("report.html", "report.md"):
        assert b"minilm failed at train: The disk is full." in files[name]


def test_null_figures_are_left_off_the_plot_and_counted(tmp_path: Path) -> None:
    constant = Metrics(pearson=None, spearman=None, r2=None, mse=2.0)
    nulls = dict.fromkeys(("dev", "test", "bundle_dev", "bundle_test"), constant)
    results = studies.edited(studies.awkward(), "own-onnx", **nulls, rerank_in_budget=0, bands=[], misses=[])
    write_report(results, tmp_path)
    text = (tmp_path / "report.md").read_text(encoding="utf-8")
    assert "Not plotted: 1 point" in text and "| onnx | – | – | – | 95 | 0 | 90 |" in text
    assert MODEL_LABELLED not in text


def test_a_band_with_no_pairs_gets_no_panel(written: dict[str, bytes]) -> None:
    figure = written["bands.svg"].decode()
    assert "Gold 1 to 2" in figure and "Gold 0 to 1" not in figure


def test_the_band_plot_leaves_controls_to_the_table(tmp_path: Path) -> None:
    results = studies.typical()
    write_report(results, tmp_path)
    assert any(point.role == "control" for point in results.points)
    figure = (tmp_path / "bands.svg").read_text(encoding="utf-8")
    assert "BiLSTM" in figure and "control" not in figure
    assert "control" in (tmp_path / "tables/bands.csv").read_text(encoding="utf-8")
