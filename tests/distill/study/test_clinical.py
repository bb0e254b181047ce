"""One study with a student's clinical series, and what its bundles then do."""

import json
import shlex
import shutil

import numpy as np
import pytest
from fastapi.testclient import TestClient

import clinsim
from clinsim import ClinsimError
from clinsim.clinical.head import ConflictHead
from clinsim.clinical.word_lists import built_in_lists
from clinsim.data import load_dataset, sample_pairs
from clinsim.evaluation.probes import NOTES
from clinsim.runtime.clinical import CONFLICT_HEAD_FILE
from clinsim.runtime.reference import read_reference
from clinsim.serve.app import create_app
from clinsim.timing.capacity import Trials
from clinsim_torch.checkpoints.catalog import VERIFIER
from distill import StudyConfig
from distill.analysis.verdict import PROBE_LOSS
from distill.entry import check_study
from distill.exporting import export_model
from distill.report.probe_tables import probe_summary
from distill.results import read_results
from distill.study.measuring.run_folder import read_predictions
from distill.study.planning.plan import plan_study
from export.clinical import clinical_bundle
from export.rescale import rescale_bundle
from tests.lookalikes import RERANKER
from tests.shortcuts import blank_figures, run_under

QUERY = "No chest pain on Lasix."
TEXTS = ["No chest pain on furosemide.", "Chest pain on Lasix.", "No chest pain on Zorbol.", "Gait is steady."]
PAIRS = [(QUERY, text) for text in TEXTS]
SECRET = "Mrs Okapi has no rash."


@pytest.fixture(scope="module")
def root(once, tiny):
    def run(folder):
        (folder / "ward.txt").write_text("[drugs]\nzorbex: Zorbol\n")
        rows = [f"own\t{SECRET}\tNo rash on Mrs Okapi.\tMrs Okapi has a rash.", f"tie\t{SECRET}\tSeen.\tSeen."]
        (folder / "ward.tsv").write_text("\n".join(["kind\tsentence\tsame\tchanged", *rows]))
        # A model this small has no Pearson worth keeping.
        settings = tiny["settings"] | {"clinical": tiny["settings"]["clinical"] | {"max_drop": 1}, "probes": {}}
        own = {"teacher": "minilm", "student": "bilstm", "controls": False, "clinical": None, "settings": settings}
        files = {"lexicon": folder / "ward.txt", "probes": folder / "ward.tsv"}
        with blank_figures():
            run_under(folder, **tiny | own | files)

    return once("clinical-and-verified", run)


@pytest.fixture
def bundle(root):
    return root / "run" / "bundles" / "bilstm-clinical-onnx"


@pytest.fixture
def plain(root):
    return root / "run" / "bundles" / "bilstm-onnx"


def test_the_report_shows_the_student_with_and_without_and_credits_no_teacher(root):
    results = read_results(root / "run")
    for variant in ("onnx", "int8"):
        point, student = results.point(f"bilstm-clinical-{variant}"), results.point(f"bilstm-{variant}")
        assert (point.role, point.from_plain.against, point.model_dump()["from_teacher"]) == (
            "clinical",
            student.id,
            None,
        )
        assert point.strictness == clinsim.load(root / "run" / point.bundle).strictness > 0
        assert point.dev_probes_right > max(0.7, student.dev_probes_right + 0.2)
        assert list(point.probe_sets) == list(student.probe_sets) == [NOTES, "ward.tsv"]
    best = max(point.bundle_dev.pearson for point in results.points if point.fits)
    near = [point for point in results.points if point.fits and point.bundle_dev.pearson >= best - PROBE_LOSS]
    assert results.point(results.recommended) in near
    assert results.verdict.below_chance == all(point.dev_probes_right < 0.5 for point in near)
    report = (root / "run" / "report.md").read_text()
    assert "## What the rules and the verifier changed" in report and "ward.tsv" in report


def test_teachers_and_students_are_verified_by_default_and_their_figures_are_the_bundles_own(root, tiny):
    results, test = read_results(root / "run"), load_dataset(tiny["data"]).test.texts
    predictions = read_predictions(results, root / "run")
    for name in ("minilm", "bilstm"):
        point = results.point(f"{name}-verified-int8")
        assert (point.role, point.made_from, point.from_plain.against) == (
            "verified",
            f"{name}-clinical-int8",
            f"{name}-int8",
        )
        model = clinsim.load(root / "run" / point.bundle)
        assert model.verifies and model.strictness == point.strictness > 0 and model.label == point.label
        assert model.score(test) == pytest.approx(predictions[point.id][0], abs=0.02)
        assert [one.kind for one in model.conflicts(*PAIRS[2])] == ["drug"]  # by the study's lexicon
        assert "ward.tsv" in (root / "run" / point.bundle / "README.md").read_text()
    assert results.point("minilm-clinical-int8").dev_probes_right > results.point("minilm-int8").dev_probes_right + 0.2


