import dataclasses
from types import SimpleNamespace

import pytest
import torch

from clinsim.data import sample_pairs
from clinsim.errors import ClinsimError
from clinsim.evaluation.criteria import CRITERIA
from clinsim.evaluation.metrics import pearson
from clinsim_torch.family import Fitting, Schedule
from clinsim_torch.training.device import choose_device, mixed_precision
from clinsim_torch.transformer import CrossEncoderSettings, fit_cross_encoder

SETTINGS = CrossEncoderSettings(schedule=Schedule(epochs=3, learning_rate=1e-3, batch_size=16))


@pytest.fixture
def fitting(checkpoints, tmp_path):
    pairs = sample_pairs()
    return Fitting(
        pairs.take(range(48)), pairs.take(range(48, 70)), (0, 5), 0, tmp_path / "a", start=checkpoints["biobert"]
    )


def script_dev(monkeypatch, *qualities):
    """Makes dev Pearson take these values in turn, then interrupts. Returns the dev scores of each epoch."""
    seen, remaining = [], list(qualities)

    def scripted(_, scores):
        if not remaining:
            raise KeyboardInterrupt
        seen.append(scores.tolist())
        return remaining.pop(0)

    monkeypatch.setitem(CRITERIA, "pearson", SimpleNamespace(quality=scripted))
    return seen


def dev_scores(model, fitting):
    with mixed_precision(model.network):
        return model.pipeline().score(fitting.dev.texts).scores.tolist()


def test_the_best_epoch_on_dev_is_kept(fitting, monkeypatch):
    seen = script_dev(monkeypatch, 0.1, 0.9, 0.2)
    kept = dev_scores(fit_cross_encoder(SETTINGS, fitting), fitting)
    assert [kept == scores for scores in seen] == [False, True, False]


@pytest.mark.parametrize("damaged", [False, True])
def test_an_interrupted_fit_ends_with_the_same_weights(fitting, monkeypatch, tmp_path, damaged):
    script_dev(monkeypatch, 0.5, 0.1, 0.9)
    unbroken = fit_cross_encoder(SETTINGS, fitting).network.state_dict()
    fitting = dataclasses.replace(fitting, work=tmp_path / "b")
    script_dev(monkeypatch, 0.5, 0.1)
    with pytest.raises(KeyboardInterrupt):
        fit_cross_encoder(SETTINGS, fitting)
    if damaged:
        saved = fitting.work / "gold.safetensors"
        saved.write_bytes(saved.read_bytes()[:-400] + b"\1" * 400)
    seen = script_dev(monkeypatch, *([0.5, 0.1, 0.9] if damaged else [0.9]))
    resumed = fit_cross_encoder(SETTINGS, fitting).network.state_dict()
    assert len(seen) == (3 if damaged else 1)
    assert all(torch.equal(resumed[name], weights) for name, weights in unbroken.items())


def test_training_learns_its_labels(fitting):
    settings = CrossEncoderSettings(dropout=0, schedule=Schedule(epochs=25, learning_rate=3e-3, batch_size=16))
    model = fit_cross_encoder(settings, dataclasses.replace(fitting, dev=fitting.train))
    assert pearson(fitting.train.scores, model.pipeline().score(fitting.train.texts).scores) > 0.9


def test_small_data_gets_more_epochs_within_a_limit():
    schedule = Schedule(epochs=2, learning_rate=1e-3, batch_size=10, min_steps=30)
    assert [schedule.epochs_for(rows) for rows in (10, 100, 1000)] == [4, 3, 2]


def test_a_missing_gpu_is_an_error_with_its_fix():
    with pytest.raises(ClinsimError, match="--device cpu"):
        choose_device("cuda:99")


def test_a_patient_phase_goes_on_until_dev_stops_improving_even_across_a_kill(fitting, monkeypatch):
    patient = CrossEncoderSettings(schedule=SETTINGS.schedule.model_copy(update={"epochs": 1, "patience": 2}))
    script_dev(monkeypatch, 0.1, 0.2, 0.15)
    with pytest.raises(KeyboardInterrupt):
        fit_cross_encoder(patient, fitting)
    seen = script_dev(monkeypatch, 0.3, 0.25, 0.29, 0.9)
    kept = dev_scores(fit_cross_encoder(patient, fitting), fitting)
    assert [kept == scores for scores in seen] == [True, False, False]
