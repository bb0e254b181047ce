"""Saves what this version stores, as a sample that later ones must open. Run it once for each new format.

It also makes recorded-steps.tar.xz, which alone may be replaced: see test_step_versions.py.

python -m tests.formats.make_sample tests/formats/NAME.tar.xz
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path
from unittest.mock import patch

import yaml

import clinsim
from clinsim.data import sample_pairs
from clinsim_torch.checkpoints.catalog import CHECKPOINTS
from clinsim_torch.checkpoints.hub import fetched_folder
from distill import StudyConfig, run_study
from distill.config import settings_of
from distill.presets import SECTIONS
from tests import lookalikes
from tests.conftest import TINY_SETTINGS

_SMALL = {
    "cross-encoder": TINY_SETTINGS["cross-encoder"] | {"dense": [4]},
    "bilstm": TINY_SETTINGS["bilstm"] | {"hidden": 4},
    "cnn": {"filters": 8, "character_width": 2, "dense": [4]},
    "biosentvec": {"dense": [4]},
    "forest": {"trees": 3},
    # Fixed, since another CPU's rounding could tip a choice made on so few pairs.
    "int8": {"max_drop": 1},
    "clinical": TINY_SETTINGS["clinical"] | {"strictness": 0.5},
}


def write_inputs():
    few_words, narrow = lookalikes.vocabulary, partial(lookalikes.bert_config, max_position_embeddings=128)
    with (
        patch.object(lookalikes, "vocabulary", lambda cased: few_words(cased)[:180]),
        patch.object(lookalikes, "bert_config", lambda pieces, **_: narrow(pieces, width=8, layers=1)),
    ):
        folders = {name: fetched_folder(Path("models"), named.hub_id) for name, named in CHECKPOINTS.items()}
        lookalikes.write_checkpoint(folders["clinicalbert"], cased=True)
        lookalikes.write_sentence_encoder(folders["minilm"])
        lookalikes.write_cross_encoder(fetched_folder(Path("models"), lookalikes.RERANKER), **lookalikes.RAW_LOGITS)
        shutil.copytree(folders["minilm"], "encoder")
        shutil.copytree(folders["minilm"], "retriever")
        Path("retriever/config_sentence_transformers.json").write_text('{"prompts": {"query": "no "}}')
    pairs = sample_pairs().take(range(0, 900, 12))
    rows = [f"{first}\t{second}\t{score}\n" for (first, second), score in zip(pairs.texts, pairs.scores, strict=True)]
    Path("pairs.tsv").write_text("".join(rows))
    values = {
        "format": 1,
        "teacher": "minilm",
        "trained_teacher": [lookalikes.RERANKER, "encoder", "retriever"],
        "student": "none",
        "named_students": {
            "own-tinybert": {"student": "tinybert", "teacher": lookalikes.RERANKER},
            "own-bilstm": {"student": "bilstm", "teacher": lookalikes.RERANKER},
            "own-matcher": {"student": "matcher", "teacher": lookalikes.RERANKER},
            **{f"small-{name}": {"student": name, "teacher": "minilm"} for name in ("tinybert", "tower", "static")},
        },
        "controls": False,
        "verify": False,  # verified-v3.tar.xz is the sample of that
        "baseline": ["clinicalbert", "cnn", "biosentvec", "forest"],
        "data": "pairs.tsv",
        "effort": "quick",
        "budget_ms": 25,
        "candidates": 1,
        "stand_in": True,
        "models": "models",
        "offline": True,
        "out": "run",
    }
    config = StudyConfig(**values, settings=TINY_SETTINGS | _SMALL)
    # In full, so that a later change of a preset does not look like a change of keys.
    values["settings"] = {section: settings_of(config, section).model_dump(mode="json") for section in SECTIONS}
    Path("study.yaml").write_text(yaml.safe_dump(values))


def write_outputs():
    os.environ["CLINSIM_STORE"] = "store"
    outcome = run_study(StudyConfig.from_file("study.yaml"))
    assert not outcome.failures, outcome.failures
    model, candidates = clinsim.load("run/bundles/own-bilstm-onnx"), ["Denies chest pain.", "Left knee swollen."]
    model.index(candidates).save("candidates.index")
    hits = [(hit.index, hit.score) for hit in model.rerank("No chest pain.", candidates)]
    Path("hits.json").write_text(json.dumps(hits))
    shutil.rmtree("store/locks")
    shutil.rmtree("run/tables")
    for pattern in ("report.*", "pareto*", "bands.*", "speedup.*"):
        for rebuilt in Path("run").glob(pattern):
            rebuilt.unlink()


def unowned(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_inputs()
        write_outputs()
        with tarfile.open(target, "w:xz") as archive:
            archive.add(".", filter=unowned)
