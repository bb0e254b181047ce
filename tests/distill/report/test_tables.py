import csv
import io
import re

import pytest
from markdown_it import MarkdownIt

from clinsim.display import markdown_text
from distill.points import Change
from distill.report import formatting, latex
from distill.report.table import Table, to_csv
from distill.results import Results
from tests.distill.report import studies
from tests.distill.report.studies import AWKWARD, BERT, TINY, tables


def table(results: Results, name: str) -> Table:
    return next(table for table in tables(results) if table.name == name)


def shown(results: Results, name: str, point_id: str) -> dict[str, str]:
    found = table(results, name)
    row = next(row for row in found.rows if row.point.id == point_id)
    return {" ".join(column.header.split()): text for column, text in zip(found.columns, row.texts, strict=True)}


def spreadsheet(results: Results, name: str) -> list[dict[str, str]]:
    return list(csv.DictReader(io.StringIO(to_csv(table(results, name)))))


def test_a_step_shows_its_change_in_pearson_speed_and_size() -> None:
    assert shown(studies.typical(), "steps", "tinybert-int8") == {
        "Step": "onnx → int8",
        "Change in Pearson": "-0.0020",
        "95% interval": "-0.0060 to +0.0020",
        "Verdict": "no clear change",
        "Speed": "1.64×",
        "Size": "0.25×",
    }


def test_a_rounding_error_is_not_called_worse() -> None:
    noise = Change(against="bilstm-torch", pearson=-2e-8, interval=(-3e-8, -1e-8), speed=1.5, size=1)
    row = shown(studies.edited(studies.typical(), "bilstm-onnx", from_parent=noise), "steps", "bilstm-onnx")
    assert (row["Change in Pearson"], row["Verdict"]) == ("0.0000", "no clear change")


def test_students_are_compared_with_their_controls_and_teachers() -> None:
    bought = shown(studies.typical(), "against-control", "tinybert-int8")
    assert (bought["Control's Pearson"], bought["Change in Pearson"], bought["Verdict"]) == (
        "0.769",
        "+0.0750",
        "better",
    )
    lost = shown(studies.typical(), "against-teacher", "bilstm-int8")
    assert (lost["Change in Pearson"], lost["Verdict"], lost["Speed"]) == ("-0.0460", "worse", "125×")


def test_every_table_names_the_stand_in_and_the_stand_in_teacher() -> None:
    for each in tables(studies.typical()):
        names = {row.model for row in each.rows if row.point.series == "tinybert"}
        if each.rows and each.name != "published":  # the paper has no students
            assert names == {f"{TINY}, taught by {BERT}"}, each.name


def test_a_single_real_teacher_is_not_repeated_in_its_students_names() -> None:
    teacher = studies.variants_of("minilm", "MiniLM", "teacher", 0.86, [21, 25, 40], 90)
    points = teacher + studies.distilled(teacher, "bilstm", "BiLSTM", (0.8, 0.7), [300, 500, 800], size=40)
    groups = table(studies.study(points, None), "points").groups
    assert [group[0].model for group in groups] == ["MiniLM", "BiLSTM", "BiLSTM, control"]


def test_the_bundles_own_score_appears_only_with_several_seeds() -> None:
    assert "Bundle's own" not in shown(studies.typical(), "points", "bilstm-int8")
    row = shown(studies.crowded(), "points", "static-int8")
    assert (row["Seeds"], row["Test Pearson"], row["Bundle's own"]) == ("3", "0.788", "0.793")


def test_status_tells_the_recommended_bundle_from_those_that_merely_fit() -> None:
    ids = ("tinybert-int8", "tinybert-control-int8", "tinybert-control-onnx")
    statuses = [shown(studies.typical(), "points", point_id)["Status"] for point_id in ids]
    assert statuses == ["recommended, frontier", "fits", ""]


def test_bands_carry_their_counts_and_an_empty_band_has_no_error() -> None:
    row = shown(studies.typical(), "bands", "bilstm-onnx")
    assert (row["0 to 1 (0 pairs)"], row["2 to 3 (100 pairs)"]) == ("–", "0.376")


def test_the_indexed_figure_is_labelled_and_its_limit_is_a_lower_bound() -> None:
    assert shown(studies.typical(), "timing", "bilstm-int8")["Candidates encoded beforehand"] == "at least 100,000"


def test_worst_pairs_have_sentence_columns_only_when_the_results_hold_sentences() -> None:
    row = shown(studies.typical(), "worst-pairs", "bilstm-int8")
    assert row == {"Variant": "int8", "Similarity": "low", "Test row": "17", "Gold": "0.50", "Predicted": "3.25"}
    assert shown(studies.awkward(), "worst-pairs", "own-int8")["Sentence 1"] == AWKWARD


def test_csv_keeps_numbers_as_numbers_and_splits_intervals() -> None:
    row = next(row for row in spreadsheet(studies.typical(), "steps") if row["Point"] == "tinybert-int8")
    figures = [float(row[name]) for name in ("Change in Pearson", "95% interval, low", "95% interval, high", "Speed")]
    assert figures == pytest.approx([-0.002, -0.006, 0.002, 72 / 44])


def test_csv_holds_no_live_formula() -> None:
    row = spreadsheet(studies.awkward(), "worst-pairs")[-1]
    assert (row["Model"], row["Sentence 1"], row["Sentence 2"]) == (f"'{AWKWARD}", f"'{AWKWARD}", "'-2 mg;\n@home")


@pytest.mark.parametrize(
    "text", [AWKWARD, "- a", "1. a", "---", "# a", "![a](b)", "&amp;", "~~a~~", "a\\", "<http://a.example>"]
)
def test_markdown_renders_text_as_itself(text: str) -> None:
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown_text(text))
    assert [token.type for token in tokens] == ["paragraph_open", "inline", "paragraph_close"]
    assert [(child.type, child.content) for child in tokens[1].children or []] == [("text", text)]


def test_latex_escapes_what_it_would_interpret() -> None:
    assert latex.escape(r"[a] 5% & $x_1^2$ \input{f} --show") == (
        r"{[}a{]} 5\% \& \$x\_1\textasciicircum{}2\$ \textbackslash{}input\{f\} -{}-show"
    )


def test_latex_rows_keep_their_columns_and_the_notice() -> None:
    source = latex.to_latex(table(studies.awkward(), "worst-pairs"), "Model-labelled.")
    rows = [line for line in source.splitlines() if line.endswith(r"\\") and "multicolumn" not in line]
    assert [len(re.split(r"(?<!\\)&", row)) for row in rows] == [7] * 6
    assert r"\frac" not in source and "Model-labelled.}" in source


def test_a_latex_table_longer_than_a_page_can_break() -> None:
    assert r"\begin{longtable}" in latex.to_latex(table(studies.crowded(), "points"), None)
    assert r"\begin{table*}" in latex.to_latex(table(studies.typical(), "points"), None)


@pytest.mark.parametrize(
    ("value", "text"), [(0.034, "0.034"), (0.8, "0.80"), (6.74, "6.7"), (9.97, "10"), (4700, "4,700")]
)
def test_amounts_keep_two_digits_at_any_size(value: float, text: str) -> None:
    assert formatting.amount(value) == text
