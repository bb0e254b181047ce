import dataclasses

import pytest
import torch

from baselines.settings import CrossEncoderSettings
from baselines.transformer import fit_cross_encoder
from clinsim.data import sample_pairs
from clinsim.errors import ClinsimError
from clinsim.evaluation.metrics import pearson
from clinsim.family import Fitting
from clinsim.training import loop
from clinsim.training.device import choose_device
from clinsim.training.schedule import Schedule

SETTINGS = CrossEncoderSettings(schedule=Schedule(epochs=3, learning_rate=1e-3, batch_size=16))


@pytest.fixture
def fitting(checkpoints, tmp_path):
    pairs = sample_pairs()
    return Fitting(
        pairs.take(range(48)), pairs.take(range(48, 70)), (0, 5), 0, tmp_path / "a", start=checkpoints["biobert"]
    )


def script_dev(monkeypatch, *qualities):
    """Makes dev Pearson take these values in turn, then interrupts. Returns the weights seen at each epoch's end."""
    seen, remaining = [], list(qualities)

    def scripted(model, _):
        if not remaining:
            raise KeyboardInterrupt
        seen.append(model.network.head[-1].weight.clone())
        return remaining.pop(0)

    monkeypatch.setattr(loop, "_dev_quality", scripted)
    return seen


def test_the_best_epoch_on_dev_is_kept(fitting, monkeypatch):
    seen = script_dev(monkeypatch, 0.1, 0.9, 0.2)
    kept = fit_cross_encoder(SETTINGS, fitting).network.head[-1].weight
    assert [torch.equal(kept, weights) for weights in seen] == [False, True, False]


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
    kept = fit_cross_encoder(patient, fitting).network.head[-1].weight
    assert [torch.equal(kept, weights) for weights in seen] == [True, False, False]
