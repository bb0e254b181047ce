"""The paper's guide is followed in distill/test_paper_study.py, which reads its runs."""

import shutil
from pathlib import Path

import clinsim.search
from baselines.checkpoints.hub import fetched_folder
from clinsim.data import sample_pairs
from tests.guides import follow
from tests.lookalikes import RERANKER


def unlabelled(tiny, **settings):
    return {name: value for name, value in tiny.items() if name != "data"} | {"settings": tiny["settings"] | settings}


def test_compress_the_model_that_i_have(tiny, models, tmp_path, capsys):
    shutil.copytree(fetched_folder(models, RERANKER), tmp_path / "my_model")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/ward.txt").write_text("\n".join(sample_pairs().take(range(0, 900, 12)).sentences()))
    follow("compress", tmp_path, unlabelled(tiny) | {"student": "bilstm"})
    assert "Report: runs/notes/report.html" in capsys.readouterr().out


def test_speed_up_my_search(tiny, tmp_path, capsys):
    shutil.copytree(Path(clinsim.search.__file__).with_name("sample"), tmp_path / "my_search")
    (tmp_path / "hits.txt").write_text("\n".join(sample_pairs().take(range(8)).sentences()))
    matcher = {"token_width": 24, "teaching": {"scores": {"epochs": 1, "min_steps": 0}}}
    follow("search", tmp_path, unlabelled(tiny, matcher=matcher, search={"checked_queries": 8}) | {"candidates": 4})
    printed = capsys.readouterr().out
    assert "Report: runs/search/report.html" in printed and "nDCG@10" in printed
    assert all(len(line.split("\t")) == 2 for line in printed.splitlines()[-5:])
