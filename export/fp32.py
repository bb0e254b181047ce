"""A trained model as a float bundle, with its graph fused."""

import json
import logging
from pathlib import Path
from typing import Any

import onnx
from onnx import helper

import clinsim
from clinsim.family import Trained
from clinsim.runtime.manifest import MODEL_FILE, Manifest, Origin
from clinsim.runtime.tokens import TokenFeaturizer
from export.bundle import open_draft, seal
from export.parity import check_parity

# Of unequal lengths, so that the trace takes the path that masks padding.
_TRACED = [("No fever.", "Afebrile."), ("The wound is clean and dry today.", "Incision healing well.")]


def export_bundle(model: Trained, origin: Origin, folder: Path) -> None:
    """Fills the empty `folder`. Raises if the graph does not give the model's scores."""
    trained = model.pipeline()
    featurizer = trained.featurizer
    graph = model.write_onnx(folder / MODEL_FILE, featurizer.collate(featurizer.encode(trained.inputs(_TRACED))))
    if graph.attention:
        _fuse(folder / MODEL_FILE, *graph.attention)
    featurizer.save(folder)
    manifest = Manifest(
        version=clinsim.__version__,
        variant="onnx",
        scale=model.scale,
        featurizer=featurizer.settings,
        cosine=trained.comparison.cosine if trained.comparison else None,
        head=bool(trained.comparison and trained.comparison.head),
        batch_size=graph.batch_size,
        origin=origin,
    )
    if graph.transformers_config:
        assert isinstance(featurizer, TokenFeaturizer)
        _write_transformers_files(folder, graph.transformers_config, tokenizer_config(featurizer))
    draft = open_draft(folder, manifest)
    check_parity(trained, draft)
    seal(folder, manifest, draft)


def _fuse(path: Path, heads: int, width: int) -> None:
    from onnxruntime.transformers.fusion_options import FusionOptions
    from onnxruntime.transformers.optimizer import optimize_model

    options = FusionOptions("bert")
    options.enable_embed_layer_norm = False  # a fused table could only be quantized with one scale for all its rows
    logging.disable(logging.WARNING)  # it reports each pattern that it does not find
    try:
        optimized = optimize_model(str(path), "bert", heads, width, options, opt_level=0)
        _split_residual_norms(optimized.model.graph)
        optimized.save_model_to_file(str(path))
    finally:
        logging.disable(logging.NOTSET)


def _split_residual_norms(graph: onnx.GraphProto) -> None:
    """ONNX Runtime's fused kernel for them is several times slower on a CPU than its plain layer norm.

    They are added with Sum, since it would fuse an Add and a norm again on loading.
    """
    nodes = []
    for node in graph.node:
        if node.op_type != "SkipLayerNormalization":
            nodes.append(node)
            continue
        states, skipped, scale, shift, *bias = node.input
        normed, total = node.output[0], "".join(node.output[3:]) or f"{node.output[0]}.sum"
        epsilon = helper.get_node_attr_value(node, "epsilon")
        nodes += [
            helper.make_node("Sum", [states, skipped, *bias], [total]),
            helper.make_node("LayerNormalization", [total, scale, shift], [normed], epsilon=epsilon),
        ]
    del graph.node[:]
    graph.node.extend(nodes)


def tokenizer_config(featurizer: TokenFeaturizer) -> dict[str, Any]:
    """For AutoTokenizer. The generic class reads tokenizer.json exactly as we do."""
    tokens = featurizer.settings
    return {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": tokens.max_length,
        "pad_token": featurizer.tokenizer.id_to_token(tokens.pad_id),
        "model_input_names": ["input_ids", "attention_mask", *(["token_type_ids"] if tokens.token_types else [])],
    }


def _write_transformers_files(folder: Path, config: dict[str, Any], tokenizer: dict[str, Any]) -> None:
    """What Optimum needs."""
    # The activation is inside the graph now, so a loader must not apply one again.
    config = config | {"sentence_transformers": {"activation_fn": "torch.nn.modules.linear.Identity"}}
    config.pop("sbert_ce_default_activation_function", None)
    for name, content in (("config.json", config), ("tokenizer_config.json", tokenizer)):
        (folder / name).write_text(json.dumps(content, indent=2, sort_keys=True) + "\n", encoding="utf-8")
