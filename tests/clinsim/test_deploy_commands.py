import json
import re
import shutil

import numpy as np
import pytest
from scipy import stats

import clinsim
from clinsim import ClinsimError
from clinsim.cli.benchmark import check_reference, pairs_to_time
from clinsim.cli.evaluation import evaluate_bundle
from clinsim.cli.scoring import print_scores
from clinsim.data import ReadOptions, sample_pairs
from clinsim.runtime.manifest import read_manifest, write_manifest
from clinsim.runtime.reference import read_reference, write_reference

PAIRS = sample_pairs().take(range(0, 900, 15))


@pytest.fixture(scope="module")
def bundle(bundles):
    return bundles["bilstm-int8"]


@pytest.fixture(scope="module")
def model(bundle):
    return clinsim.load(bundle, exact=True)


def write_rows(path, rows, header="sentence1\tsentence2"):
    path.write_text("".join(f"{line}\n" for line in [header, *("\t".join(map(str, row)) for row in rows)]))
    return path


def altered(bundle, folder, shift=0.0, **changes):
    """A whole bundle whose reference scores are off by `shift`, as if another CPU had made them."""
    shutil.copytree(bundle, folder)
    pairs, scores = read_reference(folder)
    write_reference(folder, pairs, scores + shift)
    write_manifest(read_manifest(folder).model_copy(update=changes), folder)
    return folder


def test_score_gives_a_line_for_each_row_and_counts_on_standard_error(distill, bundle, model, tmp_path):
    rows = [*PAIRS.texts, ("Jane",), ("Jane " * 999, "pain"), ("", "pain")]
    file, cutting = write_rows(tmp_path / "a.tsv", rows), clinsim.load(bundle, exact=True, windows=False)
    done = distill(f"distill score {bundle} {file} --skip-bad-rows --exact --threads 2 --no-windows")
    expected = [cutting.score_counted([row]).scores[0] if len(row) == 2 else np.nan for row in rows]
    assert [float(line) for line in done.stdout.splitlines()] == pytest.approx(expected, abs=1e-6, nan_ok=True)
    assert done.stderr.splitlines() == [
        "a.tsv: sentences: column 1 (sentence1) and column 2 (sentence2)",
        "Skipped 1 of 63 rows as bad. Their lines read nan.",
        f"1 of 62 pairs were truncated to {model.max_length} tokens, or are in a script that the model cannot read.",
    ]


def test_score_takes_a_pair_in_place_of_a_file(command, bundle, model):
    done = command(f"distill score {bundle} --pair 'No fever.' 'Afebrile.' --exact")
    assert (done.stdout, done.stderr) == (f"{model.score([('No fever.', 'Afebrile.')])[0]:.6f}\n", "")


def test_score_prints_before_it_has_read_everything(model, capsys):
    def rows():
        yield from [None] * 2047
        yield "a", "b"
        assert len(capsys.readouterr().out.splitlines()) == 2048
        yield None

    print_scores(model, rows())
    assert capsys.readouterr().out == "nan\n"


