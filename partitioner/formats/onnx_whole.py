"""The released path by which other people's drivers get a step as one ONNX message."""

from partitioner.formats.onnx.writer import write_whole_onnx

__all__ = ["write_whole_onnx"]
