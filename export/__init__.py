"""Trained model to ONNX bundle to int8 bundle, with a check at each step."""
