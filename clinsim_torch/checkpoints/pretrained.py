"""Loading a checkpoint's config, weights and tokenizer, with the quirks of the paper's checkpoints."""

import json
import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from tokenizers import Tokenizer, normalizers, processors
from torch import nn

from clinsim.data.pairs import Pair
from clinsim.errors import ClinsimError
from clinsim.runtime.tokens import TokenFeaturizer, TokenSettings
from clinsim_torch.checkpoints.layout import Layout, read_json
from clinsim_torch.sublayers import restore_shape

os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")  # else loading a .bin starts a thread that calls the hub
transformers.logging.set_verbosity_error()  # the weights that it would warn of are checked below
transformers.logging.disable_progress_bar()

_LARGEST_GRAPH = 2**31  # bytes: protobuf's limit on one ONNX file
# Their attention is windowed, hashed or sampled by Python code that depends on the input's length.
_SPARSE_ATTENTION = ("longformer", "big_bird", "reformer", "nystromformer", "yoso", "mra")
_SMALLEST_VOCABULARY_SHARE = 0.9  # embedding tables are often padded a little beyond the vocabulary
_POSITIONS_AFTER_PADDING = (  # RoBERTa and its kin number their positions from beyond the padding id
    *("roberta", "roberta-prelayernorm", "xlm-roberta", "xlm-roberta-xl"),
    *("camembert", "mpnet", "data2vec-text", "ibert", "luke", "xmod", "esm"),
)
_PROBES = (
    "Denies chest pain; ALL in remission (s/p 2.5 mg b.i.d.).",
    "fever",
    "Température 38,5 °C, 发热",
    "two  spaces\tand a\nnew line ",
)
_ADDED_WORDS_PROBED = 50


def read_config(folder: Path) -> Any:
    # BlueBERT's config has no model_type.
    values = {"model_type": "bert"} | read_json(folder / "config.json")
    if values["model_type"] not in transformers.CONFIG_MAPPING:
        raise ClinsimError(
            f"The checkpoint {folder} is of type {values['model_type']!r}, which transformers does not include. "
            "clinsim never runs a checkpoint's own code: choose a standard architecture."
        )
    if values["model_type"] in _SPARSE_ATTENTION:
        raise ClinsimError(
            f"The checkpoint {folder} is of type {values['model_type']!r}, whose sparse attention cannot be exported "
            "to ONNX or matched by a student. Choose a model with full attention, such as a BERT or a RoBERTa."
        )
    with _blaming_config(folder):
        config = config_from(values)
    if config.is_encoder_decoder or config.model_type in ("t5", "mt5") or not hasattr(config, "vocab_size"):
        raise ClinsimError(
            f"The checkpoint {folder} is of type {config.model_type!r}, which is not a single stack of layers over "
            "text. Choose an encoder, such as a BERT or a RoBERTa."
        )
    return config


def require_exportable_size(folder: Path) -> None:
    """Works from config.json alone, so that it can refuse before the weights are downloaded."""
    config = read_config(folder)
    with _blaming_config(folder), torch.device("meta"):
        encoder = transformers.AutoModel.from_config(config, attn_implementation="eager")
    size = 4 * sum(weight.numel() for weight in encoder.parameters())
    if size >= _LARGEST_GRAPH:
        raise ClinsimError(
            f"The checkpoint {folder} has {size / 1e9:.1f} GB of float32 weights, and an ONNX file holds 2 GB. "
            "Choose a model with fewer than 500 million parameters."
        )


