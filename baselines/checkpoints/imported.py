"""Models that someone else trained, loaded so that they score as their own library does and export as ours do."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
import transformers

from baselines.checkpoints.hub import Checkpoint
from baselines.checkpoints.imported_network import ImportedCrossEncoder
from baselines.checkpoints.layout import (
    MODEL_SETTINGS,
    has_trained_head,
    is_classifier,
    is_sentence_encoder,
    read_json,
    read_layout,
)
from baselines.checkpoints.pretrained import (
    config_values,
    load_encoder,
    load_featurizer,
    load_weights,
    read_config,
    require_exportable_size,
)
from baselines.checkpoints.readout import load_readout
from baselines.checkpoints.scale_map import fit_scale_map
from baselines.checkpoints.tokenization import library_tokenizer, require_same_tokens, stated_featurizer
from baselines.transformer import TransformerTowers, sentence_encoder
from clinsim.data.pairs import Scale
from clinsim.errors import ClinsimError
from clinsim.progress import notice
from clinsim.runtime.tokens import TokenFeaturizer
from clinsim.training.model import TorchModel

__all__ = [
    "Activation",
    "ImportedCrossEncoder",
    "check_before_download",
    "check_loadable",
    "fit_scale_map",
    "import_cross_encoder",
    "import_trained",
]

Activation = Literal["sigmoid", "identity"]

_LONGEST_INPUT = 512
_PADDING_TOLERANCE = 1e-3


def import_trained(folder: Path) -> TorchModel:
    """A cross-encoder or a sentence encoder, with the scores that sentence-transformers gives it.

    The scale is (-1, 1) for a cosine, (0, 1) for a probability, and None for a raw logit.
    """
    if not is_sentence_encoder(folder):
        return _cross_encoder(folder, None, None, undeclared="sigmoid")
    network = sentence_encoder(folder).eval()
    with torch.no_grad():
        network.calibration.fill_(0.5)  # a cosine of -1 to 1 spans the scale
    return TorchModel(network, _featurizer(folder), (-1.0, 1.0))


def import_cross_encoder(folder: Path, activation: Activation | None, scale: Scale | None) -> TorchModel:
    """A cross-encoder for `distill export onnx`, where one that declares no activation gives its raw output.

    A sigmoid's 0 to 1 is stretched over `scale`. A raw output is taken to be on `scale` already, and held to it.
    """
    return _cross_encoder(folder, activation, scale, undeclared="identity")


def check_before_download(checkpoint: Checkpoint, trained: bool = False) -> None:
    """Raises the refusals that need no weights. `trained` is for a model that will be used as it is."""
    folder = checkpoint.folder
    require_exportable_size(folder)
    if trained and not is_sentence_encoder(folder):
        _require_head(folder)
    if trained or checkpoint.two_towers:
        _featurizer(folder)
    else:
        load_featurizer(folder, _LONGEST_INPUT)
    if trained and min(_stated_limit(folder), _positions(folder)) > _LONGEST_INPUT + 2:  # RoBERTa has two spare
        notice(f"{checkpoint.source} can read longer inputs, but clinsim cuts them at {_LONGEST_INPUT} tokens.")


def check_loadable(checkpoint: Checkpoint, trained: bool = False) -> None:
    """Raises every refusal that a study should get before it trains. Weights that are still to come are skipped."""
    check_before_download(checkpoint, trained)
    folder = checkpoint.folder
    if checkpoint.pending:
        return
    if trained:
        model = import_trained(folder)
    else:
        network = sentence_encoder(folder) if checkpoint.two_towers else TransformerTowers.around(load_encoder(folder))
        model = TorchModel(network, load_featurizer(folder, _LONGEST_INPUT), (0.0, 1.0))
    _require_blind_to_padding(model, checkpoint)


def _cross_encoder(
    folder: Path, activation: Activation | None, scale: Scale | None, undeclared: Activation
) -> TorchModel:
    _require_head(folder)
    if is_classifier(folder):
        transformer, readout = load_weights(transformers.AutoModelForSequenceClassification, folder), None
        config = {"labels": transformer.config.num_labels}
    else:
        transformer = load_encoder(folder)
        readout = load_readout(folder, read_layout(folder), transformer.config.hidden_size)
        config = {"labels": readout.config["outputs"], "readout": readout.config}
        _require_one_score(folder, config["labels"])
    activation = activation or ("sigmoid" if config["labels"] == 2 else _declared_activation(folder))
    if activation is None and undeclared == "identity":
        notice(
            "The checkpoint names no activation, so scores are its raw output, as in transformers. "
            "For the default of sentence-transformers, add --activation sigmoid."
        )
    output: dict[str, Any] = {"kind": activation or undeclared}
    if output["kind"] == "sigmoid":
        scale = scale or (0.0, 1.0)
    elif scale:
        output = {"kind": "range", "low": scale[0], "high": scale[1]}
    config |= {"config": config_values(transformer.config), "output": output}
    return TorchModel(ImportedCrossEncoder(config, transformer, readout).eval(), _featurizer(folder), scale)


def _require_head(folder: Path) -> None:
    config = read_config(folder)
    if not has_trained_head(folder):
        raise ClinsimError(
            f"{folder} is not a cross-encoder with one output or two, nor a sentence encoder: its config.json names no "
            "sequence classifier, and it has no pooling module. Name a trained model, or train this one with "
            "`distill run --teacher`."
        )
    if is_classifier(folder):
        _require_one_score(folder, config.num_labels)
    if prompt := read_layout(folder).prompt:
        raise ClinsimError(
            f"The cross-encoder {folder} has the default prompt {prompt!r}, which a bundle cannot put before a pair. "
            f"Remove default_prompt_name from its {MODEL_SETTINGS}, and put the prompt in your first sentences."
        )


def _require_one_score(folder: Path, labels: int) -> None:
    if labels not in (1, 2):
        raise ClinsimError(
            f"{folder} is not a cross-encoder with one output or two: it has {labels} labels, so no one score. "
            "Name a regression or reranking model, or train this one with `distill run --teacher`."
        )


def _declared_activation(folder: Path) -> Activation | None:
    """sentence-transformers keeps the activation outside the weights, in one of three places."""
    config = read_json(folder / "config.json")
    declared = (
        read_json(folder / MODEL_SETTINGS).get("activation_fn")
        or config.get("sentence_transformers", {}).get("activation_fn")
        or config.get("sbert_ce_default_activation_function")
    )
    if declared is None:
        return None
    if declared.endswith(".Sigmoid"):
        return "sigmoid"
    if declared.endswith(".Identity"):
        return "identity"
    raise ClinsimError(
        f"The checkpoint's activation {declared} is not supported. Declare a Sigmoid or an Identity in its place, "
        "or export it with --activation sigmoid or identity."
    )


def _stated_limit(folder: Path) -> float:
    stated = read_json(folder / "tokenizer_config.json").get("model_max_length")
    return read_layout(folder).max_length or stated or np.inf


def _positions(folder: Path) -> float:
    return read_json(folder / "config.json").get("max_position_embeddings") or np.inf


def _featurizer(folder: Path) -> TokenFeaturizer:
    """Every export and study of an imported model goes through this comparison with the library's own tokenizer."""
    config, layout = read_config(folder), read_layout(folder)
    library = library_tokenizer(folder, config)
    featurizer = stated_featurizer(library, config, layout, int(min(_stated_limit(folder), _LONGEST_INPUT)))
    if "token_type_ids" not in library.model_input_names:  # then the model has only ever seen the first type
        featurizer = TokenFeaturizer(
            featurizer.tokenizer, featurizer.settings.model_copy(update={"token_types": False})
        )
    require_same_tokens(featurizer, library, layout.prompt, pairs=has_trained_head(folder))
    return featurizer


def _require_blind_to_padding(model: TorchModel, checkpoint: Checkpoint) -> None:
    """Or its scores would depend on batch mates, and its export would be refused only after training."""
    pair, limit = ("No fever today.", "Afebrile."), model.featurizer.settings.max_length
    texts = pair if isinstance(model.network, TransformerTowers) else [pair]
    longest = max(row.length for row in model.featurizer.encode(texts))
    try:
        bare, padded = (model.pipeline(1, pad_to).outputs(texts)[0] for pad_to in (None, min(longest + 9, limit)))
    except (RuntimeError, ValueError, TypeError, IndexError) as error:
        raise ClinsimError(
            f"{checkpoint.source} cannot be run on text alone ({error}). Choose a BERT-like architecture."
        ) from error
    if not np.abs(bare - padded).max() <= _PADDING_TOLERANCE:
        raise ClinsimError(
            f"The output of {checkpoint.source} changes with the padding in a batch, or is not a number, so no bundle "
            "could reproduce it. Choose a BERT-like architecture."
        )
