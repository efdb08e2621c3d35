"""The `openvino` driver. Its rules of support can be imported without OpenVINO."""
