import numpy as np
import pytest
import torch

from baselines.pretrained import load_featurizer
from baselines.transformer import sentence_encoder
from clinsim.data import sample_pairs
from clinsim.family import Fitting
from clinsim.training.model import TorchModel
from distill.students.settings import TowerSettings
from distill.students.tower import importance, prune_layer, untrained_tower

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


@pytest.mark.parametrize(("dropout", "noisy"), [(None, True), (0, False)])
def test_dropout_is_the_checkpoints_unless_it_is_set(checkpoints, tmp_path, dropout, noisy):
    pairs = sample_pairs()
    fitting = Fitting(pairs, pairs, (0, 5), 0, tmp_path, start=checkpoints["minilm"])
    tower = untrained_tower(TowerSettings(dropout=dropout), fitting)
    feeds = tower.tensors(tower.featurizer.encode(SENTENCES))
    tower.network.train()
    assert torch.equal(tower.network(**feeds), tower.network(**feeds)) != noisy