def test_the_users_probes_come_before_ours(root, bundle, command):
    for text, ours in (
        ((bundle / "README.md").read_text(), "Model-written probes"),
        (command(f"distill evaluate {bundle} --probes built-in --probes ward.tsv", root).stdout, "plain:"),
        (probe_summary(read_results(root / "run").point(bundle.name)), "model-written"),
    ):
        assert text.index("ward.tsv") < text.index(ours)


def test_who_gets_a_verifier(tiny, tmp_path, models):
    def roles(**more):
        config = StudyConfig(**tiny | {"teacher": "minilm", "student": "bilstm", "clinical": None} | more)
        plan = plan_study(config, check_study(config))
        return [one.name for one in plan.series if one.role == "verified"], plan

    names, plan = roles(prune=2)
    assert names == ["minilm-verified", "minilm-pruned2-verified", "bilstm-verified"]
    assert [step.kind for step in plan.steps].count("prepare-verifier") == 1
    assert roles(verify=False)[0] == roles(clinical=False)[0] == []
    lacking = shutil.copytree(models, tmp_path / "models", ignore=shutil.ignore_patterns("*nli*"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
        names, plan = roles(models=lacking)
        assert names == [] and any("no verified bundle" in note for note in plan.notes)
        with pytest.raises(ClinsimError, match=r"cannot be had.*distill fetch --verify"):
            roles(models=lacking, verify=True)
    with pytest.raises(ClinsimError, match="not an inference model"):
        roles(verifier=RERANKER)
    for clash in ({"clinical": False, "verify": True}, {"verify": False, "verifier": VERIFIER}):
        with pytest.raises(ClinsimError, match="--no-"):
            roles(**clash)


def test_no_file_of_the_run_has_a_users_probe(root):
    assert [path.name for path in (root / "run").rglob("*") if path.is_file() and b"Okapi" in path.read_bytes()] == []


def test_the_card_says_what_is_checked_and_discloses_the_lexicon(bundle, plain):
    card = (bundle / "README.md").read_text()
    assert all(words in card for words in ("English only", "no safety device", "every entry of the lexicon"))
    assert (bundle / "word-lists.txt").read_text().splitlines()[1:] == ["[drugs]", "zorbex: Zorbol"]
    assert json.loads((bundle / "manifest.json").read_text())["format"] == 3
    assert "conflict" not in (plain / "README.md").read_text()


def test_a_score_is_the_students_on_expanded_text_less_the_penalty(bundle, plain):
    expanded = [(a.replace("Lasix", "furosemide"), b.replace("Lasix", "furosemide")) for a, b in PAIRS]
    base = clinsim.load(plain).score([(a, b.replace("Zorbol", "zorbex")) for a, b in expanded])
    off, half, whole = (clinsim.load(bundle, strictness=value).score(PAIRS) for value in (0, 0.5, 1))
    assert off == pytest.approx(base, abs=1e-5)
    assert (whole < off).tolist() == [False, True, True, False]
    assert half == pytest.approx((off + whole) / 2, abs=1e-5)
    pairs, scores = read_reference(bundle)
    assert clinsim.load(plain, exact=True).score(pairs) == pytest.approx(scores, abs=1e-5)


def test_reranking_heeds_conflicts_and_vectors_read_expansions(bundle):
    model = clinsim.load(bundle)
    hits = sorted(model.rerank(QUERY, TEXTS, budget_ms=60_000), key=lambda hit: hit.index)
    assert [hit.score for hit in hits] == pytest.approx(model.score(PAIRS), abs=1e-4)
    assert np.allclose(*model.encode([QUERY, TEXTS[0]]), atol=1e-5)
    assert model.rerank(QUERY, model.index(TEXTS))[0].index == 0
    assert model.score([]).shape == (0,) and model.score_counted([(QUERY, "no rash " * 9000)]).truncated == 0


def test_a_cross_encoder_takes_a_head_too(bundle, cross_study, tmp_path):
    source = cross_study.out / "bundles" / "tinybert-onnx"
    head = ConflictHead.from_json((bundle / CONFLICT_HEAD_FILE).read_text(), *clinsim.load(source).scale)
    clinical_bundle(source, tmp_path, built_in_lists(), head, 1.0)
    model = clinsim.load(tmp_path)
    scores = model.score(PAIRS)
    assert (scores < clinsim.load(tmp_path, strictness=0).score(PAIRS)).tolist() == [False, True, False, False]
    assert [hit.score for hit in model.rerank(QUERY, TEXTS)] == pytest.approx(sorted(scores)[::-1], abs=1e-4)


def test_exporting_and_rescaling_keep_the_head(root, bundle, tmp_path, monkeypatch):
    monkeypatch.setenv("CLINSIM_STORE", str(root / "store"))
    export_model(f"{root / 'run'}:bilstm-clinical-int8", tmp_path / "again", None, None, True)
    scores, (low, high) = clinsim.load(bundle).score(PAIRS), clinsim.load(bundle).scale
    assert clinsim.load(tmp_path / "again").score(PAIRS) == pytest.approx(scores)
    (tmp_path / "moved").mkdir()
    rescale_bundle(bundle, tmp_path / "moved", 2, 10, (2 * low + 10, 2 * high + 10))
    assert clinsim.load(tmp_path / "moved").score(PAIRS) == pytest.approx(2 * scores + 10, abs=1e-4)


def test_a_bad_strictness_and_edited_lists_are_refused(bundle, plain, tmp_path):
    for folder, strictness, message in ((bundle, -1, "from 0"), (bundle, np.nan, "from 0"), (plain, 1, "no conflict")):
        with pytest.raises(ClinsimError, match=message):
            clinsim.load(folder, strictness=strictness)
    (shutil.copytree(bundle, tmp_path / "copy") / "word-lists.txt").write_text("[drugs]\n")
    with pytest.raises(ClinsimError, match=r"word-lists\.txt does not match"):
        clinsim.load(tmp_path / "copy")


def test_the_command_and_the_server_name_the_conflicts(bundle, command):
    done = command(f"distill score {bundle} --explain --pair {shlex.join(PAIRS[2])}")
    score, *named = done.stdout.rstrip("\n").split("\t")
    assert (float(score), named) == (
        pytest.approx(clinsim.load(bundle).score([PAIRS[2]])[0], abs=1e-5),
        ['drug: "Lasix" against "Zorbol"'],
    )
    with TestClient(create_app(clinsim.load(bundle))) as client:
        replies = [client.post("/score", json={"pairs": PAIRS[:2], "explain": on}).json() for on in (True, False)]
    assert replies[0]["conflicts"] == [[], [{"kind": "negation", "first": [0, 13], "second": [0, 10]}]]
    assert "conflicts" not in replies[1]


def test_evaluate_gives_the_reports_figures_for_probes(root, bundle, command):
    found = json.loads(command(f"distill evaluate {bundle} --probes ward.tsv --probes built-in --json", root).stdout)
    point = read_results(root / "run").point(bundle.name)
    for name, results in point.probes_by_set.items():
        for one in (one for one in results if one.split == "test"):
            assert found["probes"][name][one.kind] == {"count": one.count, "right": pytest.approx(one.right)}
    assert found["probes"]["ward.tsv"]["tie"]["right"] == 0


def test_naming_probes_trains_nothing_again_and_a_lexicon_only_the_head(root, tiny):
    def trained(**more):
        config = StudyConfig(**tiny | {"teacher": "minilm", "student": "static", "clinical": None} | more)
        steps = plan_study(config, check_study(config)).steps
        return [{step.key for step in steps if step.kind == kind} for kind in ("train", "conflict-head")]

    models, heads = trained()
    assert len(heads) == 1 and trained(probes=root / "ward.tsv") == [models, heads]
    with_lexicon = trained(lexicon=root / "ward.txt")
    assert with_lexicon[0] == models and with_lexicon[1] != heads
    assert trained(clinical=False) == [models, set()]


def test_faulty_files_are_reported_together_before_any_work(tiny, tmp_path):
    with pytest.raises(ClinsimError, match=r"(?s)2 things.*/a: No such file.*Cannot read the lexicon"):
        check_study(StudyConfig(**tiny | {"clinical": True, "probes": tmp_path / "a", "lexicon": tmp_path / "b"}))
    with pytest.raises(ClinsimError, match="this study makes none"):
        StudyConfig(clinical=False, lexicon="ward.txt")


def test_with_no_labels_a_verifier_that_was_asked_for_is_added_to_the_chosen_bundle(tiny, tmp_path, quickly):
    (tmp_path / "notes.txt").write_text("\n".join(sample_pairs().take(range(0, 900, 6)).sentences()))
    own = {"trained_teacher": RERANKER, "text": tmp_path / "notes.txt", "student": "none", "prune": "none"}
    run_under(tmp_path, **tiny | own | {"data": None, "clinical": None, "verify": True})
    results = read_results(tmp_path / "run")
    chosen = results.point(results.recommended)
    assert (chosen.role, chosen.strictness) == ("verified", 0.8)
    assert results.point(results.verdict.added_to).series == chosen.plain


def test_a_verified_bundle_is_timed_with_ten_pairs_verified_though_none_shares_the_topic(root, monkeypatch):
    model, read = clinsim.load(root / "run" / "bundles" / "bilstm-verified-int8"), []
    model.span = (5.0, 6.0)
    monkeypatch.setattr(model, "examine", read.append)
    assert Trials(60_000).fitting({"it": model}, sample_pairs().texts[:40], 30) == {"it"}
    assert {len(pairs) for pairs in read} == {10}
