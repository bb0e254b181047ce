"""Tiny checkpoints in the layouts that people bring, saved by transformers and sentence-transformers themselves."""

import json

import sentencepiece
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tokenizers.implementations import ByteLevelBPETokenizer
from tokenizers.processors import TemplateProcessing

from clinsim.data import sample_pairs
from tests.lookalikes import bert_config, vocabulary, write_cross_encoder

_TEXT = list(sample_pairs().sentences())[:300]
PAIRS = [
    *sample_pairs().texts[::100],
    ("Started Apixaban for ALL.", "no apixaban today"),
    ("Température 38,5 °C", "发热 [SEP] fever"),
    ("Denies chest pain, but reports dyspnea. " * 150, "pain"),
]


def edit(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))
    return path.parent


def write_model(folder, model_type, size, head=True, **config):
    """Weights and config.json, with no tokenizer."""
    torch.manual_seed(0)
    values = bert_config(range(size), num_labels=1 if head else 2) | config
    auto = transformers.AutoModelForSequenceClassification if head else transformers.AutoModel
    auto.from_config(transformers.AutoConfig.for_model(model_type, **values)).save_pretrained(folder)
    return folder


def write_bert(folder, cased=False, head=False, added=(), **config):
    """With vocab.txt and no tokenizer.json."""
    pieces = vocabulary(cased)
    write_model(folder, config.pop("model_type", "bert"), len(pieces) + len(added), head, **config)
    (folder / "vocab.txt").write_text("\n".join(pieces) + "\n")
    if added:
        edit(folder / "added_tokens.json", **{word: len(pieces) + place for place, word in enumerate(added)})
    return edit(folder / "tokenizer_config.json", tokenizer_class="BertTokenizer", do_lower_case=not cased)


def _byte_pairs(specials):
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(_TEXT, 600, show_progress=False, special_tokens=specials)
    return tokenizer


def write_roberta(folder, head=True):
    tokenizer = _byte_pairs(["<s>", "<pad>", "</s>", "<unk>", "<mask>"])
    shape = {"pad_token_id": 1, "type_vocab_size": 1, "max_position_embeddings": 514}
    write_model(folder, "roberta", tokenizer.get_vocab_size(), head, **shape)
    tokenizer.save_model(str(folder))
    return edit(folder / "tokenizer_config.json", model_max_length=512)


def write_modernbert(folder):
    """Its padding id lies beyond its number of positions."""
    write_cross_encoder(folder)
    last = len(vocabulary(cased=False)) - 1
    ids = {"pad_token_id": last, "bos_token_id": 2, "cls_token_id": 2, "eos_token_id": 3, "sep_token_id": 3}
    shape = {"local_attention": 16, "classifier_pooling": "mean", "type_vocab_size": 0}
    write_model(folder, "modernbert", last + 1, **ids, **shape)
    stated = {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": ["input_ids", "attention_mask"]}
    return edit(folder / "tokenizer_config.json", pad_token=vocabulary(cased=False)[last], **stated)


def write_deberta(folder):
    """DeBERTa-v3's only vocabulary is spm.model."""
    shape = {"relative_attention": True, "position_buckets": 32, "pos_att_type": ["p2c", "c2p"], "type_vocab_size": 0}
    write_model(folder, "deberta-v2", 310, pooler_hidden_size=32, position_biased_input=False, **shape)
    names = {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
    with (folder / "spm.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(_TEXT),
            model_writer=file,
            vocab_size=300,
            num_threads=1,
            minloglevel=2,
            **names | {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3},
        )
    return edit(folder / "tokenizer_config.json", do_lower_case=False, vocab_type="spm", model_max_length=512)


def write_decoder(folder, model_type="qwen3", head=True, closing=False, **config):
    """Its tokenizer pads on the left, and adds no token unless `closing`. Then it ends each input with padding's."""
    tokenizer = _byte_pairs(["<end>"])
    if closing:
        framing = {"single": "$A <end>", "pair": "$A $B <end>", "special_tokens": [("<end>", 0)]}
        tokenizer.post_processor = TemplateProcessing(**framing)
    shape = {"num_key_value_heads": 1, "head_dim": 16, "type_vocab_size": 0}
    ids = {"pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 0}
    write_model(folder, model_type, tokenizer.get_vocab_size(), head, **shape | ids | config)
    tokenizer.save(str(folder / "tokenizer.json"))
    stated = {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": ["input_ids", "attention_mask"]}
    return edit(folder / "tokenizer_config.json", pad_token="<end>", padding_side="left", **stated)


def write_sharded(folder):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(write_cross_encoder(folder))
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, max_shard_size="100KB")
    return folder


def write_towers(folder, pooling="mean", later=(), base=write_bert, include_prompt=True, **model):
    transformer = modules.Transformer(str(base(folder.with_name(folder.name + "-base"))))
    stack = [transformer, modules.Pooling(32, pooling, include_prompt), *later]
    SentenceTransformer(modules=stack, device="cpu", **model).save(str(folder), create_model_card=False)
    return folder


def write_modular_cross_encoder(folder):
    """Its head is made of sentence-transformers' modules, so it has a 1_Pooling/."""
    transformer = modules.Transformer(str(write_bert(folder.with_name(folder.name + "-base"))))
    head = [
        modules.Dense(32, 32, bias=False, activation_function=torch.nn.GELU()),
        modules.LayerNorm(32),
        modules.Dense(32, 1, activation_function=torch.nn.Identity(), module_output_name="scores"),
    ]
    model = CrossEncoder(modules=[transformer, modules.Pooling(32, "cls"), *head], device="cpu")
    model.save(str(folder), create_model_card=False)
    return folder


def cross_scores(folder, pairs=PAIRS, label=1):
    model = CrossEncoder(str(folder), device="cpu")
    scores = model.predict(pairs, batch_size=1, apply_softmax=True)  # a decoder with no padding id reads no batch
    return scores if scores.ndim == 1 else scores[:, label]


def vectors(folder, sentences):
    return SentenceTransformer(str(folder), device="cpu").encode(list(sentences), normalize_embeddings=True)


def cosines(folder, pairs=PAIRS):
    both = vectors(folder, [sentence for pair in pairs for sentence in pair])
    return (both[0::2] * both[1::2]).sum(axis=1)
