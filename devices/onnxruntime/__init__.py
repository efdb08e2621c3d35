"""The `onnxruntime` driver."""
