"""Why a plan is as it is, what to change, and how the alternatives compare."""

from partitioner.analysis.advising import advise
from partitioner.analysis.comparing import FRONTIER_POINTS, compare
from partitioner.analysis.findings import Advice, Comparison, Explanation
from partitioner.analysis.reasons import explain, explain_in

__all__ = [
    "FRONTIER_POINTS",
    "Advice",
    "Comparison",
    "Explanation",
    "advise",
    "compare",
    "explain",
    "explain_in",
]
