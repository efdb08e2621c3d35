"""Why a plan is as it is, what to change, and how the alternatives compare."""

from partitioner.planning.explaining.advising import advise
from partitioner.planning.explaining.comparing import compare
from partitioner.planning.explaining.reasons import explain
from partitioner.planning.explaining.records import Advice, Comparison, Explanation

__all__ = ["Advice", "Comparison", "Explanation", "advise", "compare", "explain"]
