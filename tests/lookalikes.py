"""Tiny checkpoints with exactly the files, and the quirks, of the ones that cannot be downloaded in CI."""

import json
import re
import string
from collections import Counter

import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers.implementations import BertWordPieceTokenizer

from clinsim.data import sample_pairs
from clinsim_torch.checkpoints.catalog import CHECKPOINTS, VERIFIER
from clinsim_torch.checkpoints.hub import fetched_folder

SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
RAW_LOGITS = {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}


def vocabulary(cased):
    """The cased one has fewer whole words, so the two cut text differently, as ClinicalBERT and TinyBERT do."""
    text = " ".join(sample_pairs().sentences())
    common = Counter(re.findall(r"[A-Za-z]{2,}", text if cased else text.lower())).most_common(900 if cased else 1500)
    letters = (string.ascii_letters if cased else string.ascii_lowercase) + string.digits
    pieces = [*letters, *string.punctuation, *(f"##{letter}" for letter in letters), "all", *(["ALL"] * cased)]
    return list(dict.fromkeys([*SPECIALS, *pieces, *(word for word, _ in common)]))


def bert_config(pieces, width=32, layers=2, **more):
    return {
        "vocab_size": len(pieces),
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": 2,
        "intermediate_size": 2 * width,
        "max_position_embeddings": 512,
        "type_vocab_size": 2,
        "initializer_range": 0.08,  # large enough for attention and token types to move a score
    } | more


def write_checkpoint(folder, cased, model_type=True, tokenizer_config=None, rename=None, extra=None, seed=0, **shape):
    """`pytorch_model.bin`, `vocab.txt` and `config.json`, as each of the paper's repositories has."""
    folder.mkdir(parents=True)
    pieces = vocabulary(cased)
    config = bert_config(pieces, **shape)
    torch.manual_seed(seed)
    weights = transformers.BertForPreTraining(transformers.BertConfig(**config)).state_dict()
    weights["bert.embeddings.position_ids"] = torch.arange(512)[None]
    # Conversion from TensorFlow leaves matrices transposed in memory.
    weights = {name: value.T.contiguous().T if value.ndim == 2 else value for name, value in weights.items()}
    weights = {rename(name) if rename else name: value for name, value in weights.items()}
    torch.save(weights | (extra or {}), folder / "pytorch_model.bin")
    (folder / "vocab.txt").write_text("\n".join(pieces) + "\n")
    (folder / "config.json").write_text(json.dumps(config | ({"model_type": "bert"} if model_type else {})))
    if tokenizer_config:
        (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer_config))
    return folder


def write_sentence_encoder(folder, layers=3):
    """The files of all-MiniLM-L6-v2, whose tokenizer.json comes with padding and truncation switched on."""
    (folder / "1_Pooling").mkdir(parents=True)
    pieces = vocabulary(cased=False)
    config = bert_config(pieces, layers=layers)
    torch.manual_seed(4)
    save_file(
        transformers.BertModel(transformers.BertConfig(**config)).state_dict(),
        folder / "model.safetensors",
        {"format": "pt"},
    )
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "bert"}))
    (folder / "1_Pooling" / "config.json").write_text('{"pooling_mode_mean_tokens": true}')
    (folder / "vocab.txt").write_text("\n".join(pieces) + "\n")
    tokenizer = BertWordPieceTokenizer(str(folder / "vocab.txt"), lowercase=True)
    tokenizer.enable_padding(length=128)
    tokenizer.enable_truncation(128)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def write_cross_encoder(folder, labels=1, layers=3, seed=5, **config):
    """A trained BERT cross-encoder's files. With `**RAW_LOGITS`, they are those of ms-marco-MiniLM-L6-v2."""
    pieces = vocabulary(cased=False)
    torch.manual_seed(seed)
    model = transformers.BertForSequenceClassification(
        transformers.BertConfig(**bert_config(pieces, layers=layers, num_labels=labels, **config))
    )
    model.classifier.weight.data *= 20  # or every pair would get nearly the same score
    model.save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(pieces) + "\n")
    BertWordPieceTokenizer(str(folder / "vocab.txt"), lowercase=True).save(str(folder / "tokenizer.json"))
    stated = {"tokenizer_class": "BertTokenizer", "do_lower_case": True, "model_max_length": 512}
    (folder / "tokenizer_config.json").write_text(json.dumps(stated))
    return folder


def write_inference_model(folder, labels=("contradiction", "entailment", "neutral"), favoured=None):
    """With a `favoured` label, it gives that to every pair."""
    write_cross_encoder(folder, labels=3, layers=2, id2label=dict(enumerate(labels)))
    if favoured:
        weights = load_file(folder / "model.safetensors")
        weights["classifier.weight"] /= 10
        weights["classifier.bias"][labels.index(favoured)] += 5
        save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def _tensorflow_names(name):
    return name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta")


def write_models(models):
    """A folder as `distill fetch` leaves it, with look-alikes of the named checkpoints, reranker and verifier."""
    folders = {name: fetched_folder(models, named.hub_id) for name, named in CHECKPOINTS.items()}
    write_checkpoint(folders["clinicalbert"], cased=True, width=48, layers=4)
    write_checkpoint(
        folders["biobert"],
        cased=True,
        tokenizer_config={"do_lower_case": False},
        rename=lambda name: name.removeprefix("bert."),
        seed=1,
    )
    write_checkpoint(folders["bluebert"], cased=False, model_type=False, rename=_tensorflow_names, seed=2)
    write_checkpoint(folders["tinybert"], cased=False, extra={"fit_denses.0.weight": torch.ones(48, 32)}, seed=3)
    write_sentence_encoder(folders["minilm"])
    write_cross_encoder(fetched_folder(models, RERANKER), **RAW_LOGITS)
    write_inference_model(fetched_folder(models, VERIFIER))
    return folders
