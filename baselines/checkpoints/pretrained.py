"""Loading a checkpoint's config and weights, with the quirks of the paper's checkpoints."""

import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from torch import nn

from baselines.checkpoints.layout import read_json
from baselines.checkpoints.tokenization import featurizer_of, library_tokenizer
from clinsim.errors import ClinsimError
from clinsim.runtime.tokens import TokenFeaturizer

os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")  # else loading a .bin starts a thread that calls the hub
transformers.logging.set_verbosity_error()  # the weights that it would warn of are checked below
transformers.logging.disable_progress_bar()

_LARGEST_GRAPH = 2**31  # bytes: protobuf's limit on one ONNX file
# Their attention is windowed, hashed or sampled by Python code that depends on the input's length.
_SPARSE_ATTENTION = ("longformer", "big_bird", "reformer", "nystromformer", "yoso", "mra")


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
    return featurizer_of(library_tokenizer(folder, config), config, max_length)


def _without_pooler(encoder: Any) -> Any:
    if isinstance(getattr(encoder, "pooler", None), nn.Linear):  # ALBERT's is applied whenever it is not None
        encoder.pooler_activation = None
    encoder.pooler = None
    return encoder
