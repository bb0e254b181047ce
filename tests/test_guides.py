"""The paper's guide is followed in distill/test_paper_study.py, which reads its runs."""

import re
import shutil
from pathlib import Path

import clinsim.search
from clinsim.data import sample_pairs
from clinsim_torch.checkpoints.hub import fetched_folder
from tests.distill.test_compress import SETTINGS as SMALL_COMPRESSION
from tests.guides import ROOT, follow
from tests.lookalikes import RERANKER


def unlabelled(tiny, **settings):
    return {name: value for name, value in tiny.items() if name != "data"} | {"settings": tiny["settings"] | settings}


def test_compress_the_model_that_i_have(tiny, models, tmp_path, quickly):
    shutil.copytree(fetched_folder(models, RERANKER), tmp_path / "my_model")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/ward.txt").write_text("\n".join(sample_pairs().take(range(0, 900, 12)).sentences()))
    values = unlabelled(tiny, **SMALL_COMPRESSION) | {"prune": 2, "candidates": 12, "clinical": None}
    printed = follow("compress", tmp_path, values)
    assert "Report: runs/notes/report.html" in printed and "-verified-int8" in printed


def test_speed_up_my_search(tiny, tmp_path, quickly):
    shutil.copytree(Path(clinsim.search.__file__).with_name("sample"), tmp_path / "my_search")
    (tmp_path / "hits.txt").write_text("\n".join(sample_pairs().take(range(8)).sentences()))
    matcher = {"token_width": 24, "teaching": {"scores": {"epochs": 1, "min_steps": 0}}}
    values = unlabelled(tiny, matcher=matcher, search={"checked_queries": 8}) | {"candidates": 4, "prune": "none"}
    printed = follow("search", tmp_path, values)
    assert "Report: runs/search/report.html" in printed and "nDCG@10" in printed
    assert all(len(line.split("\t")) == 2 for line in printed.splitlines()[-5:])


def test_find_copied_sentences_in_notes(tiny, tmp_path, quickly, monkeypatch, capsys):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/guides/dedupe.md").read_text(), flags=re.DOTALL))
    (tmp_path / "notes.csv").write_text(blocks["csv"])
    printed = follow("dedupe", tmp_path, unlabelled(tiny, probes={"most": 1}) | {"clinical": True})
    assert [line[-3:] for line in printed.splitlines()[-5:]] == ["1,0", "2,0", "1,1", "3,0", "2,1"]
    assert (tmp_path / "groups.csv").read_text().endswith(",4,0\n")
    assert re.search(r'"s1","s4",[\d.]+,"quantity","5 mg","50 mg"', (tmp_path / "changed.csv").read_text())
    monkeypatch.chdir(tmp_path)
    exec(blocks["python"])
    assert "quantity" in capsys.readouterr().out
