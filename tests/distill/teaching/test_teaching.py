import dataclasses

import numpy as np
import pytest
import torch

from clinsim.data import sample_pairs
from clinsim.runtime.comparison import Cosine
from clinsim_torch.checkpoints.pretrained import load_featurizer
from clinsim_torch.family import Fitting
from clinsim_torch.token_table import write_token_table
from clinsim_torch.training.loop import train
from clinsim_torch.training.model import TorchModel
from clinsim_torch.transformer import sentence_encoder
from distill.families import FAMILIES
from distill.presets import preset
from distill.students import static, tinybert
from distill.teaching import score_matching
from distill.teaching.score_matching import score_phase
from distill.teaching.targets import TeacherTargets, join_teachers
from distill.transfer.transfer_set import TransferSettings, build_contrasts, build_transfer_set

TRAIN, DEV = sample_pairs().take(range(60)), sample_pairs().take(range(60, 90))
STUDENTS = ["bilstm", "tower", "tinybert-towers", "tinybert-cross-encoder", "static"]


@pytest.fixture(scope="module")
def teacher(checkpoints):
    return TorchModel(sentence_encoder(checkpoints["minilm"]), load_featurizer(checkpoints["minilm"], 128), (0, 5))


@pytest.fixture(scope="module")
def lessons(teacher):
    transfer = build_transfer_set(TRAIN.texts, [], set(), TransferSettings(edits_per_sentence=3, pairs_per_gold=1))
    transfer = dataclasses.replace(transfer, contrasts=build_contrasts(list(TRAIN.sentences()), set(), 480))
    scores = np.random.default_rng(0).random(len(transfer.pairs), np.float32)
    pipeline = teacher.pipeline()
    teacher_vectors = join_teachers([pipeline.outputs(transfer.sentences)[0]], [pipeline.comparison.cosine], "cpu")
    return TeacherTargets(transfer, scores, teacher_vectors, lambda: teacher)


@pytest.fixture
def fitting(family, checkpoints, once, tmp_path):
    table = once("table", lambda folder: write_token_table(checkpoints["minilm"], folder))
    start = table if family in ("bilstm", "static") else checkpoints["tinybert"]
    return Fitting(TRAIN, DEV, (0, 5), 0, tmp_path / "work", start=start, table=table)


def settings_for(family, **teaching):
    return preset(family.partition("-")[0], "quick", {"teaching": teaching})


def untrained(family, fitting):
    if family.startswith("tinybert"):
        return tinybert.untrained_tinybert(settings_for(family), fitting, two_towers=family.endswith("towers"))
    return FAMILIES[family].untrained(settings_for(family), fitting)


@pytest.mark.parametrize("family", STUDENTS)
def test_with_no_gold_weight_the_loss_follows_the_teacher_alone(family, fitting, lessons):
    def loss(fitting, lessons, gold_weight):
        model = untrained(family, fitting)
        model.network.eval()
        teaching = settings_for(family, gold_weight=gold_weight).teaching
        return score_phase(model, lessons, teaching, fitting, None).loss(list(range(0, 100, 3))).item()

    shuffled = dataclasses.replace(fitting, train=dataclasses.replace(TRAIN, scores=TRAIN.scores[::-1]))
    other_teacher = dataclasses.replace(lessons, scores=lessons.scores[::-1].copy())
    assert loss(fitting, lessons, 0) == loss(shuffled, lessons, 0)
    assert loss(fitting, lessons, 0) != loss(fitting, other_teacher, 0)
    assert loss(fitting, lessons, 0.5) != loss(shuffled, lessons, 0.5)


@pytest.mark.parametrize("family", STUDENTS)
def test_a_control_starts_from_its_students_weights(family, fitting, lessons, monkeypatch):
    def stop(model, *_):
        raise StopIteration(model.network.state_dict())

    def start(settings, lessons):
        with pytest.raises(StopIteration) as stopped:
            FAMILIES[family].fit(settings, fitting, lessons)
        return stopped.value.value

    for module in (score_matching, tinybert, static):
        monkeypatch.setattr(module, "train", stop)
    student, control = (
        start(settings_for(family), lessons),
        start(settings_for(family).as_control(), TeacherTargets()),
    )
    student = {name.removeprefix("static."): weight for name, weight in student.items()}
    control.pop("line", None)  # the calibration, which is fitted as a phase starts
    assert student.keys() >= control.keys() != set()
    assert all(torch.equal(student[name], control[name]) for name in control)


