"""A checkpoint's tokenizer as a featurizer, checked against the ids that transformers gives."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import transformers
from tokenizers import Tokenizer, normalizers, processors

from baselines.checkpoints.layout import Layout, read_json
from clinsim.data.pairs import Pair
from clinsim.errors import ClinsimError
from clinsim.runtime.tokens import TokenFeaturizer, TokenSettings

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


def library_tokenizer(folder: Path, config: Any) -> Any:
    """The tokenizer that transformers makes of the folder, but with the vocabulary's own casing if none is stated."""
    stated = read_json(folder / "tokenizer_config.json")
    saved_whole = (folder / "tokenizer.json").is_file()
    if not saved_whole and any(folder.glob("*.model")) and find_spec("sentencepiece") is None:
        raise ClinsimError(f"The tokenizer in {folder} is a SentencePiece model. Run `pip install sentencepiece`.")
    # With nothing stated, AutoTokenizer would put its architecture's defaults over those in tokenizer.json.
    loader = transformers.PreTrainedTokenizerFast if saved_whole and not stated else transformers.AutoTokenizer
    try:
        options = {} if "do_lower_case" in stated else _casing(folder)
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
    size = library.backend_tokenizer.get_vocab_size()
    if not _SMALLEST_VOCABULARY_SHARE * config.vocab_size <= size <= config.vocab_size:
        raise ClinsimError(
            f"The tokenizer in {folder} has {size} tokens, but its config.json expects {config.vocab_size}. "
            "Copy the vocabulary that was published with these weights."
        )
    return library


def _casing(folder: Path) -> dict[str, Any]:
    """ClinicalBERT does not state its casing, and the usual default would silently turn "ALL" into "all"."""
    normalizer = read_json(folder / "tokenizer.json").get("normalizer") or {}
    if "lowercase" in normalizer:
        return {"do_lower_case": normalizer["lowercase"]}
    if not (folder / "vocab.txt").is_file():
        return {}
    pieces = (folder / "vocab.txt").read_text(encoding="utf-8").split("\n")
    return {"do_lower_case": not any(piece.isascii() and piece.isalpha() and not piece.islower() for piece in pieces)}


def featurizer_of(library: Any, config: Any, max_length: int) -> TokenFeaturizer:
    tokenizer = _backend(library)
    return TokenFeaturizer(tokenizer, _settings(tokenizer, config, max_length))


def stated_featurizer(library: Any, config: Any, layout: Layout, max_length: int) -> TokenFeaturizer:
    """Reads text as sentence-transformers does. The prompt and the casing go into the tokenizer itself."""
    _apply_casing(library, layout)
    tokenizer = _backend(library)
    if layout.prompt:
        _add_prompt(tokenizer, layout.prompt)
    return TokenFeaturizer(tokenizer, _settings(tokenizer, config, max_length))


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


def _backend(library: Any) -> Tokenizer:
    tokenizer = Tokenizer.from_str(library.backend_tokenizer.to_str())
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _settings(tokenizer: Tokenizer, config: Any, max_length: int) -> TokenSettings:
    pad_id = getattr(config, "pad_token_id", None) or 0
    positions = getattr(config, "max_position_embeddings", 0)
    if positions > 0:
        max_length = min(max_length, positions - (pad_id + 1) * (config.model_type in _POSITIONS_AFTER_PADDING))
    return TokenSettings(
        lowercase=tokenizer.encode("ALL").ids == tokenizer.encode("all").ids,
        max_length=max_length,
        pad_id=pad_id,
        token_types=getattr(config, "type_vocab_size", 0) > 1,
    )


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
