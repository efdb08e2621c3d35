"""Shape inference, constant folding and the other passes that specialise an ONNX graph."""
