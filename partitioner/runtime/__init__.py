"""Runs a plan."""

from typing import TYPE_CHECKING

from partitioner.lazy import on_first_use

if TYPE_CHECKING:
    from partitioner.runtime.arguments import checked_inputs
    from partitioner.runtime.decoding import Generation
    from partitioner.runtime.repricing import shapes_note
    from partitioner.runtime.run_settings import RunSettings
    from partitioner.runtime.scheduling.batch import MAX_WORKERS, BatchRunner, failed
    from partitioner.runtime.scheduling.stacking import BatchItem, Stacker
else:
    __getattr__, __dir__ = on_first_use(
        __name__,
        {
            ".arguments": "checked_inputs",
            ".decoding": "Generation",
            ".repricing": "shapes_note",
            ".run_settings": "RunSettings",
            ".scheduling.batch": "MAX_WORKERS BatchRunner failed",
            ".scheduling.stacking": "BatchItem Stacker",
        },
    )

__all__ = [
    "MAX_WORKERS",
    "BatchItem",
    "BatchRunner",
    "Generation",
    "RunSettings",
    "Stacker",
    "checked_inputs",
    "failed",
    "shapes_note",
]
