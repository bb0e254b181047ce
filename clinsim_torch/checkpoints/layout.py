"""What a checkpoint's small files say that it is, and what sentence-transformers puts round its transformer."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from clinsim.errors import ClinsimError
from clinsim.runtime.prompts import Prompts

POOLING_FOLDER = "1_Pooling"
MODEL_SETTINGS = "config_sentence_transformers.json"
# Early versions of sentence-transformers named this file after the architecture.
TRANSFORMER_SETTINGS = tuple(
    f"sentence_{name}_config.json"
    for name in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
)
WEIGHTED_MODULES = ("Dense", "LayerNorm")

_LATER_MODULES = (*WEIGHTED_MODULES, "Normalize", "Dropout")
_POOLING_FLAGS = {  # in the order in which their vectors are joined
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_OVERRIDES = (
    *("model_args", "tokenizer_args", "config_args"),
    *("model_kwargs", "processor_kwargs", "config_kwargs", "processing_kwargs"),
)
_FINE_TUNING_LENGTH = 128  # a stated limit below this is deliberate; a longer one is only a library's default


class Module(NamedTuple):
    kind: str  # the class's name if it is sentence-transformers' own, else its whole import path
    path: str


@dataclass(frozen=True)
class Layout:
    """The defaults are what sentence-transformers makes of a bare transformer."""

    pooling: tuple[str, ...] = ("mean",)
    pools_prompt: bool = True
    layers: tuple[Module, ...] = ()  # those after the pooling, or after a sequence classifier
    width: int | None = None  # to which the vector is cut
    prompt: str = ""  # the default one
    prompts: Prompts | None = None  # set where a pair's two texts do not simply get the default one
    similarity: str = "cosine"
    max_length: int | None = None
    lowercase: bool = False

    @property
    def plain(self) -> bool:
        """Whether the vector is just the mean or the first token, made a unit long."""
        return (
            self.pooling in (("mean",), ("cls",))
            and not any(layer.kind in WEIGHTED_MODULES for layer in self.layers)
            and self.width is None
            and (self.pools_prompt or not self.prompt)
        )

    @property
    def unit_long(self) -> bool:
        return self.width is None and any(layer.kind == "Normalize" for layer in self.layers[-1:])

    @property
    def by_dot_product(self) -> bool:
        """Whether it scores by the product of vectors that are not a unit long."""
        return self.similarity == "dot" and not self.unit_long

    @property
    def symmetric_cosine(self) -> bool:
        """Whether each text has one vector, and a pair's score is their cosine. Only then can a student learn them."""
        return self.prompts is None and not self.by_dot_product

    @property
    def fine_tuning_limit(self) -> int | None:
        """The checkpoint's length limit, if it is a short one. A longer one leaves the choice to the settings."""
        return self.max_length if self.max_length and self.max_length < _FINE_TUNING_LENGTH else None


def read_json(path: Path) -> dict[str, Any]:
    """An absent file reads as empty: most of a checkpoint's small files are optional."""
    try:
        content = json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError:
        content = None
    if not isinstance(content, dict):
        raise ClinsimError(f"{path} is not a JSON object. Download or copy the checkpoint again.")
    return content


def inside(name: str, listing: Path) -> str:
    """A name from one of the checkpoint's own lists, which must not lead out of its folder."""
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise ClinsimError(f"{listing} names {name}, which is outside the checkpoint. Save the model again.")
    return name


def is_classifier(folder: Path) -> bool:
    config = read_json(folder / "config.json")
    if architectures := config.get("architectures"):
        return any(name.endswith("ForSequenceClassification") for name in architectures)
    return config.get("num_labels", len(config.get("id2label") or ())) == 1


def has_trained_head(folder: Path) -> bool:
    return is_classifier(folder) or _saved_as_cross_encoder(folder)


def _saved_as_cross_encoder(folder: Path) -> bool:
    stated = read_json(folder / MODEL_SETTINGS).get("model_type")
    return stated == "CrossEncoder" and (folder / "modules.json").is_file()


def is_sentence_encoder(folder: Path) -> bool:
    return not has_trained_head(folder) and any(module.kind == "Pooling" for module in read_modules(folder))


