"""A vector for each token of a sentence encoder's public vocabulary: what that encoder makes of the token alone."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

from clinsim.progress import track
from clinsim.runtime.tokens import TOKENIZER_FILE, TokenFeaturizer, TokenSettings
from clinsim_torch.checkpoints.hub import read_json
from clinsim_torch.checkpoints.pretrained import load_encoder, load_featurizer
from clinsim_torch.training.device import mixed_precision

_TABLE_FILE = "table.safetensors"
_SETTINGS_FILE = "tokens.json"
_BATCH = 512


@dataclass(frozen=True)
class TokenTable:
    """The encoder's vector for a token is close to `vectors[token] @ axes + mean`."""

    folder: Path
    vectors: np.ndarray  # [tokens, width], along principal axes, the strongest first
    axes: np.ndarray
    mean: np.ndarray

    def tokenizer(self) -> Tokenizer:
        return Tokenizer.from_file(str(self.folder / TOKENIZER_FILE))

    def featurizer(self, max_length: int) -> TokenFeaturizer:
        stored = read_json(self.folder / _SETTINGS_FILE)
        settings = TokenSettings.model_validate(stored | {"max_length": max_length, "token_types": False})
        return TokenFeaturizer(self.tokenizer(), settings)


def read_token_table(folder: Path) -> TokenTable:
    return TokenTable(folder, **load_file(folder / _TABLE_FILE))


def write_token_table(checkpoint: Path, folder: Path) -> None:
    encoder, featurizer = load_encoder(checkpoint).eval(), load_featurizer(checkpoint, max_length=128)
    opening, closing = featurizer.tokenizer.encode("").ids
    parts = []
    with torch.inference_mode(), mixed_precision(encoder):
        for tokens in track(torch.arange(featurizer.tokenizer.get_vocab_size()).split(_BATCH), "token vectors"):
            ids = torch.stack([torch.full_like(tokens, opening), tokens, torch.full_like(tokens, closing)], dim=1)
            parts.append(encoder(input_ids=ids)[0].float().mean(dim=1))
    vectors = torch.cat(parts)
    mean = vectors.mean(dim=0)
    centred = vectors - mean
    axes = torch.linalg.eigh(centred.T @ centred).eigenvectors.flip(1).T.contiguous()
    save_file({"vectors": (centred @ axes.T).numpy(), "axes": axes.numpy(), "mean": mean.numpy()}, folder / _TABLE_FILE)
    featurizer.save(folder)
    (folder / _SETTINGS_FILE).write_text(featurizer.settings.model_dump_json(), encoding="utf-8")
