import dataclasses

import numpy as np
import pytest
import torch

from baselines.pretrained import load_featurizer
from baselines.token_table import write_token_table
from baselines.transformer import sentence_encoder
from clinsim.data import sample_pairs
from clinsim.family import Fitting
from clinsim.training.model import TorchModel
from distill.families import FAMILIES
from distill.presets import preset
from distill.students import bilstm, tinybert
from distill.students.lessons import Lessons, score_phase
from distill.students.settings import TransferSettings
from distill.students.transfer import build_transfer_set

TRAIN, DEV = sample_pairs().take(range(60)), sample_pairs().take(range(60, 90))
STUDENTS = ["bilstm", "tinybert-towers", "tinybert-cross-encoder"]


@pytest.fixture(scope="module")
def teacher(checkpoints):
    return TorchModel(sentence_encoder(checkpoints["minilm"]), load_featurizer(checkpoints["minilm"], 128), (0, 5))


@pytest.fixture(scope="module")
def lessons(teacher):
    transfer = build_transfer_set(TRAIN.texts, [], set(), TransferSettings(edits_per_sentence=3, pairs_per_gold=1))
    scores = np.random.default_rng(0).random(len(transfer.pairs), np.float32)
    return Lessons(transfer, scores, teacher.pipeline().outputs(transfer.sentences)[0], lambda: teacher)


@pytest.fixture
def fitting(family, checkpoints, once, tmp_path):
    table = once("table", lambda folder: write_token_table(checkpoints["minilm"], folder))
    return Fitting(
        TRAIN, DEV, (0, 5), 0, tmp_path / "work", start=table if family == "bilstm" else checkpoints["tinybert"]
    )


def settings_for(family, **teaching):
    return preset(family.partition("-")[0], "quick", {"teaching": teaching})


def untrained(family, fitting):
    if family == "bilstm":
        return bilstm.untrained_bilstm(settings_for(family), fitting)
    return tinybert.untrained_tinybert(settings_for(family), fitting, two_towers=family.endswith("towers"))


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

    for name in ("train", "fit_to_gold"):
        monkeypatch.setattr(bilstm if family == "bilstm" else tinybert, name, stop)
    student, control = (
        start(settings_for(family), lessons),
        start(settings_for(family).model_copy(update={"teaching": None}), None),
    )
    assert student.keys() == control.keys()
    assert all(torch.equal(student[name], control[name]) for name in student)


@pytest.mark.parametrize("family", STUDENTS[:2])
def test_imitation_brings_unseen_sentences_near_the_teachers_vectors(family, fitting, lessons, teacher):
    def nearness(model):
        ours, theirs = (one.pipeline().outputs(list(DEV.sentences()))[0] for one in (model, teacher))
        return (ours * theirs).sum(axis=1).mean()

    idle = {"epochs": 1, "learning_rate": 1e-9}
    settings = settings_for(family, imitation={"epochs": 6, "learning_rate": 5e-3}, imitation_share=1, scores=idle)
    assert nearness(untrained(family, fitting)) < 0.6
    assert nearness(FAMILIES[family].fit(settings, fitting, lessons)) > 0.9
