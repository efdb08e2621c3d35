"""The types of what the library returns, and of its parts, for annotations."""

from partitioner.analysis.findings import (
    ComparisonRow,
    FrontierPoint,
    HostGroup,
    OperationReason,
    Suggestion,
)
from partitioner.measuring.benchmark import Benchmark, StepTiming, Timing
from partitioner.measuring.divergence import Verification
from partitioner.measuring.reference import TensorComparison
from partitioner.measuring.sensitivity import Sensitivity
from partitioner.plan import Estimate, PlanStep
from partitioner.runtime.compiled import PendingRun, RunResult
from partitioner.runtime.report import Fallback, StepReport
from partitioner.runtime.scheduling.batch import ItemResult
from partitioner.tuning.finalists import Finalist
from partitioner.tuning.tuner import Tuning

__all__ = [
    "Benchmark",
    "ComparisonRow",
    "Estimate",
    "Fallback",
    "Finalist",
    "FrontierPoint",
    "HostGroup",
    "ItemResult",
    "OperationReason",
    "PendingRun",
    "PlanStep",
    "RunResult",
    "Sensitivity",
    "StepReport",
    "StepTiming",
    "Suggestion",
    "TensorComparison",
    "Timing",
    "Tuning",
    "Verification",
]
