"""Split a neural network across devices, and run the plan."""

import os
import sys

# Both runtimes report usage unless told otherwise before their first import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")

from typing import TYPE_CHECKING

from partitioner.lazy import on_first_use
from partitioner.moved import MovedModules

if TYPE_CHECKING:
    from partitioner.analysis import Advice, Comparison, Explanation, advise, compare, explain
    from partitioner.errors import HetplanError
    from partitioner.exporting.bundle.preparing import load_bundle
    from partitioner.exporting.bundle.writing import export_bundle
    from partitioner.formats.loading import load_model
    from partitioner.measuring.benchmark import benchmark
    from partitioner.measuring.divergence import verify
    from partitioner.measuring.tracer import Tracer
    from partitioner.plan import Plan, load_plan
    from partitioner.planning.planner import plan_model
    from partitioner.runtime.compiled import CompiledModel
    from partitioner.runtime.compiling import compile_model
    from partitioner.runtime.controller import Controller
    from partitioner.runtime.devices.cache import PreparedCache
    from partitioner.runtime.report import Observer
    from partitioner.runtime.scheduling.batch import run_batch
else:
    __getattr__, __dir__ = on_first_use(
        __name__,
        {
            ".analysis": "Advice Comparison Explanation advise compare explain",
            ".errors": "HetplanError",
            ".exporting.bundle.preparing": "load_bundle",
            ".exporting.bundle.writing": "export_bundle",
            ".formats.loading": "load_model",
            ".measuring.benchmark": "benchmark",
            ".measuring.divergence": "verify",
            ".measuring.tracer": "Tracer",
            ".plan": "Plan load_plan",
            ".planning.planner": "plan_model",
            ".runtime.compiled": "CompiledModel",
            ".runtime.compiling": "compile_model",
            ".runtime.controller": "Controller",
            ".runtime.devices.cache": "PreparedCache",
            ".runtime.report": "Observer",
            ".runtime.scheduling.batch": "run_batch",
        },
    )

sys.meta_path.append(MovedModules())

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
