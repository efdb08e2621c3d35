"""Split a neural network across devices, and run the plan."""

import os

# Both runtimes report usage unless told otherwise before their first import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")

from partitioner.errors import HetplanError
from partitioner.formats.loading import load_model
from partitioner.planning.explaining import (
    Advice,
    Comparison,
    Explanation,
    advise,
    compare,
    explain,
)
from partitioner.planning.plan import Plan, load_plan
from partitioner.planning.planner import plan_model
from partitioner.runtime.batch import run_batch
from partitioner.runtime.benchmark import benchmark
from partitioner.runtime.bundle.reading import load_bundle
from partitioner.runtime.bundle.writing import export_bundle
from partitioner.runtime.cache import PreparedCache
from partitioner.runtime.compiled import CompiledModel
from partitioner.runtime.compiling import compile_model
from partitioner.runtime.controller import Controller
from partitioner.runtime.divergence import verify
from partitioner.runtime.report import Observer
from partitioner.runtime.tracer import Tracer

__all__ = [
    "Advice",
    "Comparison",
    "CompiledModel",
    "Controller",
    "Explanation",
    "HetplanError",
    "Observer",
    "Plan",
    "PreparedCache",
    "Tracer",
    "advise",
    "benchmark",
    "compare",
    "compile_model",
    "explain",
    "export_bundle",
    "load_bundle",
    "load_model",
    "load_plan",
    "plan_model",
    "run_batch",
    "verify",
]
