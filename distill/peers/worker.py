"""Runs in the peers' environment, so it imports nothing of clinsim. It answers one JSON request a line.

Each tool is used as its own documentation shows, and with its defaults where that is silent.
"""

import json
import os
import platform
import shutil
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Pairs = list[list[str]]
Score = Callable[[Pairs, int], np.ndarray]  # from pairs and a batch size


def fit_optimum(start: str, out: Path, work: Path, **_: Any) -> None:
    """Optimum cannot export the paper's head, so it takes the encoder, and the head runs in NumPy."""
    from optimum.onnxruntime import ORTModelForFeatureExtraction, ORTOptimizer, ORTQuantizer
    from optimum.onnxruntime.configuration import AutoOptimizationConfig, AutoQuantizationConfig

    exported = ORTModelForFeatureExtraction.from_pretrained(start, export=True)
    ORTOptimizer.from_pretrained(exported).optimize(AutoOptimizationConfig.O2(), work / "optimized")
    info = Path("/proc/cpuinfo")
    if platform.machine() in ("arm64", "aarch64"):
        settings = AutoQuantizationConfig.arm64(is_static=False)
    elif info.exists() and "avx512_vnni" in info.read_text():
        settings = AutoQuantizationConfig.avx512_vnni(is_static=False)
    else:
        settings = AutoQuantizationConfig.avx2(is_static=False)
    try:
        ORTQuantizer.from_pretrained(work / "optimized").quantize(settings, out)
    except RuntimeError:  # with some versions of ONNX Runtime, it cannot quantize the graph that it has optimized
        ORTQuantizer.from_pretrained(exported).quantize(settings, out)
    for name in ("head.npz", "tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(Path(start, name), out / name)


def load_optimum(folder: Path, threads: int) -> Score:
    import onnxruntime
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    graph = next(folder.glob("*.onnx")).name
    model = ORTModelForFeatureExtraction.from_pretrained(folder, file_name=graph, session_options=options)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    head = list(np.load(folder / "head.npz").values())

    def score(pairs: Pairs, batch_size: int) -> np.ndarray:
        scores = np.empty(len(pairs))
        order = np.argsort([len(first) + len(second) for first, second in pairs])
        for start in range(0, len(pairs), batch_size):
            rows = order[start : start + batch_size]
            sides = [[pairs[row][side] for row in rows] for side in (0, 1)]
            feeds = tokenizer(*sides, padding=True, truncation=True, return_tensors="np")
            states = np.where(feeds["attention_mask"][..., None], model(**feeds).last_hidden_state, -1e4).max(axis=1)
            for weight, bias in zip(head[:-2:2], head[1:-2:2], strict=True):
                states = np.maximum(states @ weight.T + bias, 0)
            scores[rows] = (states @ head[-2].T + head[-1])[:, 0]
        return scores

    return score


def fit_sentence_transformers(
    start: str, out: Path, work: Path, pairs: Pairs, scores: list[float], seed: int, device: str
) -> None:
    """The settings of its own example for the STS Benchmark."""
    from datasets import Dataset
    from sentence_transformers import SentenceTransformer, SentenceTransformerTrainer, losses
    from sentence_transformers import SentenceTransformerTrainingArguments as Arguments

    model = SentenceTransformer(start, device=device)
    firsts, seconds = zip(*pairs, strict=True)
    SentenceTransformerTrainer(
        model,
        Arguments(
            str(work),
            num_train_epochs=4,
            per_device_train_batch_size=16,
            warmup_ratio=0.1,
            seed=seed,
            use_cpu=device == "cpu",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        ),
        train_dataset=Dataset.from_dict({"sentence1": firsts, "sentence2": seconds, "score": scores}),
        loss=losses.CosineSimilarityLoss(model),
    ).train()
    model.save(str(out), create_model_card=False)  # the card would quote training sentences


def load_sentence_transformers(folder: Path, threads: int) -> Score:
    import torch
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(threads)
    model = SentenceTransformer(str(folder), device="cpu")
    return _by_cosine(lambda texts, batch_size: model.encode(texts, batch_size=batch_size, normalize_embeddings=True))


def fit_model2vec(start: str, out: Path, device: str, **_: Any) -> None:
    from model2vec.distill import distill

    # Its default table is float16, which NumPy averages slowly on a CPU.
    distill(start, device=device, quantize_to="float32").save_pretrained(str(out))


def load_model2vec(folder: Path, threads: int) -> Score:
    from model2vec import StaticModel

    model = StaticModel.from_pretrained(str(folder), normalize=True)
    return _by_cosine(lambda texts, batch_size: model.encode(texts, batch_size=batch_size, use_multiprocessing=False))


def _by_cosine(encode: Callable[[list[str], int], np.ndarray]) -> Score:
    def score(pairs: Pairs, batch_size: int) -> np.ndarray:
        vectors = encode([sentence for pair in pairs for sentence in pair], batch_size).astype(np.float32, copy=False)
        return np.einsum("ij,ij->i", vectors[0::2], vectors[1::2])

    return score


_TOOLS: dict[str, tuple[Callable[..., None], Callable[[Path, int], Score]]] = {
    "optimum": (fit_optimum, load_optimum),
    "sentence-transformers": (fit_sentence_transformers, load_sentence_transformers),
    "model2vec": (fit_model2vec, load_model2vec),
}


class Worker:
    def __init__(self, tool: str, folder: Path, threads: int) -> None:
        self._fit, self._load = _TOOLS[tool]
        self._folder, self._threads = folder, threads
        self._score: Score | None = None
        self._held: Pairs = []

    def fit(self, work: str, **values: Any) -> None:
        self._fit(out=self._folder, work=Path(work), **values)

    def hold(self, pairs: Pairs) -> None:
        """Keeps the pairs here, so that a timed call carries no text."""
        self._held = pairs

    def score(self, batch_size: int, reply: bool) -> list[float] | None:
        self._score = self._score or self._load(self._folder, self._threads)
        scores = self._score(self._held, batch_size)
        return scores.tolist() if reply else None


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what the tools print must not pass for an answer
    worker = Worker(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
    for line in sys.stdin:
        request = json.loads(line)
        try:
            answer = {"value": getattr(worker, request.pop("call"))(**request)}
        except Exception as error:  # noqa: BLE001 - only its type and place are told, since its text could hold a sentence
            place = traceback.extract_tb(error.__traceback__)[-1]
            answer = {"error": f"{type(error).__name__} in {Path(place.filename).name}, line {place.lineno}"}
        print(json.dumps(answer | {"cpu": time.process_time()}), file=answers, flush=True)


if __name__ == "__main__":
    main()
