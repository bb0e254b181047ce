import numpy as np
import pytest
import torch

from clinsim.data import sample_pairs
from clinsim_torch.checkpoints.pretrained import load_featurizer
from clinsim_torch.family import Fitting
from clinsim_torch.token_table import read_token_table, write_token_table
from clinsim_torch.training.model import TorchModel
from clinsim_torch.transformer import sentence_encoder
from distill.students.tower import TowerSettings, importance, prune_layer, untrained_tower

SENTENCES = list(sample_pairs().sentences())[:64]


@pytest.fixture
def model(checkpoints):
    """Nothing reads the first head, or the odd feed-forward units, of any layer."""
    network = sentence_encoder(checkpoints["minilm"])
    with torch.no_grad():
        for layer in network.encoder.encoder.layer:
            layer.attention.output.dense.weight[:, :16] = 0
            layer.output.dense.weight[:, 1::2] = 0
    return TorchModel(network, load_featurizer(checkpoints["minilm"], 128), (0, 5))


def test_parts_that_nothing_reads_have_no_importance(model):
    for heads, units in importance(model, SENTENCES):
        assert heads[0] == 0 < heads[1]
        assert units[1::2].max() == 0 < units[0::2].min()


def test_cutting_them_out_changes_no_vector(model):
    before, size = model.pipeline().outputs(SENTENCES)[0], model.megabytes
    for layer in model.network.encoder.encoder.layer:
        prune_layer(layer, torch.tensor([1]), torch.arange(0, 64, 2))
    np.testing.assert_allclose(model.pipeline().outputs(SENTENCES)[0], before, atol=1e-5)
    assert model.megabytes < size


@pytest.fixture
def fitting(checkpoints, once, tmp_path):
    table = once("table", lambda folder: write_token_table(checkpoints["minilm"], folder))
    return Fitting(sample_pairs(), sample_pairs(), (0, 5), 0, tmp_path, start=checkpoints["minilm"], table=table)


def test_the_token_table_starts_as_a_plain_sum_in_the_encoders_space(fitting):
    tower, table = untrained_tower(TowerSettings(), fitting), read_token_table(fitting.table)
    rows = tower.featurizer.encode(SENTENCES[:8])
    feeds = tower.tensors(rows)
    assert not feeds["attention_mask"].all()
    with torch.no_grad():
        states = tower.network.encoder(**feeds)[0]
        pooled = tower.network.words(feeds["input_ids"], states, feeds["attention_mask"][..., None])[0]
    expected = [table.vectors[ids[: row.length]].sum(0) for ids, row in zip(feeds["input_ids"], rows, strict=True)]
    np.testing.assert_allclose(pooled, np.array(expected) @ table.axes, atol=1e-4)


def test_the_token_table_can_be_left_out(fitting):
    whole, bare = (untrained_tower(TowerSettings(token_width=width), fitting) for width in (16, 0))
    assert bare.megabytes < whole.megabytes
    vectors = [tower.pipeline().outputs(SENTENCES)[0] for tower in (whole, bare)]
    assert np.abs(vectors[0] - vectors[1]).max() > 1e-3


@pytest.mark.parametrize(("dropout", "noisy"), [(None, True), (0, False)])
def test_dropout_is_the_checkpoints_unless_it_is_set(fitting, dropout, noisy):
    tower = untrained_tower(TowerSettings(dropout=dropout), fitting)
    feeds = tower.tensors(tower.featurizer.encode(SENTENCES))
    tower.network.train()
    assert torch.equal(tower.network(**feeds), tower.network(**feeds)) != noisy
