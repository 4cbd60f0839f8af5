"""Run a model in ONNX Runtime with the rounding that an NPU would do."""
