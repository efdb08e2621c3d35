"""A plan with one ONNX file for each step, which runs without planning or the original model."""