def read_modules(folder: Path) -> list[Module]:
    """The modules in the order in which they run. There are none unless sentence-transformers saved the folder."""
    listing = folder / "modules.json"
    if is_classifier(folder) and not _saved_as_cross_encoder(folder):
        return []  # it pools for itself; any others are left from the sentence encoder that it was trained from
    if not listing.is_file():
        traces = (f"{POOLING_FOLDER}/config.json", MODEL_SETTINGS, *TRANSFORMER_SETTINGS)
        usual = [Module("Transformer", ""), Module("Pooling", POOLING_FOLDER)]
        return usual if any((folder / name).is_file() for name in traces) else []
    try:
        return [Module(_kind(one["type"]), inside(one["path"], listing)) for one in json.loads(listing.read_bytes())]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ClinsimError(f"{listing} is not a list of modules. Download or copy the checkpoint again.") from None


def _kind(import_path: str) -> str:
    return import_path.rpartition(".")[2] if import_path.startswith("sentence_transformers.") else import_path


def require_transformer(folder: Path) -> None:
    for first in read_modules(folder)[:1]:
        if not first.kind.endswith("Transformer"):
            raise _unsupported(folder, f"a {first.kind} module in place of a transformer")
        if Path(first.path).parts:
            raise ClinsimError(
                f"The checkpoint {folder} keeps its transformer in {first.path}/, as early sentence-transformers did. "
                "Load it with SentenceTransformer, save it to a new folder, and name that."
            )


def read_layout(folder: Path) -> Layout:
    """Refuses whatever would change the model's output and cannot be followed."""
    model = read_json(folder / MODEL_SETTINGS)
    # From version 6 on, sentence-transformers keeps max_seq_length only here.
    tokenizer_limit = read_json(folder / "tokenizer_config.json").get("model_max_length")
    if is_classifier(folder) and not _saved_as_cross_encoder(folder):
        return Layout(max_length=tokenizer_limit)
    transformer = next(filter(None, (read_json(folder / name) for name in TRANSFORMER_SETTINGS)), {})
    _require_plain_call(folder, transformer)
    modules = read_modules(folder)
    opening = ("Transformer",) if is_classifier(folder) else ("Transformer", "Pooling")
    for place, module in enumerate(modules):
        if module.kind not in (opening[place : place + 1] or _LATER_MODULES):
            raise _unsupported(folder, f"a {module.kind} module")
    pooling = next((read_json(folder / one.path / "config.json") for one in modules if one.kind == "Pooling"), {})
    named = model.get("prompts") or {}
    prompts = Prompts(
        query=named.get("query") or "",
        document=named.get("document") or "",
        default=named.get(model.get("default_prompt_name")) or "",
    )
    if has_trained_head(folder):  # CrossEncoder.predict puts the default prompt before the pair, and knows no other
        prompts = Prompts(query=prompts.default)
    return Layout(
        pooling=() if is_classifier(folder) else _pooling_modes(folder, pooling),
        pools_prompt=pooling.get("include_prompt", True),
        layers=tuple(module for module in modules[len(opening) :] if module.kind != "Dropout"),
        width=model.get("truncate_dim"),
        prompt=prompts.default,
        prompts=None if {prompts.query, prompts.document} in ({""}, {prompts.default}) else prompts,
        similarity=model.get("similarity_fn_name") or "cosine",
        max_length=transformer.get("max_seq_length") or tokenizer_limit,
        lowercase=bool(transformer.get("do_lower_case")),
    )


def _pooling_modes(folder: Path, pooling: dict[str, Any]) -> tuple[str, ...]:
    stated = pooling.get("pooling_mode") or [mode for flag, mode in _POOLING_FLAGS.items() if pooling.get(flag)]
    modes = (stated,) if isinstance(stated, str) else tuple(stated)
    for mode in modes:
        if mode not in _POOLING_FLAGS.values():
            raise _unsupported(folder, f"the pooling mode {mode!r}")
    return modes or ("mean",)


def _require_plain_call(folder: Path, transformer: dict[str, Any]) -> None:
    used = [name for name in _OVERRIDES if set(transformer.get(name) or ()) - {"trust_remote_code"}]
    used += filter(transformer.get, ("query_length", "document_length", "query_expansion"))
    if used:
        raise _unsupported(folder, f"{used[0]} in its {TRANSFORMER_SETTINGS[0]}")
    calls = transformer.get("modality_config", {})
    if "message" in calls:
        raise _unsupported(folder, "a chat template")
    output = calls.get("text", {}).get("method_output_name", "logits")
    if output not in ("last_hidden_state", "logits"):
        raise _unsupported(folder, f"the transformer's output {output!r}")


def _unsupported(folder: Path, what: str) -> ClinsimError:
    return ClinsimError(
        f"The checkpoint {folder} uses {what}, which clinsim cannot reproduce. "
        f"Choose a model made of a Transformer, a Pooling and any of {', '.join(_LATER_MODULES)}."
    )
