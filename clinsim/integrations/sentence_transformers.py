"""sentence-transformers' two model classes, on a bundle and with no PyTorch. Its tensors are NumPy arrays here."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from clinsim.errors import ClinsimError
from clinsim.integrations.hosting import BundlePath, rerank, warn_unread
from clinsim.integrations.vectors import ComparesVectors, own_function
from clinsim.progress import track
from clinsim.runtime import load
from clinsim.runtime.comparison import unit_length
from clinsim.runtime.inputs import Texts, as_list, checked_pairs
from clinsim.runtime.manifest import read_manifest
from clinsim.runtime.pipeline import Role

_PROGRESS_STEP = 256  # inputs

_OURS = ("threads", "exact", "windows", "strictness", "max_tokens_per_doc")
# They say how a checkpoint is fetched, so with a folder they do nothing in the library either.
_FOR_DOWNLOADS = ("cache_folder", "token", "use_auth_token", "local_files_only", "trust_remote_code")
# The library's arguments that are met at one value.
_ONLY = {
    "device": "cpu",
    "backend": "onnx",
    "num_labels": 1,
    "apply_softmax": False,
    "convert_to_numpy": True,
    "convert_to_tensor": False,
    "output_value": "sentence_embedding",
    "precision": "float32",
    "use_kernels": False,
    "num_workers": 0,
}
# And those that may be None, which asks for nothing.
_UNSET = (
    *("device", "num_labels", "apply_softmax", "precision"),
    *("prompt", "prompt_name", "prompts", "default_prompt_name", "pool", "chunk_size", "revision", "modules"),
    *("model_kwargs", "processor_kwargs", "tokenizer_kwargs", "config_kwargs", "model_card_data"),
)
_INSTEAD = {
    "device": "A bundle runs on the CPU.",
    "convert_to_tensor": "Results are NumPy arrays, which torch.from_numpy converts.",
    "prompt": "The bundle has its checkpoint's prompts: use encode_query or encode_document.",
    "pool": "Give threads=N when you open the bundle.",
}


def _refuse_others(arguments: Mapping[str, Any]) -> None:
    for name, value in arguments.items():
        if name == "batch_size":  # no result depends on it, and a bundle has the size at which it is fastest
            _check_count(name, value)
            continue
        if not (name in _UNSET if value is None else name in _ONLY and str(value) == str(_ONLY[name])):
            fix = f"Leave it out, or give {_ONLY[name]!r}." if name in _ONLY else "Leave it out."
            raise ClinsimError(" ".join(filter(None, [f"A bundle cannot honour {name}.", _INSTEAD.get(name), fix])))


def _check_count(name: str, value: object) -> None:
    if value is not None and not (isinstance(value, Integral) and int(value) > 0):
        raise ClinsimError(f"{name} must be a whole number from 1, not {value!r}.")


def _in_steps(items: Sequence[Any], show_progress_bar: bool | None) -> Iterable[Sequence[Any]]:
    if not (show_progress_bar and items):
        return [items]
    return track([items[at : at + _PROGRESS_STEP] for at in range(0, len(items), _PROGRESS_STEP)], "Batches")


def _stands_for_a_checkpoint(bundle: Path) -> bool:
    """Whether it is one model that clinsim did not train, and that picks no passages."""
    try:
        manifest = read_manifest(bundle)
    except (ClinsimError, OSError):  # several models, or a fault that loading will name
        return False
    return manifest.origin.data is None and manifest.max_tokens_per_doc is None


class _Model:
    def __init__(self, bundle: BundlePath, arguments: dict[str, Any]) -> None:
        self._settings = {name: arguments.pop(name) for name in _OURS if name in arguments}
        max_length = arguments.pop("max_length", None)
        _refuse_others({name: value for name, value in arguments.items() if name not in _FOR_DOWNLOADS})
        if not self._settings.get("max_tokens_per_doc") and _stands_for_a_checkpoint(Path(bundle)):
            self._settings.setdefault("windows", False)  # the library cuts long text, and the results are to be its own
        self._open(bundle, max_length)
        self._bundle = Path(bundle).resolve()

    @property
    def max_seq_length(self) -> int:
        return self.scorer.max_length

    @max_seq_length.setter
    def max_seq_length(self, tokens: int) -> None:
        self._open(self._bundle, tokens)

    max_length = max_seq_length

    def _open(self, bundle: BundlePath, max_length: int | None) -> None:
        scorer = load(bundle, **self._settings, max_length=max_length)
        # With windows, a limit that is higher than the model's is met: nothing within it goes unread.
        if max_length and max_length > scorer.max_length and not scorer.windows:
            raise ClinsimError(
                f"This bundle reads {scorer.max_length} tokens at a time, not {max_length}. "
                "Leave the length out, or give windows=True to read longer text in parts."
            )
        self.scorer = scorer


class CrossEncoder(_Model):
    """Takes any bundle, and the settings of `clinsim.load`."""

    num_labels = 1

    def __init__(self, model_name_or_path: BundlePath, *, activation_fn: Any = None, **arguments: Any) -> None:
        self.activation_fn = arguments.pop("default_activation_function", activation_fn)
        super().__init__(model_name_or_path, arguments)
        self._activation(None)

    def predict(
        self, inputs: Any = None, *, show_progress_bar: bool | None = None, activation_fn: Any = None, **arguments: Any
    ) -> Any:
        """A score for each pair, or a lone pair's."""
        pairs = as_list(arguments.pop("sentences", inputs), "a list of pairs")
        activate = self._activation(arguments.pop("activation_fct", activation_fn))
        _refuse_others(arguments)
        lone = bool(pairs) and isinstance(pairs[0], str)
        steps = _in_steps(checked_pairs([pairs] if lone else pairs), show_progress_bar)
        parts, unread = zip(*map(self.scorer.score_counted, steps), strict=True)
        scores = activate(np.concatenate(parts))
        warn_unread(self.scorer, sum(unread), len(scores), "pairs")
        return scores[0] if lone else scores

    def rank(
        self,
        query: str,
        documents: Iterable[str],
        top_k: int | None = None,
        return_documents: bool = False,
        *,
        show_progress_bar: bool | None = None,
        activation_fn: Any = None,
        budget_ms: float | None = None,
        depth: int | None = None,
        **arguments: Any,
    ) -> list[dict[str, Any]]:
        """The best first, as `rerank` finds them. Each has `corpus_id`, `score`, and if asked for `text`."""
        activate = self._activation(arguments.pop("activation_fct", activation_fn))
        _refuse_others(arguments)
        texts = as_list(documents, "the documents as a list of strings")
        (ranking,) = (  # in one step, since a ranking is made whole
            rerank(self.scorer, query, texts, top_k, budget_ms, depth) for _ in _in_steps([query], show_progress_bar)
        )
        scores = activate(np.array([hit.score for hit in ranking])).tolist()
        return [
            {"corpus_id": hit.index, "score": score} | ({"text": texts[hit.index]} if return_documents else {})
            for hit, score in zip(ranking, scores, strict=True)
        ]

    def _activation(self, given: Any) -> Callable[[np.ndarray], np.ndarray]:
        """Known by its name, since PyTorch's would not take an array. The checkpoint's own is inside the bundle."""
        function = self.activation_fn if given is None else given
        name = getattr(function, "__name__", type(function).__name__).lower()
        scale = self.scorer.scale
        if function is None or (name, scale) in (("identity", None), ("sigmoid", (0, 1))):
            return lambda scores: scores
        if (name, scale) == ("sigmoid", None):
            return lambda logits: np.exp(-np.logaddexp(0, -logits))
        raise ClinsimError(
            "A bundle cannot honour this activation_fn. One that gives logits takes a Sigmoid or an Identity: make it "
            "with `distill export onnx --activation identity`. Or leave it out, and apply it to the scores."
        )


