"""TFLite flatbuffers. Operators stay TFLite's own, and LiteRT computes them."""
