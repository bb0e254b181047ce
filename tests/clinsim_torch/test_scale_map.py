import numpy as np
import pytest
from scipy.special import expit

import clinsim
from clinsim.data import sample_pairs
from clinsim.runtime.manifest import Origin
from clinsim_torch.imported import import_trained
from clinsim_torch.scale_map import fit_scale_map
from clinsim_torch.training.model import TorchModel
from export.fp32 import export_bundle
from tests.lookalikes import RAW_LOGITS, write_cross_encoder

PAIRS = sample_pairs().texts[:400]
FITTED = 320


@pytest.fixture(scope="module")
def reranker(tmp_path_factory):
    return import_trained(write_cross_encoder(tmp_path_factory.mktemp("reranker"), layers=1, **RAW_LOGITS))


def scores_of(model):
    return model.pipeline().score(PAIRS).scores


def standard(values):
    return (values - values.mean()) / values.std()


def assert_stored_and_exported(model, tmp_path):
    for name in ("stored", "bundle"):
        (tmp_path / name).mkdir()
    model.save(tmp_path / "stored")
    loaded = TorchModel.load(tmp_path / "stored", type(model.network))
    export_bundle(loaded, Origin(label="theirs", family="imported"), tmp_path / "bundle")
    np.testing.assert_allclose(clinsim.load(tmp_path / "bundle").score(PAIRS), scores_of(model), atol=1e-3)


def test_a_cross_encoder_follows_a_curve_that_no_line_could(reranker, tmp_path):
    raw = scores_of(reranker)
    labels = 1 + 4 * expit(3 * standard(raw))
    mapped = fit_scale_map(reranker, PAIRS[:FITTED], labels[:FITTED], (1, 5))
    line = np.polyval(np.polyfit(raw, labels, 1), raw)
    assert np.abs(scores_of(mapped) - labels)[FITTED:].mean() < 0.08 < 0.25 < np.abs(line - labels)[FITTED:].mean()
    assert mapped.scale == (1, 5)
    np.testing.assert_array_equal(scores_of(reranker), raw)
    assert_stored_and_exported(mapped, tmp_path)


def test_two_towers_get_the_least_squares_line(checkpoints, tmp_path):
    model = import_trained(checkpoints["minilm"])
    raw = scores_of(model)
    labels = 2.5 + 0.3 * standard(raw)
    mapped = fit_scale_map(model, PAIRS[:FITTED], labels[:FITTED], (0, 5))
    np.testing.assert_allclose(scores_of(mapped), labels, atol=1e-3)
    np.testing.assert_array_equal(scores_of(model), raw)
    assert_stored_and_exported(mapped, tmp_path)


@pytest.mark.parametrize("count", [1, 5, FITTED])
@pytest.mark.parametrize("sign", [1, -1])
def test_no_labels_can_reverse_the_order_or_flatten_it(reranker, count, sign, capsys):
    raw = scores_of(reranker)
    labels = 5.0 * (sign * standard(raw) > 0)
    mapped = scores_of(fit_scale_map(reranker, PAIRS[:count], labels[:count], (0, 5)))[np.argsort(raw)]
    assert np.diff(mapped).min() > -1e-6 and mapped[0] < mapped[-1]
    if count == FITTED:
        assert (np.diff(mapped[::20]) > 0).all()
        assert ("do not rise with the labels" in capsys.readouterr().err) == (sign < 0)
