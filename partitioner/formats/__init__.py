"""Model files in, sub-models out. The only code that touches protobuf."""
