import json
import shutil

import pytest
import torch

from clinsim.errors import ClinsimError
from clinsim_torch.checkpoints.catalog import CHECKPOINTS
from clinsim_torch.checkpoints.hub import from_folder
from clinsim_torch.checkpoints.pretrained import load_encoder, load_featurizer

PAPER = ["clinicalbert", "biobert", "bluebert", "tinybert"]


@pytest.fixture
def copy(checkpoints, tmp_path):
    return shutil.copytree(checkpoints["clinicalbert"], tmp_path / "copy")


def edit_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))


@pytest.mark.parametrize("name", PAPER)
def test_every_weight_of_the_papers_checkpoints_is_loaded(checkpoints, name):
    saved = torch.load(checkpoints[name] / "pytorch_model.bin")
    saved = {
        key.removeprefix("bert.").replace("gamma", "weight").replace("beta", "bias"): v for key, v in saved.items()
    }
    loaded = load_encoder(checkpoints[name]).state_dict()
    assert len(loaded) > 30
    assert all(torch.equal(value, saved[key]) for key, value in loaded.items())


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_casing_is_the_checkpoints_own_and_is_recorded(checkpoints, name):
    featurizer = load_featurizer(checkpoints[name], 128)
    upper, lower = featurizer.encode(["ALL", "all"])
    assert (upper.values == lower.values) == featurizer.settings.lowercase == (name not in ("clinicalbert", "biobert"))
    assert lower.length == 3  # not padded, though MiniLM's tokenizer.json asks for it


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_2000_word_input_is_truncated(checkpoints, name):
    long, short = load_featurizer(checkpoints[name], 128).encode([("pain " * 2000, "fever"), ("pain", "fever")])
    assert (long.length, long.truncated, short.truncated) == (128, True, False)


def test_a_missing_weight_is_an_error_and_not_a_random_layer(copy):
    weights = torch.load(copy / "pytorch_model.bin")
    del weights["bert.encoder.layer.1.output.dense.weight"]
    torch.save(weights, copy / "pytorch_model.bin")
    with pytest.raises(ClinsimError, match=r"lacks 1 weights, such as encoder\.layer\.1\.output"):
        load_encoder(copy)


def test_a_wrong_or_missing_vocabulary_is_an_error(copy):
    (copy / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n")
    with pytest.raises(ClinsimError, match="has 5 tokens"):
        load_featurizer(copy, 128)
    (copy / "vocab.txt").unlink()
    with pytest.raises(ClinsimError, match=r"vocab\.txt"):
        from_folder(copy)


@pytest.mark.parametrize("kept", [0, 10, 20_000])
def test_cut_weights_are_an_error(copy, kept):
    (copy / "pytorch_model.bin").write_bytes((copy / "pytorch_model.bin").read_bytes()[:kept])
    with pytest.raises(ClinsimError, match="cut short"):
        load_encoder(copy)


def test_a_checkpoint_cannot_run_code(copy, tmp_path):
    marker = tmp_path / "ran"

    class Payload:
        def __reduce__(self):
            return open, (str(marker), "w")

    (copy / "custom.py").write_text(f"open({str(marker)!r}, 'w')")
    edit_config(copy, auto_map={"AutoModel": "custom.Model", "AutoConfig": "custom.Config"})
    assert type(load_encoder(copy)).__name__ == "BertModel"
    torch.save({"weight": Payload()}, copy / "pytorch_model.bin")
    with pytest.raises(ClinsimError, match="more than tensors"):
        load_encoder(copy)
    edit_config(copy, model_type="custom")
    with pytest.raises(ClinsimError, match="never runs a checkpoint's own code"):
        load_encoder(copy)
    assert not marker.exists()


def test_a_checkpoint_is_known_by_content_and_not_by_place(checkpoints, copy):
    original = from_folder(checkpoints["clinicalbert"]).identity
    assert from_folder(copy).identity == original
    weights = bytearray((copy / "pytorch_model.bin").read_bytes())
    weights[5000] ^= 1
    (copy / "pytorch_model.bin").write_bytes(weights)
    assert from_folder(copy).identity != original
