"""Benchmarks, the numeric check, tensor ranges and traces of a compiled model."""