@contextmanager
def _blaming_config(folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each architecture, and each version of transformers, raises its own kinds
        raise ClinsimError(
            f"transformers cannot build a model from {folder / 'config.json'} ({' '.join(str(error).split())[:200]}). "
            "Download or copy the checkpoint again."
        ) from error


def config_from(values: dict[str, Any]) -> Any:
    dropped = ("auto_map", "_name_or_path", "transformers_version", "dtype", "torch_dtype")
    return transformers.AutoConfig.for_model(**{name: value for name, value in values.items() if name not in dropped})


def config_values(config: Any) -> dict[str, Any]:
    values = config.to_dict()
    values.pop("_name_or_path", None)  # a path on the training machine
    return values


def blank_encoder(values: dict[str, Any]) -> Any:
    # Eager attention traces to the pattern that ONNX Runtime fuses.
    encoder = transformers.AutoModel.from_config(config_from(values), attn_implementation="eager")
    restore_shape(encoder)
    return _without_pooler(encoder)


def load_encoder(folder: Path) -> Any:
    return _without_pooler(load_weights(transformers.AutoModel, folder, may_lack="pooler."))


def load_weights(auto_class: Any, folder: Path, may_lack: str | None = None) -> Any:
    config = read_config(folder)
    require_exportable_size(folder)
    try:
        model, report = auto_class.from_pretrained(
            folder,
            config=config,
            attn_implementation="eager",
            output_loading_info=True,
            local_files_only=True,
            trust_remote_code=False,
            weights_only=True,
        )
    except (OSError, RuntimeError, ValueError, EOFError, SafetensorError, pickle.UnpicklingError) as error:
        raise ClinsimError(
            f"The weights in {folder} cannot be loaded ({type(error).__name__}): they are cut short, do not match "
            "config.json, or hold more than tensors. Download or copy the checkpoint again."
        ) from error
    missing = sorted(name for name in report["missing_keys"] if not (may_lack and name.startswith(may_lack)))
    if missing:
        raise ClinsimError(
            f"The checkpoint {folder} lacks {len(missing)} weights, such as {missing[0]}, which would stay untrained. "
            "Check that it is complete and is the kind of model that this command takes."
        )
    for weight in model.parameters():
        # Weights converted from TensorFlow lie transposed in memory. The fused optimizer walks memory in order, so
        # after a resume it would pair them with the wrong saved moments.
        weight.data = weight.data.float().contiguous()
    return model


def load_featurizer(folder: Path, max_length: int) -> TokenFeaturizer:
    """The checkpoint's tokenizer alone, without what sentence-transformers adds to it."""
    config = read_config(folder)
    return stated_featurizer(library_tokenizer(folder, config), config, Layout(), max_length)


def _without_pooler(encoder: Any) -> Any:
    if isinstance(getattr(encoder, "pooler", None), nn.Linear):  # ALBERT's is applied whenever it is not None
        encoder.pooler_activation = None
    encoder.pooler = None
    return encoder


def library_tokenizer(folder: Path, config: Any, trained: bool = False) -> Any:
    """The tokenizer that transformers makes of the folder.

    If no casing is stated, a model to fine-tune gets its vocabulary's. A `trained` one reads as it does in the library.
    """
    stated = read_json(folder / "tokenizer_config.json")
    saved_whole = (folder / "tokenizer.json").is_file()
    if not saved_whole and any(folder.glob("*.model")) and find_spec("sentencepiece") is None:
        raise ClinsimError(f"The tokenizer in {folder} is a SentencePiece model. Run `pip install sentencepiece`.")
    # With nothing stated, AutoTokenizer would put its architecture's defaults over those in tokenizer.json.
    as_saved = saved_whole and not stated and not trained
    loader = transformers.PreTrainedTokenizerFast if as_saved else transformers.AutoTokenizer
    try:
        options = {} if trained or "do_lower_case" in stated else _casing(folder)
        if loader is transformers.AutoTokenizer:
            options |= {"config": config, "trust_remote_code": False}
        else:
            options = {"model_input_names": ["input_ids", "token_type_ids", "attention_mask"]}
        library = loader.from_pretrained(folder, local_files_only=True, **options)
    except Exception as error:  # the tokenizers library raises plain Exception
        raise ClinsimError(f"The tokenizer in {folder} cannot be loaded ({error}). Copy its files again.") from error
    if not hasattr(library, "backend_tokenizer"):
        raise ClinsimError(
            f"The tokenizer in {folder} is a {type(library).__name__}, which runs only in Python and so cannot go "
            "into a bundle. Choose a checkpoint that has a tokenizer.json."
        )
    size = library.backend_tokenizer.get_vocab_size() - len(_spare_specials(library, config))
    if not _SMALLEST_VOCABULARY_SHARE * config.vocab_size <= size <= config.vocab_size:
        raise ClinsimError(
            f"The tokenizer in {folder} has {size} tokens, but its config.json expects {config.vocab_size}. "
            "Copy the vocabulary that was published with these weights. If you added words, call the model's "
            "resize_token_embeddings and save it again."
        )
    return library


def _spare_specials(library: Any, config: Any) -> set[int]:
    """Special tokens beyond the model's table that no input is framed with, such as Gemma's for an image."""
    specials = {place for place, token in library.added_tokens_decoder.items() if token.special}
    return {place for place in specials if place >= config.vocab_size} - set(library("a", "a")["input_ids"])


def _casing(folder: Path) -> dict[str, Any]:
    """ClinicalBERT does not state its casing, and the usual default would silently turn "ALL" into "all"."""
    normalizer = read_json(folder / "tokenizer.json").get("normalizer") or {}
    if "lowercase" in normalizer:
        return {"do_lower_case": normalizer["lowercase"]}
    if not (folder / "vocab.txt").is_file():
        return {}
    pieces = (folder / "vocab.txt").read_text(encoding="utf-8").split("\n")
    return {"do_lower_case": not any(piece.isascii() and piece.isalpha() and not piece.islower() for piece in pieces)}


def stated_featurizer(library: Any, config: Any, layout: Layout, max_length: int) -> TokenFeaturizer:
    """Reads text as sentence-transformers does. The prompt and the casing go into the tokenizer itself."""
    _apply_casing(library, layout)
    tokenizer = _backend(library, config)
    if layout.prompt:
        _add_prompt(tokenizer, layout.prompt)
    pad_id = getattr(config, "pad_token_id", None) or 0
    positions = getattr(config, "max_position_embeddings", 0)
    if positions > 0:
        max_length = min(max_length, positions - (pad_id + 1) * (config.model_type in _POSITIONS_AFTER_PADDING))
    settings = TokenSettings(
        lowercase=tokenizer.encode("ALL").ids == tokenizer.encode("all").ids,
        max_length=max_length,
        pad_id=pad_id,
        token_types=getattr(config, "type_vocab_size", 0) > 1,
    )
    return TokenFeaturizer(tokenizer, settings)


def prompt_length(library: Any, layout: Layout) -> int:
    """How many opening tokens a pooling that leaves out the prompt skips."""
    _apply_casing(library, layout)
    ids = library(layout.prompt)["input_ids"] if layout.prompt else []
    return len(ids) - sum(last in library.all_special_ids for last in ids[-1:])


def require_same_tokens(featurizer: TokenFeaturizer, library: Any, prompt: str, pairs: bool) -> None:
    """Refuses a featurizer that would feed the network anything but what the library's own call does."""
    limit = featurizer.settings.max_length
    added = [token.content for token in library.added_tokens_decoder.values() if not token.special]
    sentences = [*_PROBES, *(f"no {word} today" for word in added[:_ADDED_WORDS_PROBED]), "no pain, but " * limit + "x"]
    texts: list[str | Pair] = list(zip(sentences, sentences[::-1], strict=True)) if pairs else list(sentences)
    for text, row in zip(texts, featurizer.encode(texts), strict=True):
        parts = (prompt + text,) if isinstance(text, str) else text
        theirs = library(*parts, truncation="longest_first", max_length=limit)
        for name, ours in featurizer.collate([row]).items():
            if name in theirs and ours[0].tolist() != theirs[name]:
                cause = f"with its prompt {prompt!r}" if prompt else f"(truncation_side is {library.truncation_side})"
                raise ClinsimError(
                    f"The tokenizer in {library.name_or_path} cannot be reproduced in a bundle {cause}: the {name} of "
                    f"{parts[0][:40]!r} differ from those of transformers. Choose another checkpoint."
                )


def _backend(library: Any, config: Any) -> Tokenizer:
    """A text that spells out a spare special token is read as ordinary text, since the model has no row for it."""
    saved, spare = json.loads(library.backend_tokenizer.to_str()), _spare_specials(library, config)
    added = [token for token in saved["added_tokens"] if token["id"] not in spare]
    return Tokenizer.from_str(json.dumps(saved | {"added_tokens": added, "padding": None, "truncation": None}))


def _apply_casing(library: Any, layout: Layout) -> None:
    backend = library.backend_tokenizer
    if layout.lowercase and not getattr(backend.normalizer, "lowercase", False):
        _normalize_first(backend, normalizers.Lowercase())


def _normalize_first(tokenizer: Tokenizer, step: Any) -> None:
    later: Any = tokenizer.normalizer
    if not isinstance(later, normalizers.Sequence):
        later = [] if later is None else [later]
    tokenizer.normalizer = normalizers.Sequence([step, *later])


def _add_prompt(tokenizer: Tokenizer, prompt: str) -> None:
    """Makes the prompt's tokens part of the frame that every sentence gets, as [CLS] is."""
    framed = tokenizer.encode("a")
    own = [place for place, special in enumerate(framed.special_tokens_mask) if not special]
    parts = {
        "opening": framed.ids[: own[0]] + tokenizer.encode(prompt.removesuffix(" "), add_special_tokens=False).ids,
        "closing": framed.ids[own[-1] + 1 :],
    }
    if prompt.endswith(" ") and tokenizer.encode(" a").ids != framed.ids:
        _normalize_first(tokenizer, normalizers.Prepend(" "))  # byte-level BPE makes that space part of the next word
    tokenizer.post_processor = processors.TemplateProcessing(
        single="opening $A closing",
        special_tokens=[
            {"id": name, "ids": ids, "tokens": list(map(tokenizer.id_to_token, ids))} for name, ids in parts.items()
        ],
    )
