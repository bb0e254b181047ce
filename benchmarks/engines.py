"""Times a reranker's bundles beside the same model in other engines, on one core, from raw text to scores.

    python benchmarks/engines.py BUNDLE... --search scifact --model cross-encoder/ms-marco-MiniLM-L6-v2

It needs an environment with clinsim-runtime[search] and benchmarks/requirements-engines.txt. A call is a test query
with its top BM25 hits. Each engine gets the batch size that is fastest on dev, and OpenVINO is calibrated on dev pairs.
Speed, error and Spearman are against PyTorch. The model must be a BERT, for CTranslate2.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

import clinsim
from clinsim.data import Pair
from clinsim.evaluation.metrics import query_spearmans
from clinsim.search.collection import FirstStage
from clinsim.search.loading import load_collection
from clinsim.timing.machine import ONE_THREAD, describe_machine, pin

Score = Callable[[Sequence[Pair]], np.ndarray]
Engine = Callable[..., np.ndarray]  # takes the pairs, and `batch_size`

_BATCH_SIZES = (1, 2, 4, 8, 16, 32)
_TUNING_QUERIES, _CALIBRATION_QUERIES = 3, 100


def cross_encoder(model: str | Path, backend: str = "torch", **loading: object) -> Engine:
    import torch
    from sentence_transformers import CrossEncoder

    loaded = CrossEncoder(str(model), device="cpu", backend=backend, model_kwargs=loading)
    return partial(loaded.predict, activation_fn=torch.nn.Identity(), show_progress_bar=False)


def onnx_int8(model: str, folder: Path) -> Engine:
    import onnxruntime
    from sentence_transformers import CrossEncoder, export_dynamic_quantized_onnx_model

    exported = CrossEncoder(model, device="cpu", backend="onnx", model_kwargs={"export": True})
    exported.save_pretrained(str(folder))
    instructions = "avx512_vnni" if "avx512_vnni" in Path("/proc/cpuinfo").read_text() else "avx2"
    export_dynamic_quantized_onnx_model(exported, instructions, str(folder), file_suffix="int8")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    loading = {"provider": "CPUExecutionProvider", "session_options": options}
    return cross_encoder(folder, "onnx", file_name="onnx/model_int8.onnx", **loading)


def openvino_int8(model: str, folder: Path, calibration: Sequence[Pair]) -> Engine:
    """As sentence-transformers quantizes it, but on pairs like those that it will read, and not on film reviews."""
    from datasets import Dataset
    from optimum.intel import OVConfig, OVQuantizationConfig, OVQuantizer
    from sentence_transformers import CrossEncoder

    exported = CrossEncoder(model, device="cpu", backend="openvino", model_kwargs={"export": True})
    exported.save_pretrained(str(folder))
    rows = Dataset.from_list([dict(exported.tokenizer(*pair, truncation=True)) for pair in calibration])
    settings = OVConfig(quantization_config=OVQuantizationConfig(num_samples=len(rows)))
    OVQuantizer.from_pretrained(exported.transformers_model).quantize(rows, folder / "int8", ov_config=settings)
    for file in (folder / "int8").rglob("openvino_model.*"):
        file.replace(folder / "openvino" / file.name)
    loading = {"file_name": "openvino/openvino_model.xml", "ov_config": {"INFERENCE_NUM_THREADS": 1}}
    return cross_encoder(folder, "openvino", **loading)


def ctranslate2_int8(model: str, folder: Path) -> Engine:
    """It converts the encoder alone, so the classifier runs in NumPy."""
    import ctranslate2
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    ctranslate2.converters.TransformersConverter(model).convert(str(folder), quantization="int8")
    encoder = ctranslate2.Encoder(str(folder), compute_type="int8", intra_threads=1)
    tokenizer = AutoTokenizer.from_pretrained(model)
    head = AutoModelForSequenceClassification.from_pretrained(model).classifier
    weight, bias = head.weight.detach().numpy()[0], head.bias.item()

    def score(pairs: Sequence[Pair], batch_size: int) -> np.ndarray:
        rows, scores = tokenizer(list(pairs), truncation=True), np.empty(len(pairs))
        order = np.argsort(list(map(len, rows["input_ids"])))
        for batch in np.split(order, range(batch_size, len(order), batch_size)):
            ids, types = ([rows[name][place] for place in batch] for name in ("input_ids", "token_type_ids"))
            scores[batch] = np.array(encoder.forward_batch(ids, token_type_ids=types).pooler_output) @ weight + bias
        return scores

    return score


def timed(calls: Sequence[Score], queries: Sequence[Sequence[Pair]]) -> tuple[np.ndarray, np.ndarray]:
    """CPU seconds [calls, queries], and scores [calls, pairs]. For each query they take turns in a shuffled order."""
    generator, seconds = np.random.default_rng(0), np.empty((len(calls), len(queries)))
    scores: list[list[float]] = [[] for _ in calls]
    for call in calls:
        call(queries[0][:4])  # the first call allocates
    for number, pairs in enumerate(queries):
        for place in generator.permutation(len(calls)):
            start = time.process_time()
            scores[place].extend(calls[place](pairs))
            seconds[place, number] = time.process_time() - start
    return seconds, np.array(scores)


def best_batch_size(engine: Engine, queries: Sequence[Sequence[Pair]]) -> int:
    seconds, _ = timed([partial(engine, batch_size=size) for size in _BATCH_SIZES], queries)
    return _BATCH_SIZES[seconds.sum(axis=1).argmin()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundles", nargs="+", type=Path)
    parser.add_argument("--model", required=True)
    parser.add_argument("--search", required=True, help="a collection with dev and test judgments")
    parser.add_argument("--queries", type=int, default=20)
    parser.add_argument("--hits", type=int, default=30)
    given = parser.parse_args()
    pin()
    os.environ.update(ONE_THREAD, CI="true")  # which turns OpenVINO's telemetry off
    corpus = load_collection(given.search)
    first_stage = FirstStage(corpus)

    def queries(split: str, count: int) -> list[list[Pair]]:
        hits = ((name, first_stage.hits(name, given.hits)) for name in corpus.held_out[split])
        found = ([(corpus.queries[name], corpus.texts[place]) for place in places] for name, places in hits if places)
        return list(islice(found, count))

    dev, test = queries("dev", _CALIBRATION_QUERIES), queries("test", given.queries)
    with tempfile.TemporaryDirectory() as scratch:
        engines = {
            "sentence-transformers, PyTorch": cross_encoder(given.model),
            "sentence-transformers, ONNX int8": onnx_int8(given.model, Path(scratch, "onnx")),
            "sentence-transformers, OpenVINO int8": openvino_int8(
                given.model, Path(scratch, "openvino"), calibration=[pairs[0] for pairs in dev]
            ),
            "CTranslate2 int8": ctranslate2_int8(given.model, Path(scratch, "ctranslate2")),
        }
        sizes = {name: best_batch_size(engine, dev[:_TUNING_QUERIES]) for name, engine in engines.items()}
        calls: dict[str, Score] = {name: partial(engine, batch_size=sizes[name]) for name, engine in engines.items()}
        calls |= {f"`{bundle.name}`": clinsim.load(bundle).score for bundle in given.bundles}
        seconds, scores = timed(list(calls.values()), test)

    groups = [str(number) for number, pairs in enumerate(test) for _ in pairs]
    words = np.mean([len(text.split()) for pairs in test for _, text in pairs])
    print(f"{describe_machine().cpu}; {len(test)} queries with {given.hits} hits of {words:.0f} words")
    print("| Engine | Batch size | ms a query | Speed (quartiles) | RMS error | Spearman in a query |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, spent, own in zip(calls, seconds, scores, strict=True):
        low, speed, high = np.percentile(seconds[0] / spent, [25, 50, 75])
        error, spearman = np.sqrt(np.mean((own - scores[0]) ** 2)), query_spearmans(scores[0], own, groups).mean()
        print(
            f"| {name} | {sizes.get(name, 'Its own')} | {1000 * spent.mean():.0f} "
            f"| {speed:.2f} ({low:.2f} to {high:.2f}) | {error:.3f} | {spearman:.3f} |"
        )


if __name__ == "__main__":
    main()
