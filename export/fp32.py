"""A trained model as a float bundle, with its graph fused."""

import json
from pathlib import Path
from typing import Any

import clinsim
from clinsim.errors import ClinsimError
from clinsim.runtime.manifest import MODEL_FILE, Manifest, Origin
from clinsim.runtime.tokens import TokenFeaturizer
from clinsim_torch.family import Trained
from export.bundle import open_draft, seal
from export.fusion import fuse
from export.parity import check_parity
from export.passages import write_token_vectors

# Of unequal lengths, so that the trace takes the path that masks padding.
_TRACED = [("No fever.", "Afebrile."), ("The wound is clean and dry today.", "Incision healing well.")]
_IDENTITY = "torch.nn.modules.linear.Identity"
_UNFUSED = "ONNX Runtime has no operator for this kind of attention, so it stays unfused: as exact, but slower."


def export_bundle(model: Trained, origin: Origin, folder: Path) -> str | None:
    """Fills the empty `folder`, and returns any note for its owner. Raises unless it gives the model's scores."""
    trained = model.pipeline()
    featurizer = trained.featurizer
    try:
        graph = model.write_onnx(folder / MODEL_FILE, featurizer.collate(featurizer.encode(trained.inputs(_TRACED))))
    except (RuntimeError, TypeError, ValueError, IndexError) as error:  # an architecture's own code runs in the trace
        raise ClinsimError(
            f"PyTorch cannot export this model to ONNX ({' '.join(str(error).split())[:200]}). No bundle was written. "
            "Choose a BERT-like architecture, or distil this one with `distill run --trained-teacher`."
        ) from error
    unfused = graph.attention is not None and not fuse(folder / MODEL_FILE, *graph.attention)
    featurizer.save(folder)
    if graph.token_table is not None:
        write_token_vectors(graph.token_table, folder)
    manifest = Manifest(
        version=clinsim.__version__,
        variant="onnx",
        scale=model.scale,
        featurizer=featurizer.settings,
        cosine=trained.comparison.cosine if trained.comparison else None,
        head=bool(trained.comparison and trained.comparison.head),
        batch_size=graph.batch_size,
        batch_tokens=trained.batch_tokens,
        prompts=trained.prompts,
        inference=graph.inference,
        origin=origin,
    )
    if graph.transformers_config:  # what Optimum needs
        assert isinstance(featurizer, TokenFeaturizer)
        # The activation is inside the graph, so a loader must not apply one again.
        config = graph.transformers_config | {"sentence_transformers": {"activation_fn": _IDENTITY}}
        config.pop("sbert_ce_default_activation_function", None)
        for name, content in (("config.json", config), ("tokenizer_config.json", tokenizer_config(featurizer))):
            (folder / name).write_text(json.dumps(content, indent=2, sort_keys=True) + "\n", encoding="utf-8")
    draft = open_draft(folder, manifest)
    check_parity(trained, draft)
    seal(folder, manifest, draft)
    return _UNFUSED if unfused else None


def tokenizer_config(featurizer: TokenFeaturizer) -> dict[str, Any]:
    """For AutoTokenizer. The generic class reads tokenizer.json exactly as we do."""
    tokens = featurizer.settings
    return {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": tokens.max_length,
        "pad_token": featurizer.tokenizer.id_to_token(tokens.pad_id),
        "model_input_names": ["input_ids", "attention_mask", *(["token_type_ids"] if tokens.token_types else [])],
    }
