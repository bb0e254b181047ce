"""Models that someone else trained, loaded so that they score as their own library does and export as ours do."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
import transformers

from clinsim.data.pairs import Scale
from clinsim.errors import ClinsimError
from clinsim.progress import notice
from clinsim.runtime.tokens import TokenFeaturizer
from clinsim_torch.checkpoints.hub import Checkpoint
from clinsim_torch.checkpoints.layout import (
    MODEL_SETTINGS,
    has_trained_head,
    is_classifier,
    is_sentence_encoder,
    read_json,
    read_layout,
    read_modules,
)
from clinsim_torch.checkpoints.pretrained import (
    config_values,
    library_tokenizer,
    load_encoder,
    load_featurizer,
    load_weights,
    read_config,
    require_exportable_size,
    require_same_tokens,
    stated_featurizer,
)
from clinsim_torch.checkpoints.readout import load_readout
from clinsim_torch.training.model import TorchModel
from clinsim_torch.transformer import DotProductTowers, ImportedCrossEncoder, TransformerTowers, sentence_encoder

Activation = Literal["sigmoid", "identity"]

_LONGEST_INPUT = 8192  # tokens; attention over more would take tens of gigabytes
_PADDING_TOLERANCE = 1e-3
_FOR = (
    r"1|true|yes|pos(itive)?|entail(s|ed|ment)?|relevan(t|ce)|related|similar|same|equivalent|duplicates?"
    r"|paraphrases?|match(es|ed|ing)?|support(s|ed)?|consistent|correct"
)
_AGAINST = r"0|false|no|neg(ative)?|contradict(s|ion|ory)?|different|distinct|refute[sd]?"
_INFERENCE_LABELS = (
    r"entail(s|ed|ment)?|support(s|ed)?",
    r"neutral|notenough(info|information|evidence)|nei|noinfo|unrelated|unknown",
    r"contradict(s|ed|ion|ory)?|refute[sd]?",
)
_LABEL = re.compile(
    rf"(label|class|is)?(?P<negation>not|non|no|ir|un|in|dis|mis)?((?P<says_yes>{_FOR})|{_AGAINST})",
)


def import_trained(folder: Path) -> TorchModel:
    """A cross-encoder or a sentence encoder, with the scores that sentence-transformers gives it.

    The scale is (-1, 1) for a cosine, (0, 1) for a probability, and None for a raw logit or a dot product.
    """
    if not is_sentence_encoder(folder):
        return import_cross_encoder(folder, activation=None, scale=None)
    _require_pair_score(folder)
    layout, network = read_layout(folder), sentence_encoder(folder).eval()
    if not layout.unit_long:
        readout = network.readout or load_readout(folder, layout, network.encoder.config.hidden_size)
        config = network.config | {"readout": readout.config}
        if layout.by_dot_product:
            network = DotProductTowers(config, network.encoder)
        else:
            network = TransformerTowers(config | {"norms": True}, network.encoder)
        network.readout = readout
        network.eval()
    if layout.by_dot_product:
        return TorchModel(network, _featurizer(folder), None, layout.prompts)
    with torch.no_grad():
        network.calibration.fill_(0.5)  # a cosine of -1 to 1 spans the scale
    return TorchModel(network, _featurizer(folder), (-1.0, 1.0), layout.prompts)


def check_before_download(checkpoint: Checkpoint, trained: bool = False) -> None:
    """Raises the refusals that need no weights. `trained` is for a model that will be used as it is."""
    folder = checkpoint.folder
    require_exportable_size(folder)
    if trained and is_sentence_encoder(folder):
        _require_pair_score(folder)
    elif trained:
        _require_head(folder)
    if trained or checkpoint.two_towers:
        _featurizer(folder, trained)
    else:
        load_featurizer(folder, _LONGEST_INPUT)
    positions = checkpoint.config.get("max_position_embeddings") or np.inf
    if trained and min(_stated_limit(folder), positions) > _LONGEST_INPUT + 2:  # RoBERTa has two spare
        notice(f"{checkpoint.source} can read longer inputs, but clinsim reads {_LONGEST_INPUT:,} tokens at a time.")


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


def import_cross_encoder(folder: Path, activation: Activation | None, scale: Scale | None) -> TorchModel:
    """A sigmoid's 0 to 1 is stretched over `scale`. A raw output is taken to be on `scale` already, and held to it."""
    _require_head(folder)
    layout, readout = read_layout(folder), None
    if is_classifier(folder):
        transformer = load_weights(transformers.AutoModelForSequenceClassification, folder)
        width = transformer.config.num_labels
    else:
        transformer = load_encoder(folder)
        width = transformer.config.hidden_size
    config: dict[str, Any] = {"labels": width}
    if layout.layers or not is_classifier(folder):
        readout = load_readout(folder, layout, width)
        config = {"labels": readout.config["outputs"], "readout": readout.config}
        _require_one_score(folder, config["labels"])
    if config["labels"] == transformer.config.num_labels == 2:
        config["matching_label"] = matching_label(transformer.config.id2label, folder)
    if is_inference_model(folder):
        config["inference_labels"] = inference_labels(transformer.config.id2label, folder)
        activation = activation or "identity"
    activation = activation or ("sigmoid" if config["labels"] == 2 else _declared_activation(folder))
    output: dict[str, Any] = {"kind": activation}
    if output["kind"] == "sigmoid":
        scale = scale or (0.0, 1.0)
    elif scale:
        output = {"kind": "range", "low": scale[0], "high": scale[1]}
    config |= {"config": config_values(transformer.config), "output": output}
    network = ImportedCrossEncoder(config, transformer, readout).eval()
    return TorchModel(network, _featurizer(folder), scale, layout.prompts)


