"""Opens a graph in ONNX Runtime, on one thread."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime

from clinsim.runtime.featurizer import Feeds


def open_graph(path: Path) -> Callable[[Feeds], np.ndarray]:
    onnxruntime.disable_telemetry_events()  # for a program that imported it before clinsim
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1  # the default is a pool as large as the host
    options.enable_mem_pattern = False  # it would keep a plan for every input shape
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)[0]
