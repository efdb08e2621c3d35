"""The JSON description of a model. Its operators are ONNX's."""