def _require_head(folder: Path) -> None:
    config = read_config(folder)
    if not has_trained_head(folder):
        raise ClinsimError(
            f"{folder} is not a cross-encoder with one output or two, nor a sentence encoder: its config.json names no "
            "sequence classifier, and it has no pooling module. Name a trained model, or train this one with "
            "`distill run --teacher`."
        )
    layout = read_layout(folder)
    if is_inference_model(folder):
        inference_labels(config.id2label, folder)
    elif is_classifier(folder) and not layout.layers:
        _require_one_score(folder, config.num_labels)
        if config.num_labels == 2:
            matching_label(config.id2label, folder)


def _require_pair_score(folder: Path) -> None:
    layout = read_layout(folder)
    if layout.similarity not in ("cosine", "dot"):
        raise ClinsimError(
            f"{folder} scores by {layout.similarity} distance, and a bundle scores by cosine or dot product. Set "
            f"similarity_fn_name to cosine in its {MODEL_SETTINGS} if its vectors are normalized, which keeps every "
            "ranking, or else train it with `distill run --teacher`."
        )
    if layout.prompts and not layout.pools_prompt:
        raise ClinsimError(
            f"{folder} leaves its query and document prompts out of its pooling, which a bundle cannot do. "
            "Choose a model with include_prompt set, or train this one with `distill run --teacher`."
        )


def _require_one_score(folder: Path, labels: int) -> None:
    if labels not in (1, 2):
        raise ClinsimError(
            f"{folder} is not a cross-encoder with one output or two: it has {labels} labels, so no one score. "
            "Name a regression or reranking model, or train this one with `distill run --teacher`."
        )


def _declared_activation(folder: Path) -> Activation:
    """sentence-transformers keeps the activation outside the weights, in one of three places, or takes a sigmoid."""
    config = read_json(folder / "config.json")
    declared = (
        read_json(folder / MODEL_SETTINGS).get("activation_fn")
        or config.get("sentence_transformers", {}).get("activation_fn")
        or config.get("sbert_ce_default_activation_function")
    )
    if declared is None or declared.endswith(".Sigmoid"):
        return "sigmoid"
    if declared.endswith(".Identity"):
        return "identity"
    raise ClinsimError(
        f"The checkpoint's activation {declared} is not supported. Declare a Sigmoid or an Identity in its place, "
        "or export it with --activation sigmoid or identity."
    )


def _stated_limit(folder: Path) -> float:
    return read_layout(folder).max_length or np.inf


def _featurizer(folder: Path, trained: bool = True) -> TokenFeaturizer:
    """Every export and study of an imported model goes through this comparison with the library's own tokenizer."""
    config, layout = read_config(folder), read_layout(folder)
    if trained and layout.prompts:  # the pipeline puts them before each text, so the tokenizer must add none
        layout = replace(layout, prompt="")
    library = library_tokenizer(folder, config, trained)
    if library.chat_template and not read_modules(folder):  # with modules, the layout says whether it is used
        raise ClinsimError(
            f"The tokenizer in {folder} has a chat template, which sentence-transformers puts round each pair and a "
            "bundle cannot. If the model was trained on plain pairs, remove the template from a copy of the folder."
        )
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
    model = replace(model, prompts=None)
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


def matching_label(id2label: Mapping[int, str], source: object) -> int:
    """0 or 1. A guess could turn every ranking upside down, so names that do not tell are refused."""
    first, second = (_polarity(str(id2label[place])) for place in (0, 1))
    if first == second:
        raise ClinsimError(
            f"The labels of {source} are {id2label[0]!r} and {id2label[1]!r}, which do not say which one means a "
            "match. In its config.json, rename them in id2label to 'relevant' and 'not_relevant'."
        )
    return int(second > first)


def is_inference_model(folder: Path) -> bool:
    return is_classifier(folder) and not read_layout(folder).layers and read_config(folder).num_labels == 3


def inference_labels(id2label: Mapping[int, str], source: object) -> list[int]:
    """The places of entailment, neutral and contradiction. Published models have them in every order."""
    names = [re.sub(r"[\W_]", "", str(id2label[place]).lower()) for place in range(3)]
    places = [at for pattern in _INFERENCE_LABELS for at, name in enumerate(names) if re.fullmatch(pattern, name)]
    if [any(re.fullmatch(pattern, name) for name in names) for pattern in _INFERENCE_LABELS] != [True] * 3:
        raise ClinsimError(
            f"{source} gives no one score: it has 3 labels, {', '.join(repr(id2label[at]) for at in range(3))}. If it "
            "is an inference model, rename them in the id2label of its config.json to 'entailment', 'neutral' and "
            "'contradiction', in its own order. If not, train it with `distill run --teacher`."
        )
    return places


def _polarity(name: str) -> int:
    """1 for a match, -1 against one, and 0 for a name that says neither, such as "neutral" or "other"."""
    found = _LABEL.fullmatch(re.sub(r"[\W_]", "", name.lower()))
    if found is None:
        return 0
    return 1 if bool(found["says_yes"]) != bool(found["negation"]) else -1