class SentenceTransformer(_Model, ComparesVectors):
    """Takes a two-tower bundle, and the settings of `clinsim.load`."""

    def __init__(
        self,
        model_name_or_path: BundlePath,
        *,
        similarity_fn_name: str | None = None,
        truncate_dim: int | None = None,
        **arguments: Any,
    ) -> None:
        super().__init__(model_name_or_path, arguments)
        self._width = self.scorer.encode([]).shape[1]  # which refuses a bundle that has no vectors
        _check_count("truncate_dim", truncate_dim)
        self.truncate_dim = truncate_dim
        self.similarity_fn_name = similarity_fn_name or own_function(self.scorer)

    def encode(self, inputs: Any = None, prompt_name: str | None = None, **arguments: Any) -> np.ndarray:
        """A row for each text, or a lone text's vector."""
        return self._encode(arguments.pop("sentences", inputs), prompt_name, **arguments)

    def encode_query(self, inputs: Any = None, prompt_name: str | None = None, **arguments: Any) -> np.ndarray:
        return self.encode(inputs, prompt_name or "query", **arguments)

    def encode_document(self, inputs: Any = None, prompt_name: str | None = None, **arguments: Any) -> np.ndarray:
        return self.encode(inputs, prompt_name or "document", **arguments)

    def get_embedding_dimension(self) -> int:
        return min(self._width, self.truncate_dim or self._width)

    get_sentence_embedding_dimension = get_embedding_dimension

    def _encode(
        self,
        inputs: Any,
        prompt_name: str | None,
        show_progress_bar: bool | None = None,
        normalize_embeddings: bool = False,
        truncate_dim: int | None = None,
        **arguments: Any,
    ) -> np.ndarray:
        _refuse_others(arguments)
        _check_count("truncate_dim", truncate_dim)
        roles: dict[str | None, Role] = {None: "default", "query": "query", "document": "document"}
        if prompt_name not in roles:
            raise ClinsimError("A bundle cannot honour this prompt_name. It has 'query' and 'document'.")
        lone = isinstance(inputs, str)
        steps = _in_steps(Texts([inputs] if lone else inputs, "text")[:], show_progress_bar)
        parts, unread = zip(*(self.scorer.encode_raw(texts, roles[prompt_name]) for texts in steps), strict=True)
        vectors = np.concatenate(parts)[:, : truncate_dim or self.truncate_dim]
        warn_unread(self.scorer, sum(unread), len(vectors), "texts")
        vectors = unit_length(vectors) if normalize_embeddings else np.ascontiguousarray(vectors)
        return vectors[0] if lone else vectors
