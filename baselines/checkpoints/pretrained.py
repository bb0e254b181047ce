"""Loading a checkpoint's encoder and tokenizer. Every quirk of the paper's checkpoints is handled here."""

import os
import pickle
from pathlib import Path
from typing import Any

import transformers
from safetensors import SafetensorError
from tokenizers import Tokenizer
from tokenizers.implementations import BertWordPieceTokenizer
from torch import nn

from baselines.checkpoints.hub import read_json
from clinsim.errors import ClinsimError
from clinsim.runtime.tokens import TokenFeaturizer, TokenSettings

os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")  # else loading a .bin starts a thread that calls the hub
transformers.logging.set_verbosity_error()  # the weights that it would warn of are checked below
transformers.logging.disable_progress_bar()

_SMALLEST_VOCABULARY_SHARE = 0.9  # embedding tables are often padded a little beyond the vocabulary


def read_config(folder: Path) -> Any:
    # BlueBERT's config has no model_type.
    values = {"model_type": "bert"} | read_json(folder / "config.json")
    if values["model_type"] not in transformers.CONFIG_MAPPING:
        raise ClinsimError(
            f"The checkpoint {folder} is of type {values['model_type']!r}, which transformers does not include. "
            "clinsim never runs a checkpoint's own code: choose a standard architecture."
        )
    return config_from(values)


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
    return _without_pooler(encoder)


def load_encoder(folder: Path) -> Any:
    return _without_pooler(load_weights(transformers.AutoModel, folder, may_lack="pooler."))


def load_weights(auto_class: Any, folder: Path, may_lack: str | None = None) -> Any:
    config = read_config(folder)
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
    config = read_config(folder)
    tokenizer = _load_tokenizer(folder, config)
    size = tokenizer.get_vocab_size()
    if not _SMALLEST_VOCABULARY_SHARE * config.vocab_size <= size <= config.vocab_size:
        raise ClinsimError(
            f"The tokenizer in {folder} has {size} tokens, but its config.json expects {config.vocab_size}. "
            "Copy the vocabulary that was published with these weights."
        )
    pad_id = getattr(config, "pad_token_id", None) or 0
    # RoBERTa and its kin number their positions from beyond the padding id.
    positions = getattr(config, "max_position_embeddings", max_length) - (pad_id + 1 if pad_id else 0)
    settings = TokenSettings(
        lowercase=tokenizer.encode("ALL").ids == tokenizer.encode("all").ids,
        max_length=min(max_length, positions),
        pad_id=pad_id,
        token_types=getattr(config, "type_vocab_size", 0) > 1,
    )
    return TokenFeaturizer(tokenizer, settings)


def _load_tokenizer(folder: Path, config: Any) -> Tokenizer:
    try:
        if (folder / "tokenizer.json").is_file():
            return Tokenizer.from_file(str(folder / "tokenizer.json"))
        if (folder / "vocab.txt").is_file() and config.model_type != "mpnet":  # whose vocab.txt has other specials
            return _word_pieces(folder)
        loaded = transformers.AutoTokenizer.from_pretrained(folder, local_files_only=True, trust_remote_code=False)
        return Tokenizer.from_str(loaded.backend_tokenizer.to_str())
    except Exception as error:  # the tokenizers library raises plain Exception
        raise ClinsimError(f"The tokenizer in {folder} cannot be loaded ({error}). Copy its files again.") from error


def _word_pieces(folder: Path) -> Tokenizer:
    """ClinicalBERT does not state its casing, and the usual default would silently turn "ALL" into "all"."""
    stated = read_json(folder / "tokenizer_config.json")
    pieces = (folder / "vocab.txt").read_text(encoding="utf-8").split("\n")
    cased = any(piece.isascii() and piece.isalpha() and not piece.islower() for piece in pieces)
    built = BertWordPieceTokenizer(
        str(folder / "vocab.txt"),
        lowercase=stated.get("do_lower_case", not cased),
        strip_accents=stated.get("strip_accents"),
    )
    return Tokenizer.from_str(built.to_str())


def _without_pooler(encoder: Any) -> Any:
    if isinstance(getattr(encoder, "pooler", None), nn.Linear):  # ALBERT's is applied whenever it is not None
        encoder.pooler_activation = None
    encoder.pooler = None
    return encoder
