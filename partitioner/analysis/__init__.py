"""Why a plan is as it is, what to change, and how the alternatives compare."""

from partitioner.analysis.advising import advise, advise_in
from partitioner.analysis.comparing import FRONTIER_POINTS, compare, compare_in
from partitioner.analysis.findings import Advice, Comparison, Explanation
from partitioner.analysis.reasons import explain, explain_in, explain_with_movable_pins

__all__ = [
    "FRONTIER_POINTS",
    "Advice",
    "Comparison",
    "Explanation",
    "advise",
    "advise_in",
    "compare",
    "compare_in",
    "explain",
    "explain_in",
    "explain_with_movable_pins",
]
