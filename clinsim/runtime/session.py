"""Opens a graph in ONNX Runtime, on one thread."""

from pathlib import Path

import onnxruntime

from clinsim.runtime.featurizer import Run


def open_graph(path: Path) -> Run:
    onnxruntime.disable_telemetry_events()  # for a program that imported it before clinsim
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1  # the default is a pool as large as the host
    options.enable_mem_pattern = False  # it would keep a plan for every input shape
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)
