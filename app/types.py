"""For annotations: the other types that the library takes and gives."""

from partitioner.analysis.findings import (
    ComparisonRow,
    FrontierPoint,
    HostGroup,
    OperationReason,
    Status,
    Suggestion,
    Verdict,
)
from partitioner.driver import Value
from partitioner.exporting import Deployment, VendorBaseline
from partitioner.formats import Shapes
from partitioner.graph import Dim, Operand, StateLink
from partitioner.graph.ranges import Listed
from partitioner.measuring.benchmark import Benchmark, StepTiming
from partitioner.measuring.divergence import Verification
from partitioner.measuring.each_device import DeviceResult
from partitioner.measuring.operation_times import OperationTime, TypeTotal
from partitioner.measuring.percentiles import Timing
from partitioner.measuring.reference import TensorComparison
from partitioner.measuring.sensitivity import Sensitivity
from partitioner.plan import (
    CompilerRecord,
    DeviceMemory,
    Estimate,
    PlanStep,
    StateRecord,
    Uncertainty,
)
from partitioner.plan.options import PlanKeywords, Progress
from partitioner.runtime.arguments import RunKeywords
from partitioner.runtime.compiled import Inputs, Outputs, PendingRun, RunResult
from partitioner.runtime.controller import State
from partitioner.runtime.decoding import Generation, TokenStream
from partitioner.runtime.devices.cache import CacheStats
from partitioner.runtime.report import Fallback, StepReport
from partitioner.runtime.scheduling.batch import ItemResult
from partitioner.runtime.session import Session
from partitioner.tuning.calibration import ClassFit, DeviceFit, Prediction
from partitioner.tuning.cost_file import DeviceCosts
from partitioner.tuning.finalists import Finalist
from partitioner.tuning.importing.report import FusedTime, ImportedCosts, UnusedRow
from partitioner.tuning.tuner import Tuning

__all__ = [
    "Benchmark",
    "CacheStats",
    "ClassFit",
    "ComparisonRow",
    "CompilerRecord",
    "Deployment",
    "DeviceCosts",
    "DeviceFit",
    "DeviceMemory",
    "DeviceResult",
    "Dim",
    "Estimate",
    "Fallback",
    "Finalist",
    "FrontierPoint",
    "FusedTime",
    "Generation",
    "HostGroup",
    "ImportedCosts",
    "Inputs",
    "ItemResult",
    "Listed",
    "Operand",
    "OperationReason",
    "OperationTime",
    "Outputs",
    "PendingRun",
    "PlanKeywords",
    "PlanStep",
    "Prediction",
    "Progress",
    "RunKeywords",
    "RunResult",
    "Sensitivity",
    "Session",
    "Shapes",
    "State",
    "StateLink",
    "StateRecord",
    "Status",
    "StepReport",
    "StepTiming",
    "Suggestion",
    "TensorComparison",
    "Timing",
    "TokenStream",
    "Tuning",
    "TypeTotal",
    "Uncertainty",
    "UnusedRow",
    "Value",
    "VendorBaseline",
    "Verdict",
    "Verification",
]
