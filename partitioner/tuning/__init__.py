"""Measures a model on real devices, and plans with what was measured."""

from partitioner.tuning.cost_file import Costs, load_costs, with_costs
from partitioner.tuning.tuner import Tuning, tune

__all__ = ["Costs", "Tuning", "load_costs", "tune", "with_costs"]
