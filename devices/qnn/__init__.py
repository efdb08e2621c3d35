"""Qualcomm's Hexagon NPU (the HTP), through the QNN plug-in of ONNX Runtime."""
