"""The tiny search study that tests share, and a set clock for it."""

import shutil
from pathlib import Path

import pytest

import clinsim.search
from distill.study.steps import depths
from distill.study.steps.depths import MeasureLatency
from tests.lookalikes import RERANKER
from tests.shortcuts import run_under

TEACHER = "ms-marco-minilm-l6-v2-int8"


def search_values(once, tiny):
    def copy(folder):
        sample = Path(clinsim.search.__file__).with_name("sample")
        shutil.copytree(sample, folder / "notes", ignore=shutil.ignore_patterns("dev.tsv"))

    settings = {
        "matcher": {"token_width": 24, "teaching": {"scores": {"epochs": 2, "min_steps": 0}}},
        "search": {"unjudged_queries": 12, "checked_queries": 8},
    }
    given = {"data": None, "search": str(once("collection", copy) / "notes"), "trained_teacher": RERANKER}
    return tiny | given | {"candidates": 20, "prune": "none", "settings": tiny["settings"] | settings}


def set_clock(scorer, depth, requests):
    """The teacher takes 5 ms for a candidate, which is half of what its pace led the study to expect."""
    query, candidates = max(requests, key=lambda request: len(request[1]))
    *fast, last = scorer.rerank(query, candidates[:depth]).depths
    took = 0.01 * sum(fast) + last * (0.01 if "matcher" in scorer.label and not fast else 5)
    return took, took


def run_by_set_clock(root, values):
    with pytest.MonkeyPatch.context() as patch:
        # A tiny teacher could afford every candidate, and would leave nothing for a cascade to do.
        patch.setattr(MeasureLatency, "_latency", lambda _, scorer: 0.01 if "matcher" in scorer.label else 10)
        patch.setattr(depths, "_p95_ms", lambda calls, requests, _: [set_clock(*call, requests) for call in calls])
        run_under(root, **values)
