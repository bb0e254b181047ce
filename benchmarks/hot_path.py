"""Shows where a bundle's time goes on one core, and how near that is to what the core can do.

    python benchmarks/hot_path.py BUNDLE... [--data NAME] [--bert HUB_ID]

Run it on an idle machine. With --bert it also times that checkpoint as the paper ran it, in the same rounds; a dense
network's speed does not depend on its weights, so it is not fine-tuned first.
"""

import argparse
import json
import math
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from tokenizers import Tokenizer

import clinsim
from clinsim.data import Pair, load_dataset
from clinsim.runtime.featurizer import Feeds
from clinsim.runtime.manifest import MODEL_FILE
from clinsim.runtime.session import open_graph
from clinsim.runtime.tokens import TOKENIZER_FILE
from clinsim.timing.machine import ONE_THREAD, describe_machine, pin
from clinsim.timing.throughput import Workload, interleave, size_workload, spread_sample

_ROWS, _DEPTH, _COLUMNS = 256, 384, 1536


def bare_product(integer: bool, scratch: Path) -> Workload:
    """One large matrix product in the same engine, as one "pair"."""
    left, right = (np.uint8, np.int8) if integer else (np.float32, np.float32)
    given, made = (TensorProto.UINT8, TensorProto.INT32) if integer else (TensorProto.FLOAT, TensorProto.FLOAT)
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger" if integer else "MatMul", ["a", "b"], ["c"])],
        "product",
        [helper.make_tensor_value_info("a", given, (_ROWS, _DEPTH))],
        [helper.make_tensor_value_info("c", made, (_ROWS, _COLUMNS))],
        [numpy_helper.from_array(np.ones((_DEPTH, _COLUMNS), right), "b")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    (scratch / MODEL_FILE).write_bytes(model.SerializeToString())
    run, feeds = open_graph(scratch / MODEL_FILE), {"a": np.ones((_ROWS, _DEPTH), left)}
    return Workload(lambda _: run(feeds), [("", "")])


def operations(kind: str, read: list[int], written: list[int]) -> int:
    """Multiplications and additions in a node's matrix products, padding included."""
    if "MatMul" in kind or "Gemm" in kind:
        return 2 * math.prod(written) * read[-1]
    if kind == "MultiHeadAttention":  # its projections are products of their own
        return 4 * math.prod(written) * read[1]
    if "Attention" in kind:
        return 2 * math.prod(written) * (3 * read[-1] + 2 * read[1])
    return 8 * math.prod(written) * (read[-1] + written[-1]) if "LSTM" in kind else 0


def profile(bundle: Path, batches: Sequence[Feeds], scratch: Path) -> tuple[Counter[str], int]:
    """Microseconds by operator, and the arithmetic of one pass."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.enable_profiling = 1, True
    options.profile_file_prefix = str(scratch / "profile")
    session = onnxruntime.InferenceSession(bundle / MODEL_FILE, options, providers=["CPUExecutionProvider"])
    for feeds in batches:
        session.run(None, feeds)
    spent, total = Counter[str](), 0
    for event in json.loads(Path(session.end_profiling()).read_bytes()):
        if event["name"].endswith("_kernel_time"):
            facts = event["args"]
            spent[facts["op_name"]] += event["dur"]
            shapes = [
                next(iter(one.values())) for side in ("input", "output") for one in facts[f"{side}_type_shape"][:1]
            ]
            total += operations(facts["op_name"], *shapes) if len(shapes) == 2 else 0
    return spent, total


def parts_of(bundle: Path, pairs: Sequence[Pair]) -> tuple[dict[str, Workload], list[Feeds]]:
    scorer = clinsim.load(bundle)
    pipeline, library = scorer._pipeline, Tokenizer.from_file(str(bundle / TOKENIZER_FILE))
    pairs = size_workload(scorer.score_counted, pairs, fewest=64).pairs
    sentences = [sentence for pair in pairs for sentence in pair]
    batches: list[Feeds] = []
    replace(pipeline, run=lambda feeds: batches.append(feeds) or pipeline.run(feeds)).score(pairs)
    calls: dict[str, Callable[[Sequence[Pair]], object]] = {
        "whole": scorer.score_counted,
        "tokenizing": lambda _: pipeline.featurizer.encode(pipeline.inputs(pairs)),
        "network": lambda _: [pipeline.run(feeds) for feeds in batches],
        "library": lambda _: library.encode_batch_fast(sentences),
    }
    return {name: Workload(call, pairs) for name, call in calls.items()}, batches


def bert_workloads(hub_id: str, pairs: Sequence[Pair]) -> dict[str, Workload]:
    from clinsim_torch.checkpoints.hub import locate
    from clinsim_torch.checkpoints.pretrained import load_encoder, load_featurizer
    from clinsim_torch.training.model import TorchModel
    from clinsim_torch.transformer import CrossEncoder, CrossEncoderSettings

    folder, paper = locate(hub_id).downloaded().folder, CrossEncoderSettings()
    network = CrossEncoder.around(load_encoder(folder), paper.dense, paper.dropout)
    model, batch = TorchModel(network, load_featurizer(folder, paper.max_length), (0, 5)), paper.schedule.batch_size
    return {"bert": Workload(model.pipeline(batch, paper.max_length).score, spread_sample(pairs, batch))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundles", nargs="+", type=Path)
    parser.add_argument("--data", default="sample")
    parser.add_argument("--bert")
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    pin()
    os.environ.update(ONE_THREAD)
    pairs = load_dataset(given.data).test.texts
    with tempfile.TemporaryDirectory() as folder:
        workloads = {kind: bare_product(kind == "int8", Path(folder)) for kind in ("float", "int8")}
        workloads |= bert_workloads(given.bert, pairs) if given.bert else {}
        profiles = {}
        for bundle in given.bundles:
            parts, batches = parts_of(bundle, pairs)
            workloads |= {f"{bundle} {name}": part for name, part in parts.items()}
            profiles[bundle] = profile(bundle, batches, Path(folder))
    rates = {name: measured.in_budget(1000) for name, measured in interleave(workloads, given.rounds, 0.7).items()}

    peaks = {kind: rates[kind] * 2 * _ROWS * _DEPTH * _COLUMNS for kind in ("float", "int8")}
    print(
        describe_machine().cpu, *(f"{kind}: {peak / 1e9:.0f} G operations/s" for kind, peak in peaks.items()), sep="; "
    )
    if given.bert:
        print(f"{given.bert} as published: {0.3 * rates['bert']:.2f} pairs in 300 ms")
    for bundle, (spent, total) in profiles.items():
        whole = rates[f"{bundle} whole"]
        tokenizing, network, floor = (
            whole / rates[f"{bundle} {name}"] for name in ("tokenizing", "network", "library")
        )
        speed = whole * total / len(workloads[f"{bundle} whole"].pairs)
        against = f", {whole / rates['bert']:,.0f} times BERT's" if given.bert else ""
        print(f"{bundle.name}: {0.3 * whole:,.0f} pairs in 300 ms{against}")
        print(f"  tokenizing {tokenizing:.0%}, network {network:.0%}, the rest {1 - tokenizing - network:.0%}")
        print("  in the network: " + ", ".join(f"{op} {us / spent.total():.0%}" for op, us in spent.most_common(5)))
        print("  " + ", ".join(f"{speed / peak:.0%} of the {kind} peak" for kind, peak in peaks.items()))
        print(f"  {floor:.0%} of the speed of the tokenizers library alone")


if __name__ == "__main__":
    main()
