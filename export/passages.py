"""What a bundle needs for passage selection: a small copy of a reranker's token table, and a budget of its own."""

import shutil
from pathlib import Path

import numpy as np

from clinsim.runtime.manifest import REFERENCE_FILE, read_manifest
from clinsim.runtime.passages import TABLE_FILE, TABLE_UNIT
from export.bundle import open_draft, seal

_WIDTH = 64


def write_token_vectors(table: np.ndarray, folder: Path) -> None:
    """Centred, since all of a model's tokens share one direction, and then cut to the strongest axes."""
    centred = table - table.mean(axis=0)
    vectors = centred @ np.linalg.eigh(centred.T @ centred).eigenvectors[:, -_WIDTH:]
    vectors *= TABLE_UNIT / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    np.save(folder / TABLE_FILE, vectors.round().astype(np.int8))


def selecting_bundle(source: Path, folder: Path, max_tokens: int) -> None:
    """Fills the empty `folder` with a copy that reads only so many tokens of a candidate's best sentences."""
    manifest = read_manifest(source).model_copy(update={"max_tokens_per_doc": max_tokens})
    for name in manifest.checksums.keys() - {REFERENCE_FILE}:
        shutil.copyfile(source / name, folder / name)
    seal(folder, manifest, open_draft(folder, manifest))
