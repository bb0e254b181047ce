"""Trained model to ONNX bundle to int8 bundle, with a check at each step."""

import clinsim  # noqa: F401 - before ONNX Runtime, whose telemetry it turns off
