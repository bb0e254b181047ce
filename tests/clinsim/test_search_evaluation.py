import json
import shlex
from pathlib import Path

import pytest
import pytrec_eval

import clinsim.search

SAMPLE = Path(clinsim.search.__file__).with_name("sample")


@pytest.fixture
def evaluate(bundles, command):
    def run(*flags):
        done = command(f"distill evaluate {bundles['static-int8']} {shlex.join(map(str, flags))}")
        return done.returncode, done.stdout, done.stderr

    return run


def test_trec_eval_finds_the_same_figures_in_the_run_that_was_written(evaluate, tmp_path):
    run = tmp_path / "ours.trec"
    _, out, notices = evaluate("--search", "sample", "--json", "--budget-ms", 60_000, "--write-run", run)
    result = json.loads(out)
    assert "model-written" in notices and [row["depth"] for row in result["by_depth"]] == [10, 20, 50, 100]
    qrels = {}
    for query, document, grade in map(str.split, (SAMPLE / "qrels/test.tsv").read_text().splitlines()[1:]):
        qrels.setdefault(query, {})[document] = int(grade)
    theirs = pytrec_eval.RelevanceEvaluator(qrels, {"ndcg_cut_10"}).evaluate(
        pytrec_eval.parse_run(run.read_text().splitlines())
    )
    figure = result["deadline"]["ndcg10"]
    assert figure["value"] == pytest.approx(sum(one["ndcg_cut_10"] for one in theirs.values()) / 20)
    assert figure["change"] == pytest.approx(figure["value"] - result["first_stage"]["ndcg10"]) and figure["change"]
    assert figure["interval"][0] < figure["change"] < figure["interval"][1]
    assert result["by_depth"][0]["recall10"]["change"] == 0  # the top ten only changed places

    again = json.loads(evaluate("--search", SAMPLE, "--json", "--first-stage", run, "--candidates", 1)[1])
    assert again["first_stage"]["ndcg10"] == again["deadline"]["ndcg10"]["value"] == figure["value"]


def test_a_deadline_that_reaches_nothing_leaves_the_first_stage(evaluate):
    code, out, _ = evaluate("--search", "sample", "--split", "dev", "--budget-ms", 1e-6)
    assert code == 0 and "20 dev queries" in out and "reached 0.0 candidates" in out
    assert "does not clearly differ from BM25" in out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "either --data"),
        (["--data", "sample", "--search", "sample"], "either --data"),
        (["--data", "sample", "--write-run", "ours.trec"], "are for --search"),
        (["--search", "nowhere"], "no such folder"),
        (["--search", SAMPLE / "corpus.tsv"], "no judged query"),
        (["--search", "sample", "--split", "train"], "Give --split dev or test"),
        (["--search", "sample", "--budget-ms", 0], "above 0"),
    ],
)
def test_a_mistake_is_named(evaluate, flags, message):
    code, _, error = evaluate(*flags)
    assert code == 2 and message in error


def test_the_users_own_run_is_never_overwritten(evaluate, tmp_path):
    run = tmp_path / "engine.trec"
    run.write_text("q2 Q0 d1 1 3.5 elastic\n")
    code, _, error = evaluate("--search", "sample", "--first-stage", run, "--write-run", run)
    assert code == 2 and "Name a new file" in error and "elastic" in run.read_text()


def test_a_run_is_replaced_only_by_the_same_measurement(evaluate, tmp_path):
    flags = ("--search", "sample", "--candidates", 2, "--write-run", tmp_path / "ours.trec")
    assert [evaluate(*flags, "--split", split)[0] for split in ("dev", "dev", "test")] == [0, 0, 2]