def test_score_stops_quietly_when_its_reader_leaves(distill, bundle, tmp_path):
    file = write_rows(tmp_path / "a.tsv", [("no pain", "no fever")] * 20_000)
    done = distill(f"set -o pipefail; distill score {bundle} {file} | head -1")
    assert (done.returncode, len(done.stdout.splitlines()), done.stderr.splitlines()[1:]) == (0, 1, [])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("score {bundle}", "either a FILE"),
        ("score {bundle} a.tsv", "a.tsv, line 62"),
        ("bench .", "no manifest.json"),
        ("bench {bundle} --budget-ms 0", "--budget-ms must be"),
        ("bench {bundle} --threads 9999", "cores here"),
    ],
)
def test_a_mistake_exits_2_with_one_message(command, bundle, tmp_path, line, message):
    write_rows(tmp_path / "a.tsv", [*PAIRS.texts, ("Jane",)])
    done = command("distill " + line.format(bundle=bundle), tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.count("error: ") == 1 and message in done.stderr and "Jane" not in done.stderr


def test_evaluate_maps_scores_onto_the_datas_scale(command, bundle, model, tmp_path):
    gold, scores = np.array(PAIRS.scores) / 5, model.score(PAIRS.texts) / 5
    rows = [(*pair, score) for pair, score in zip(PAIRS.texts, gold, strict=True)]
    file = write_rows(tmp_path / "a.tsv", rows, "sentence1\tsentence2\tscore")
    done = command(f"distill evaluate {bundle} --data {file} --exact --json")
    result = json.loads(done.stdout)
    assert (result["pairs"], result["scale"], result["bundle_scale"]) == (60, [0, 1], [0, 5])
    assert result["pearson"] == pytest.approx(stats.pearsonr(gold, scores)[0], abs=1e-5)
    assert result["mse"] == pytest.approx(np.mean((gold - scores) ** 2), abs=1e-5)
    assert result["pearson_interval"][0] < result["pearson"] < result["pearson_interval"][1]
    assert "mapped linearly" in done.stderr
    assert "a.tsv: sentences: column 1 (sentence1) and column 2 (sentence2); score: column 3 (score)\n" in done.stderr


def test_evaluate_prints_the_interval_and_says_that_the_sample_is_model_labelled(command, bundle):
    done = command(f"distill evaluate {bundle} --data sample")
    assert re.search(r"^pearson +-?0\.\d{4} \(95% interval -?0\.\d{4} to -?0\.\d{4}\)$", done.stdout, re.MULTILINE)
    assert "model-labelled" in done.stderr and "mapped" not in done.stderr


def test_evaluate_leaves_undefined_what_it_cannot_measure(bundle, model, tmp_path):
    unbounded = evaluate_bundle(clinsim.load(altered(bundle, tmp_path / "b", scale=None), exact=True), PAIRS, (0, 5))
    assert (unbounded.mse, unbounded.r2) == (None, None)
    assert unbounded.pearson == evaluate_bundle(model, PAIRS, (0, 5)).pearson
    constant = evaluate_bundle(model, PAIRS.take([0, 0, 0]), (0, 5))
    assert constant.pearson_interval is None and "pearson   undefined" in constant.describe()


def test_bench_gives_three_figures_for_two_towers(distill, bundle):
    result = json.loads(distill(f"distill bench {bundle} --budget-ms 5 --json").stdout)
    assert result["reference"] == {"pairs": 24, "largest_gap": 0, "limit": 0.05}
    assert (result["budget_ms"], result["threads"]) == (5, 1)
    assert 0 < result["pairs_spread"][0] <= result["pairs_in_budget"] <= result["pairs_spread"][1]
    assert type(result["rerank_in_budget"]) is type(result["indexed_in_budget"]) is int


def test_bench_has_no_indexed_figure_for_a_cross_encoder(command, bundles):
    lines = command(f"distill bench {bundles['clinicalbert-int8']} --budget-ms 5").stdout.splitlines()
    lines = [line for line in lines if not line.startswith("warning")]  # of a shared core
    assert [line.split()[0] for line in lines[-2:]] == ["pairs_in_budget", "rerank_in_budget"]
    assert lines[-3].endswith("5 ms on 1 core")


def test_bench_fails_where_the_reference_pairs_score_differently(command, bundle, tmp_path):
    assert check_reference(altered(bundle, tmp_path / "near", 0.04)).largest_gap == pytest.approx(0.04)
    done = command(f"distill bench {altered(bundle, tmp_path / 'far', 0.06)}")
    assert (done.returncode, done.stdout) == (2, "")
    assert "off by 0.0600, and the limit is 0.0500" in done.stderr


def test_a_bundle_with_no_scale_is_held_to_the_spread_of_its_reference_scores(bundle, tmp_path):
    limit = 0.01 * max(1, np.ptp(read_reference(bundle)[1]))
    assert check_reference(altered(bundle, tmp_path / "near", scale=None)).limit == pytest.approx(limit)
    with pytest.raises(ClinsimError, match=r"computes .* differently"):
        check_reference(altered(bundle, tmp_path / "far", 2 * limit, scale=None))


def test_bench_times_a_file_that_has_no_scores(tmp_path):
    file = write_rows(tmp_path / "a.tsv", PAIRS.texts)
    assert pairs_to_time(str(file), ReadOptions(), None, True) == list(PAIRS.texts)


def test_rerank_prints_line_indexes_and_shows_text_only_when_asked(command, bundle, model, tmp_path):
    lines = ["Jane's knee\tis swollen.", "", "No chest pain."]
    (tmp_path / "notes.txt").write_text("\n".join(lines))
    same, other = model.score([("No chest pain.", lines[2]), ("No chest pain.", lines[0])])
    line = f"distill rerank {bundle} --query 'No chest pain.' notes.txt --exact"
    done = command(f"{line} --top-k 1 --budget-ms 60000", tmp_path)
    assert (done.stdout, done.stderr) == (f"2\t{same:.6f}\n", "Scored 2 of 2 candidates.\n")
    shown = command(f"{line} --show-text", tmp_path).stdout
    assert shown == f"2\t{same:.6f}\tNo chest pain.\n0\t{other:.6f}\tJane's knee is swollen.\n"
