"""Distilling a model that the user already has, with labels and without."""

import json
import shutil

import numpy as np
import pytest
from scipy import stats
from sentence_transformers import SentenceTransformer

import clinsim
from clinsim import ClinsimError
from clinsim.data import load_dataset, sample_pairs, sentence_key
from clinsim_torch.checkpoints.catalog import CHECKPOINTS
from clinsim_torch.checkpoints.hub import fetched_folder
from clinsim_torch.imported import import_trained
from distill import StudyConfig
from distill.entry import check_study
from distill.families import load_trained
from distill.results import read_results
from distill.study.planning.plan import plan_study
from distill.study.running.runner import Runner
from distill.study.steps.step import Context, in_order, run_step
from distill.study.store import Store
from distill.transfer.transfer_set import TransferSet
from tests.clinsim_torch import brought
from tests.lookalikes import RERANKER, write_cross_encoder
from tests.shortcuts import blank_figures, run_under

PAIRS = sample_pairs().texts[3::20]


@pytest.fixture(scope="module")
def unlabelled(once, tiny):
    def write(folder):
        (folder / "notes.txt").write_text("\n".join(sample_pairs().take(range(0, 900, 6)).sentences()))

    values = {name: value for name, value in tiny.items() if name != "data"}
    return values | {"trained_teacher": RERANKER, "prune": "none", "text": str(once("notes", write))}


@pytest.fixture(scope="module")
def agreement(once, unlabelled):
    def run(root):
        with blank_figures():
            run_under(root, **unlabelled, student="all")

    return once("agreement", run)


def planned(config, store, monkeypatch):
    monkeypatch.setenv("CLINSIM_STORE", str(store))
    return Runner(config, check_study(config)).plan


def test_with_no_labels_the_figures_are_agreement_with_the_teacher_as_it_is(agreement, unlabelled, models):
    results = read_results(agreement / "run")
    assert (results.task, results.criterion, results.data.model_labelled) == ("agreement", "query_spearman", False)
    assert {point.role for point in results.points} == {"teacher", "student"}
    test = check_study(StudyConfig(**unlabelled)).dataset.test
    theirs = import_trained(fetched_folder(models, RERANKER)).pipeline().score(test.texts).scores.reshape(-1, 4)
    ours = clinsim.load(agreement / "run/bundles/tinybert-int8").score_counted(test.texts).scores.reshape(-1, 4)
    point = results.point("tinybert-int8").test
    within = [np.nan_to_num(stats.spearmanr(own, other)[0]) for own, other in zip(ours, theirs, strict=True)]
    assert point.query_spearman == pytest.approx(np.mean(within), abs=1e-6)
    assert point.pearson == pytest.approx(stats.pearsonr(ours.ravel(), theirs.ravel())[0], abs=1e-4)
    assert results.point("ms-marco-minilm-l6-v2-torch").test.top_hit == 1
    assert results.point("ms-marco-minilm-l6-v2-int8").fits


def test_agreement_is_never_called_accuracy(agreement):
    report = (agreement / "run" / "report.md").read_text()
    assert "Agreement against speed" in report and "ccuracy" not in report
    assert "Pearson with the teacher" in (agreement / "run/bundles/bilstm-int8/README.md").read_text()


def test_no_held_out_sentence_is_taught(agreement, unlabelled, monkeypatch):
    plan = planned(StudyConfig(**unlabelled, student="all"), agreement / "store", monkeypatch)
    data, kinds = plan.inputs.dataset, ("transfer-set", "mine-pairs", "substitution")
    made = [TransferSet.load(Store().folder(step.key)) for step in plan.steps if step.kind in kinds]
    taught = {sentence_key(text) for one in made for text in (*one.sentences, *data.train.sentences())}
    dev, test = (set(map(sentence_key, split.sentences())) for split in (data.dev, data.test))
    assert len(made) == 4 and taught and taught.isdisjoint(dev | test) and dev.isdisjoint(test)
    assert {("teacher", False), ("student", True)} <= {(one.role, one.origin.unlabelled) for one in plan.series}


@pytest.mark.parametrize("student", ["bilstm", "tower", "static", "tinybert"])
def test_an_asymmetric_teacher_has_asymmetric_students(agreement, student):
    model = clinsim.load(agreement / "run" / "bundles" / f"{student}-onnx")
    there, back = (model.score_counted([pair[::way] for pair in PAIRS]).scores for way in (1, -1))
    assert np.abs(there - back).max() > 1e-3


def test_a_larger_run_keeps_the_shards_of_a_smaller_one_and_students_share_them(agreement, unlabelled, monkeypatch):
    def shards(count):
        config = StudyConfig(**unlabelled, student="all", seeds=2, teacher_pairs=count)
        return [
            step.key for step in planned(config, agreement / "store", monkeypatch).steps if step.kind == "mine-pairs"
        ]

    small, large = shards(60), shards(120)
    assert (len(small), len(large)) == (2, 4) and large[:2] == small and shards(0) == []
    first, second = (TransferSet.load(Store().folder(key)).pairs for key in small)
    assert len(set(first + second)) == 60


def test_with_labels_a_teacher_keeps_its_order_and_takes_their_scale(tiny, models):
    config = StudyConfig(**tiny, trained_teacher=RERANKER, student="none")
    plan = plan_study(config, check_study(config))
    (series,) = plan.series
    assert any("its dev score is optimistic" in note for note in plan.notes)
    Store().create()
    run_step(series.seeds[0], Store(), "cpu")
    ours = load_trained(Store().folder(series.seeds[0].key)).pipeline().score(PAIRS).scores
    theirs = import_trained(fetched_folder(models, RERANKER)).pipeline().score(PAIRS).scores
    assert stats.spearmanr(ours, theirs)[0] > 0.99
    assert ours.mean() == pytest.approx(np.mean(load_dataset(tiny["data"]).train.scores), abs=0.5)


