"""ONNX: the only code that touches protobuf."""
