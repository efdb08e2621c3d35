"""Benchmarks, the numeric check, tensor ranges and traces of a compiled model."""

from partitioner.measuring.benchmark import check_counts
from partitioner.measuring.ranges import RangeRecorder
from partitioner.measuring.trace import chrome_trace
from partitioner.measuring.tracer import traced_runs

__all__ = ["RangeRecorder", "check_counts", "chrome_trace", "traced_runs"]
