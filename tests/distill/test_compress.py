"""`distill compress`, on each kind of text and on none."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from scipy import stats

import clinsim
import clinsim.search
from clinsim import ClinsimError
from clinsim.data import load_dataset, sample_pairs, sentence_key
from clinsim.evaluation.ranking import ndcg10
from clinsim.search.collection import FirstStage
from clinsim.search.loading import load_collection
from clinsim_torch.checkpoints.catalog import CHECKPOINTS, VERIFIER
from clinsim_torch.checkpoints.hub import fetched_folder
from clinsim_torch.imported import import_trained
from distill import StudyConfig
from distill.analysis.verdict import fastest_keeping
from distill.entry import check_study
from distill.results import read_results
from distill.study.planning.plan import plan_study
from distill.study.steps.bundles import Quantize
from distill.study.steps.pruning import RankParts
from tests import shortcuts
from tests.clinsim_torch import brought
from tests.lookalikes import RERANKER

NAME = "ms-marco-minilm-l6-v2"
ENCODER = CHECKPOINTS["minilm"].hub_id
SETTINGS = {
    "compress": {"scored_tokens": 3000, "hits": 24, "fewest_queries": 6, "most_queries": 12},
    **shortcuts.SMALL_PRUNING,
    "int8": {"max_drop": 1},
}


@pytest.fixture(scope="module")
def compress(command, models):
    def run(root, arguments, store=None, **settings):
        (root / "tiny.yaml").write_text(yaml.safe_dump({"settings": SETTINGS | settings}))
        line = f"distill compress {arguments} --models {models} --offline --config tiny.yaml --out run"
        with shortcuts.set_timer(), shortcuts.blank_figures():
            done = command(line, root, CLINSIM_STORE=store or root / "store")
        assert done.returncode == 0, done.stderr
        return read_results(root / "run"), " ".join(done.stdout.split()), done.stderr

    return run


@pytest.fixture(scope="module")
def searched(once, compress):
    return once("compress", lambda root: compress(root, f"{RERANKER} --search sample --prune 1.5,2"))


def notes(folder, lines=None):
    (folder / "notes.txt").write_text("\n".join(lines or sample_pairs().take(range(0, 900, 6)).sentences()))
    return folder / "notes.txt"


def card(root, point):
    return (root / "run" / point.bundle / "README.md").read_text()


def test_every_figure_is_that_of_the_shipped_bundle_on_the_top_hits(searched, models):
    results, corpus = read_results(searched / "run"), load_collection("sample")
    assert [(point.id, point.role, point.made_from) for point in results.points] == [
        (f"{NAME}-torch", "teacher", None),
        (f"{NAME}-int8", "teacher", f"{NAME}-torch"),
        (f"{NAME}-pruned1.5-int8", "pruned", f"{NAME}-int8"),
        (f"{NAME}-pruned2-int8", "pruned", f"{NAME}-int8"),
    ]
    point, run = results.points[-1], results.compression
    assert point.shape.share <= 1 / 2 and point.size_mb < results.points[1].size_mb
    original, bundle = import_trained(fetched_folder(models, RERANKER)), clinsim.load(searched / "run" / point.bundle)
    task = check_study(config_of(models, search="sample")).task
    ids, rows = {text: name for name, text in corpus.queries.items()}, []
    for query in task.held_out["test"]:
        hits = FirstStage(corpus).hits(ids[query.text], run.hits)
        pairs = [(query.text, corpus.texts[at]) for at in hits]
        theirs, ours = original.pipeline().score(pairs).scores, bundle.score(pairs)
        shared = len({*np.argsort(-ours)[:10]} & {*np.argsort(-theirs)[:10]}) / 10 if len(hits) > 10 else np.nan
        ndcg = ndcg10([hits[at] for at in np.argsort(-ours)], corpus.judgments["test"][ids[query.text]])
        rows.append([stats.spearmanr(theirs, ours)[0], theirs.argmax() == ours.argmax(), shared, ndcg])
    kept = point.fidelity["test"]
    figures = [one.value for one in (kept.spearman, kept.top_hit, kept.top_ten, kept.quality)]
    assert len(rows) == run.queries["test"] and figures == pytest.approx(np.nanmean(rows, axis=0), abs=0.02)
    assert (point.test.query_spearman, point.test.ndcg10) == (figures[0], figures[3])
    assert results.points[0].fidelity["test"].spearman.value == pytest.approx(1)


def config_of(models, **values):
    return StudyConfig(
        compress=True, trained_teacher=RERANKER, models=models, offline=True, settings=SETTINGS, **values
    )


def test_the_report_and_the_card_say_what_the_model_is(searched):
    results, report = read_results(searched / "run"), (searched / "run/report.md").read_text()
    opening = report.partition("\n## ")[0]
    for words in ("Time for a query", "Mean tokens", "Size", "Spearman within", "Same top hit", "Same top ten", "nDCG"):
        assert words in opening
    assert "student" not in report and "teacher" not in report
    text = card(searched, results.points[-1])
    assert "relevance" in text and "1/2 of the multiply-adds" in text and "alike two" not in text


@pytest.mark.parametrize("source", ["search", "text", "data"])
def test_pruning_reads_no_query_or_sentence_of_dev_or_test(source, models, tiny, tmp_path):
    config = config_of(models, **{source: {"search": "sample", "text": notes(tmp_path), "data": tiny["data"]}[source]})
    inputs = check_study(config)
    (ranking,) = (step for step in plan_study(config, inputs).steps if isinstance(step, RankParts))
    held_out = {*inputs.dataset.dev.sentences(), *inputs.dataset.test.sentences()}
    read = set(ranking.pairs.sentences())
    if source == "search":  # the corpus is open to it, and no judged query is
        held_out, read = load_collection("sample").queries.values(), {query for query, _ in ranking.pairs.texts}
    assert ranking.pairs.scores is None and len(read) > 50
    assert set(map(sentence_key, read)).isdisjoint(map(sentence_key, held_out))


@pytest.mark.parametrize(
    ("given", "loss"), [({}, 0.025), ({"keep": 0.999}, 0.005), ({"settings": {"int8": {"max_drop": 0.001}}}, 0.001)]
)
def test_int8_may_lose_half_of_what_keep_allows_unless_a_limit_is_set(given, loss, models):
    config = config_of(models).model_copy(update={"settings": {}} | given)
    (int8,) = (step for step in plan_study(config, check_study(config)).steps if isinstance(step, Quantize))
    assert int8.max_drop == pytest.approx(loss)


def test_the_fastest_bundle_that_keeps_enough_on_dev_is_chosen(searched):
    points = [
        point.updated(
            pairs_in_budget=speed,
            bundle_dev=point.dev.updated(query_spearman=spearman, ndcg10=ndcg),
            bundle_test=point.test.updated(query_spearman=0, ndcg10=0),
        )
        for point, speed, spearman, ndcg in zip(
            read_results(searched / "run").points,
            (1, 2, 4, 6),
            (1, 0.998, 0.96, 0.9),
            (0.5, 0.5, 0.49, 0.496),
            strict=True,
        )
    ]

    def chosen(keep, figure):
        return fastest_keeping(points, keep, figure).recommended.removeprefix(f"{NAME}-")

    assert [chosen(keep, None) for keep in (0.9, 0.95, 0.97, 1)] == ["pruned2-int8", "pruned1.5-int8", "int8", "int8"]
    assert [chosen(keep, "ndcg10") for keep in (None, 0.95)] == ["pruned2-int8", "int8"]


def test_a_keep_that_no_size_meets_gets_int8_and_a_rerun_prunes_nothing(searched, compress, tmp_path):
    shutil.copytree(searched / "store", tmp_path / "store")
    results, printed, progress = compress(tmp_path, f"{RERANKER} --search sample --prune 1.5,2 --keep 1")
    assert results.recommended == f"{NAME}-int8" and "so the bundle is quantized and not pruned" in printed
    assert " 0 to do" in progress


def test_test_judgments_choose_nothing(searched, compress, tmp_path):
    shutil.copytree(searched / "store", tmp_path / "store")
    folder = shutil.copytree(Path(clinsim.search.__file__).with_name("sample"), tmp_path / "mine")
    header, *rows = (line.split("\t") for line in (folder / "qrels/test.tsv").read_text().splitlines())
    moved = [[row[0], other[1], row[2]] for row, other in zip(rows, rows[::-1], strict=True)]
    (folder / "qrels/test.tsv").write_text("".join("\t".join(row) + "\n" for row in (header, *moved)))
    before, (after, _, progress) = (
        read_results(searched / "run"),
        compress(tmp_path, f"{RERANKER} --search mine --prune 1.5,2"),
    )
    assert " 0 to do" in progress and after.recommended == before.recommended
    assert after.points[0].test.ndcg10 != before.points[0].test.ndcg10


@pytest.mark.parametrize("fitting", ["pruned", "nothing"])
def test_a_budget_chooses_the_best_that_fits(fitting, searched, compress, tmp_path, monkeypatch):
    def only_some_fit(job, core_shared, usual=shortcuts.set_speeds):
        speeds = usual(job, core_shared)
        return speeds.updated(points={name: one.updated(fits=fitting in name) for name, one in speeds.points.items()})

    monkeypatch.setattr(shortcuts, "set_speeds", only_some_fit)
    shutil.copytree(searched / "store", tmp_path / "store")
    results, printed, _ = compress(tmp_path, f"{RERANKER} --search sample --prune 1.5,2 --budget-ms 40")
    if fitting == "nothing":
        assert results.recommended is None and "Nothing fits: no bundle reranks 100 candidates in 40 ms" in printed
    else:
        chosen = results.point(results.recommended)
        assert (
            chosen.role == "pruned" and chosen.dev.ndcg10 >= max(one.dev.ndcg10 for one in results.points[2:]) - 0.003
        )


def test_with_labels_an_encoder_gets_its_pearson_and_a_warning_about_its_vectors(compress, tiny, tmp_path, command):
    results, *_ = compress(tmp_path, f"{ENCODER} --data {tiny['data']} --prune 2")
    point, test = results.points[-1], load_dataset(tiny["data"]).test
    scores = clinsim.load(tmp_path / "run" / point.bundle).score(test.texts)
    assert results.criterion == "pearson" and 0 < point.test.query_spearman < 1
    assert point.fidelity["test"].quality.value == pytest.approx(stats.pearsonr(scores, test.scores)[0], abs=1e-4)
    assert "Its vectors are not the original's" in card(tmp_path, point)
    assert "not the original's" not in card(tmp_path, results.points[1])
    assert command(f"distill export onnx run:{point.id} --out float", tmp_path).returncode == 0
    assert "Its vectors are not the original's" in (tmp_path / "float/README.md").read_text()


@pytest.mark.parametrize(
    ("text", "settings", "reason"),
    [
        (None, {}, "Give --search DIR, --text PATH or --data PAIRS"),
        (["No rash.", "Gait is steady."], {}, "--text has 2 different sentences"),
        ([f"Gait {number}" for number in range(120)], {"pruning": {}}, "Pruning needs 10,000 tokens"),
        (
            [f"ไม่มีไข้ {'ปวด' * (number % 7)} หัว {'ไอ' * (number // 7)}" for number in range(300)],
            {},
            "language and script",
        ),
    ],
    ids=["none", "few lines", "few tokens", "another script"],
)
def test_text_that_cannot_prune_gets_int8_and_the_reason(text, settings, reason, searched, compress, tmp_path):
    shutil.copytree(searched / "store", tmp_path / "store")
    results, printed, _ = compress(
        tmp_path, f"{RERANKER} --text {notes(tmp_path, text)}" if text else RERANKER, **settings
    )
    assert [point.id for point in results.points] == [f"{NAME}-torch", f"{NAME}-int8"]
    assert results.recommended == f"{NAME}-int8" and reason in printed
    assert reason in (tmp_path / "run/report.html").read_text()
    assert "relevance" in card(tmp_path, results.points[1])


def test_an_unknown_architecture_gets_int8_and_the_reason(compress, tmp_path):
    folder = brought.write_decoder(tmp_path / "theirs", pad_token_id=0)
    results, printed, _ = compress(tmp_path, f"{folder} --text {notes(tmp_path)}")
    architecture = json.loads((folder / "config.json").read_text())["model_type"]
    assert results.recommended == "theirs-int8" and f"does not know the architecture '{architecture}'" in printed


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"search": "sample", "text": "notes"}, "just one of"),
        ({"keep": 95}, "keep is 95"),
        ({"prune": "2,1"}, "greater than 1"),
        ({"student": "bilstm"}, "use `distill run`"),
    ],
)
def test_bad_flags_are_refused(values, words, models):
    with pytest.raises(ClinsimError, match=words):
        config_of(models, **values)


def test_a_model_that_is_no_bundle_points_to_compress(models, command, tmp_path):
    for name in (RERANKER, fetched_folder(models, RERANKER)):
        with pytest.raises(ClinsimError, match=f"distill compress {name}"):
            clinsim.load(name)
        for line in (f"score {name} --pair a b", f"export quantize {name} --out {tmp_path / 'int8'}"):
            assert f"distill compress {name}" in command(f"distill {line}").stderr
    with pytest.raises(ClinsimError, match="distill compress OWNER/NAME"):
        clinsim.load("all-MiniLM-L6-v2")


@pytest.mark.parametrize(("flag", "role"), [("--clinical", "clinical"), ("--verify", "verified")])
def test_rules_and_a_verifier_are_added_to_the_chosen_size_with_no_labels(flag, role, compress, searched, tmp_path):
    store = shutil.copytree(searched / "store", tmp_path / "store")
    plain = read_results(searched / "run")
    assert {point.role for point in plain.points} == {"teacher", "pruned"}
    arguments = f"{RERANKER} --search sample --prune 1.5,2 {flag}"
    results, said, progress = compress(tmp_path, arguments, store, probes={"most": 4})
    chosen, sized = results.point(results.recommended), results.point(plain.recommended)
    assert (chosen.id, chosen.role, results.verdict.added_to) == (f"{sized.series}-{role}-int8", role, sized.id)
    assert f"Deploy {chosen.id}" in said and "Train" not in progress and chosen.probed().count == 20
    assert "taught by" not in (tmp_path / "run" / "report.md").read_text()
    model, pair = clinsim.load(tmp_path / "run" / chosen.bundle), ("Digoxin 125 mcg daily.", "Digoxin 250 mcg daily.")
    assert model.verifies == (role == "verified") and model.strictness > 0
    assert model.score([pair])[0] < clinsim.load(tmp_path / "run" / sized.bundle).score([pair])[0]


def test_an_inference_model_is_pruned_like_any_other_and_then_verifies_a_bundle(compress, bundles, tmp_path):
    for name in ("small", "verified"):
        (tmp_path / name).mkdir()
    pruned = compress(tmp_path / "small", f"{VERIFIER} --text {notes(tmp_path)} --prune 2")[0].points[-1]
    verifier = tmp_path / "small" / "run" / pruned.bundle
    results, *_ = compress(tmp_path / "verified", f"{bundles['bilstm-int8']} --verifier {verifier}", probes={"most": 1})
    bundle = tmp_path / "verified" / "run" / results.point(results.recommended).bundle
    assert pruned.role == "pruned" and clinsim.load(bundle / "verifier").identity == clinsim.load(verifier).identity
    assert clinsim.load(bundle).relations([("Aspirin 81 mg.", "Aspirin 325 mg.")])[0].label == "conflict"