@pytest.mark.parametrize("family", ["tinybert-cross-encoder"])
def test_made_pairs_learn_the_teachers_score_and_labelled_ones_their_label_too(family, fitting, lessons):
    model, teaching = untrained(family, fitting), preset("tinybert", "standard").teaching
    model.network.eval()
    gold = len(lessons.transfer.gold_rows)
    phase = score_phase(model, lessons, teaching, fitting)
    assert len(phase.lengths) == len(lessons.scores) - gold + 2 * len(TRAIN)
    own = model.pipeline().score([lessons.transfer.pairs[gold], TRAIN.texts[0]]).scores / 5
    assert phase.loss([gold]).item() == pytest.approx((own[0] - lessons.scores[gold]) ** 2 / 2, abs=1e-5)
    halves = ((own[1] - lessons.scores[0]) ** 2 + (own[1] - TRAIN.scores[0] / 5) ** 2) / 2
    assert phase.loss([0]).item() == pytest.approx(halves, abs=1e-5)


@pytest.mark.parametrize("family", ["tinybert-cross-encoder"])
def test_training_drops_the_last_layers_other_tokens_and_changes_no_score(family, fitting):
    model, lengths = untrained(family, fitting), []
    network, feeds = model.network.eval(), model.tensors(model.featurizer.encode(TRAIN.texts[:4]))
    last = network.encoder.encoder.layer[-1].intermediate
    last.register_forward_hook(lambda _, __, output: lengths.append(output.shape[1]))
    whole = network(**feeds)
    network.training = True  # and not its parts, so there is no dropout
    torch.testing.assert_close(network(**feeds), whole)
    assert lengths == [feeds["input_ids"].shape[1], 1]


@pytest.mark.parametrize("family", STUDENTS[:3])
def test_imitation_brings_the_cosines_of_the_transfer_set_near_the_teachers(family, fitting, lessons, teacher):
    def gap(model):
        ours, theirs = (one.pipeline().outputs(lessons.transfer.sentences[:100])[0] for one in (model, teacher))
        others = np.triu_indices(len(ours), 1)
        return 1 - np.corrcoef((ours @ ours.T)[others], (theirs @ theirs.T)[others])[0, 1]

    idle = {"epochs": 1, "learning_rate": 1e-9}
    imitation = {"epochs": 6, "learning_rate": 5e-3, "batch_size": 32}
    settings = settings_for(family, imitation=imitation, imitation_share=1, scores=idle)
    assert gap(FAMILIES[family].fit(settings, fitting, lessons)) < 0.85 * gap(untrained(family, fitting))


@pytest.mark.parametrize("family", ["bilstm", "static"])
def test_contrasts_teach_a_ranking_that_the_scores_do_not(family, fitting, lessons):
    def ranked_rightly(weight):
        schedule = {"epochs": 5, "learning_rate": 1e-2, "batch_size": 16}
        settings = settings_for(family, contrast_weight=weight, contrast_margin=0.3, contrast_share=2, scores=schedule)
        model = untrained(family, fitting)
        phase = score_phase(model, lessons, settings.teaching, fitting)
        train(model, dataclasses.replace(phase, choose_on_dev=False), dataclasses.replace(fitting, work=next(folders)))
        kept, changed = (
            model.pipeline().score([(one.sentence, one[side]) for one in lessons.transfer.contrasts]).scores
            for side in (1, 2)
        )
        return np.mean(kept > changed)

    folders = (fitting.work / name for name in "ab")
    assert ranked_rightly(3) > ranked_rightly(0) + 0.15


def test_a_cosine_in_the_joint_space_is_the_mean_of_the_teachers():
    generator = np.random.default_rng(0)
    first, second = (generator.normal(size=(200, width)).astype(np.float32) for width in (6, 10))
    first, second = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (first, second))
    line = Cosine(slope=2.5, intercept=2.5, low=0, high=5)
    joint = join_teachers([first, second], [line, line], "cpu")
    cosines, vectors = (first @ first.T + second @ second.T) / 2, joint.vectors.astype(np.float32)
    np.testing.assert_allclose(vectors @ vectors.T, cosines, atol=2e-3)
    mined = cosines[np.arange(200), joint.neighbours]
    np.testing.assert_allclose(joint.scores, (mined + 1) / 2, atol=1e-5)
    assert (joint.neighbours != np.arange(200)).all() and mined.mean() > 0.3 > cosines.mean()
