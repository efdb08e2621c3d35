"""Runs a plan."""

from partitioner.runtime.arguments import checked_inputs
from partitioner.runtime.decoding import Generation
from partitioner.runtime.run_settings import RunSettings
from partitioner.runtime.scheduling.batch import MAX_WORKERS, BatchRunner, failed
from partitioner.runtime.scheduling.stacking import BatchItem, Stacker

__all__ = [
    "MAX_WORKERS",
    "BatchItem",
    "BatchRunner",
    "Generation",
    "RunSettings",
    "Stacker",
    "checked_inputs",
    "failed",
]
