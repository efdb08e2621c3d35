"""One ONNX file for stock ONNX Runtime, and that runtime as an application opens it."""