@pytest.mark.parametrize(("name", "variants"), [("bilstm-onnx", ["onnx", "int8"]), ("tinybert-int8", ["int8"])])
def test_a_bundle_teaches_with_its_scores_on_the_labels_scale(agreement, tiny, name, variants):
    source = agreement / "run" / "bundles" / name
    config = StudyConfig(**tiny, trained_teacher=source, student="tinybert", controls=False)
    teacher, student = plan_study(config, check_study(config)).series
    assert list(teacher.variants) == variants
    Store().create()
    for step in in_order(student.seeds):
        run_step(step, Store(), "cpu")
    mapped = clinsim.load(Store().folder(teacher.seeds[0].key))
    assert mapped.scale == (0, 5)
    assert (
        stats.spearmanr(mapped.score_counted(PAIRS).scores, clinsim.load(source).score_counted(PAIRS).scores)[0] > 0.98
    )


@pytest.mark.parametrize(
    ("width", "kept", "label"),
    [
        (32, [], "2 layers of mine"),
        (768, [RERANKER], "2 layers of ms-marco-MiniLM-L6-v2 (stand-in for TinyBERT)"),
        (768, [], "2 layers of all-MiniLM-L6-v2 (stand-in for TinyBERT)"),
        (32, [CHECKPOINTS["tinybert"].hub_id], "TinyBERT"),
    ],
)
def test_a_cross_encoder_student_starts_from_the_best_weights_at_hand(
    tiny, models, tmp_path, monkeypatch, width, kept, label
):
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, **__: None)
    for hub_id in (CHECKPOINTS["minilm"].hub_id, *kept):
        shutil.copytree(fetched_folder(models, hub_id), fetched_folder(tmp_path / "models", hub_id))
    teacher = write_cross_encoder(tmp_path / "mine", layers=1)
    stated = json.loads((teacher / "config.json").read_text())
    (teacher / "config.json").write_text(json.dumps(stated | {"hidden_size": width}))
    values = tiny | {"models": tmp_path / "models", "stand_in": width > 32}
    config = StudyConfig(**values, trained_teacher=teacher, student="tinybert")
    assert plan_study(config, check_study(config)).series[1].label == label


def taught(config):
    """Runs the steps that teach the study's one student. Gives the teacher's pairs and scores, and what failed."""
    runner = Runner(config, check_study(config))
    runner.store.create()
    runner.run_first()
    (student,) = (series for series in runner.plan.series if series.role == "student")
    runner.steps = in_order(student.seeds)
    unfinished = runner.run_steps()
    assert unfinished.keys().isdisjoint(step.key for step in student.steps)
    label, context = student.seeds[0].teachers[0], Context(runner.store, "cpu", None, None)
    return label.transfer_set(context).pairs, label.scores(context), unfinished


def test_pytorch_scores_for_a_teacher_that_will_not_export(unlabelled, models, monkeypatch):
    def refuse(*_):
        raise ClinsimError("It cannot be traced.")

    monkeypatch.setattr("distill.study.steps.bundles.export_bundle", refuse)
    pairs, scores, unfinished = taught(StudyConfig(**unlabelled, student="static", teacher_pairs=0))
    assert "It cannot be traced." in {outcome.failure for outcome in unfinished.values()}
    theirs = import_trained(fetched_folder(models, RERANKER)).pipeline().score(pairs).scores
    assert stats.pearsonr(scores, theirs)[0] > 0.99


def test_a_decoder_teaches_a_cross_encoder(tiny, tmp_path):
    folder = brought.write_decoder(tmp_path / "theirs", pad_token_id=None)
    config = StudyConfig(**tiny, trained_teacher=folder, student="tinybert", controls=False, teacher_pairs=0)
    pairs, scores, unfinished = taught(config)
    assert not unfinished and stats.spearmanr(scores, brought.cross_scores(folder, list(pairs)))[0] > 0.9


def test_a_teacher_with_prompts_and_a_dot_product_teaches_its_own_scores(tiny, tmp_path):
    prompts = {"query": "Which note says: ", "document": "The note says: "}
    folder = brought.write_towers(tmp_path / "theirs", prompts=prompts, similarity_fn_name="dot")
    config = StudyConfig(**tiny, trained_teacher=folder, student="tinybert", controls=False, teacher_pairs=0)
    pairs, scores, unfinished = taught(config)
    library, (queries, documents) = SentenceTransformer(str(folder), device="cpu"), map(list, zip(*pairs, strict=True))
    theirs = library.similarity_pairwise(library.encode_query(queries), library.encode_document(documents))
    assert not unfinished and stats.pearsonr(scores, theirs)[0] > 0.995


def test_fine_tuning_a_trained_cross_encoder_names_the_other_flag(tiny, capsys):
    check_study(StudyConfig(**tiny, teacher=RERANKER))
    assert f"use --trained-teacher {RERANKER}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"text": ()}, "nothing to learn from"),
        ({"teacher": "minilm"}, "train on labelled pairs"),
        ({"trained_teacher": "clinicalbert"}, "train this one with"),
    ],
)
def test_a_study_with_no_labels_never_falls_back(unlabelled, change, words):
    with pytest.raises(ClinsimError, match=words):
        check_study(StudyConfig(**unlabelled | change))


def test_too_little_text_is_refused(unlabelled, tmp_path):
    (tmp_path / "few.txt").write_text("No rash.\nno rash\nGait is steady.\n")
    with pytest.raises(ClinsimError, match="2 different sentences"):
        check_study(StudyConfig(**unlabelled | {"text": tmp_path / "few.txt"}))
