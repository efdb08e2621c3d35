"""Measures a model on real devices, and plans with what was measured."""

from typing import TYPE_CHECKING

from partitioner.lazy import on_first_use

if TYPE_CHECKING:
    from partitioner.tuning.cost_file import Costs, at_signature, load_costs, with_costs
    from partitioner.tuning.tuner import Tuning, tune
else:
    __getattr__, __dir__ = on_first_use(
        __name__,
        {
            ".cost_file": "Costs at_signature load_costs with_costs",
            ".tuner": "Tuning tune",
        },
    )

__all__ = ["Costs", "Tuning", "at_signature", "load_costs", "tune", "with_costs"]
