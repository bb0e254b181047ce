"""Two-tower teachers' vectors as one space, and each sentence's neighbour in it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from clinsim.progress import track
from clinsim.runtime.comparison import Cosine
from clinsim.training.scores import to_unit
from distill.teaching.lessons import TeacherVectors

_FILE = "geometry.npz"
_WIDEST = 512
_SEARCH_WIDTH = 128  # neighbours need only be near, not the nearest
_SEARCHED_TOGETHER = 50_000  # bounds the work for each sentence, however large the set
_NEAREST = 64
_BLOCK = 1024


def join_teachers(vectors: Sequence[np.ndarray], calibrations: Sequence[Cosine], device: str) -> TeacherVectors:
    """Side by side, so that a cosine in the joint space is the mean of the teachers' cosines."""
    joint = torch.from_numpy(np.concatenate(vectors, axis=1)).to(device)
    blocks = joint.split(8 * _BLOCK)
    moments = torch.stack([block.float().T @ block.float() for block in blocks]).sum(dim=0)
    axes = torch.linalg.eigh(moments.cpu()).eigenvectors.flip(1)[:, :_WIDEST].to(device) / len(vectors) ** 0.5
    turned = torch.cat([(block.float() @ axes).half() for block in blocks])
    neighbours = _neighbours(torch.nn.functional.normalize(turned[:, :_SEARCH_WIDTH].float(), dim=-1))
    scores = [
        to_unit(_pair_scores(own, neighbours, calibration), (calibration.low, calibration.high))
        for own, calibration in zip(vectors, calibrations, strict=True)
    ]
    return TeacherVectors(turned.cpu().numpy(), neighbours, np.mean(scores, axis=0))


def _pair_scores(vectors: np.ndarray, neighbours: np.ndarray, calibration: Cosine) -> np.ndarray:
    blocks = [slice(start, start + _BLOCK) for start in range(0, len(vectors), _BLOCK)]
    return np.concatenate(
        [
            calibration.score(vectors[rows].astype(np.float32), vectors[neighbours[rows]].astype(np.float32))
            for rows in blocks
        ]
    )


def _neighbours(vectors: torch.Tensor) -> np.ndarray:
    """Ranks are drawn on a log scale, so that the pairs run from near copies to a shared topic."""
    generator = np.random.default_rng(0)
    groups = np.array_split(generator.permutation(len(vectors)), -(-len(vectors) // _SEARCHED_TOGETHER))
    chosen = np.empty(len(vectors), np.int64)
    for group, start in track([(one, at) for one in groups for at in range(0, len(one), _BLOCK)], "neighbours"):
        rows, reach = group[start : start + _BLOCK], min(_NEAREST, len(group))
        nearest = (vectors[rows] @ vectors[group].T).topk(reach).indices.cpu().numpy()  # the first is the row itself
        ranks = np.minimum(reach ** generator.random(len(rows)), reach - 1).astype(int)
        chosen[rows] = group[nearest[np.arange(len(rows)), ranks]]
    return chosen


def save_teacher_vectors(teacher_vectors: TeacherVectors, folder: Path) -> None:
    np.savez(folder / _FILE, **vars(teacher_vectors))


def load_teacher_vectors(folder: Path) -> TeacherVectors:
    with np.load(folder / _FILE) as saved:
        return TeacherVectors(**saved)
