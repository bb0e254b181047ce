import html
import re

import pytest
from markdown_it import MarkdownIt

from clinsim.runtime.card import write_card
from clinsim.runtime.manifest import Origin, read_manifest


@pytest.fixture
def card(bundles, tmp_path):
    def write(figures=None, scale=(0, 5), **origin):
        changes = {"origin": Origin(**{"label": "BiLSTM", "family": "bilstm"} | origin), "scale": scale}
        write_card(tmp_path, read_manifest(bundles["bilstm-int8"]).model_copy(update=changes), figures)
        return (tmp_path / "README.md").read_text(encoding="utf-8")

    return write


def test_the_card_gives_origin_stand_ins_data_metrics_and_limits(card):
    stand_in = "bert-base-cased (stand-in for ClinicalBERT)"
    text = card({"Test Pearson": "0.812"}, teacher="clinicalbert", stand_ins=[stand_in], data="stsb", seed=0)
    for expected in (
        "# BiLSTM\n",
        "not validated for clinical decisions",
        "- Teacher: clinicalbert\n- Seed: 0\n- Format: ONNX, int8\n- Scores: on the scale 0-5",
        stand_in,
        "Trained on stsb.\n",
        "| Test Pearson | 0.812 |",
        "tokens of each sentence",
        "None is built from the user's text",
    ):
        assert expected in text


def test_model_labelled_data_is_called_so(card):
    assert "model-labelled" in card(data="sample", model_labelled=True)
    assert "model-labelled" not in card(data="stsb")


def test_an_imported_model_claims_no_data_scale_or_figures(card):
    text = card(scale=None)
    assert "did not train this model" in text and "No study has measured" in text and "unbounded" in text
    assert "Stand-ins" not in text and "Teacher" not in text


def test_names_stay_text(card):
    name = "<img src=x> [a](b) ![c](d) *e* `f` g|h &amp; \\"
    text = card({name: name}, label=f"{name}\n# title", checkpoint=name, teacher=name, stand_ins=[name], data=name)
    page = MarkdownIt().enable("table").render(text)
    assert page.count(html.escape(name)) == 7
    assert not re.search("<(img|a|em)\\b", page) and page.count("<h1>") == 1


@pytest.mark.parametrize(
    "origin",
    [
        {"checkpoint": "a/reranker", "scale": None},
        {"data": "notes", "job": "relevance"},
        {"data": "notes", "teacher": "a/reranker", "unlabelled": True},
    ],
)
def test_a_reranker_or_its_student_is_not_called_a_similarity_model(card, origin):
    assert "query" in card(**origin).splitlines()[2] and "how alike" in card(data="stsb").splitlines()[2]
