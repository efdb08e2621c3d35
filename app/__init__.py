"""Split a neural network across devices, prove how good the split is, and run it.

Each name is loaded on first use. `errors`, `types`, `drivers` and `memory` hold the rest.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING

# Both runtimes report usage unless told otherwise before their first import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")

__version__ = "0.2.0"

__all__ = [
    "Advice",
    "Calibration",
    "Comparison",
    "CompiledModel",
    "Controller",
    "Costs",
    "Explanation",
    "Graph",
    "HetplanError",
    "LanguageModel",
    "ModelLimits",
    "ModelTiming",
    "Observer",
    "Plan",
    "PreparedCache",
    "Range",
    "RunReport",
    "Runtime",
    "System",
    "Tenant",
    "Tracer",
    "advise",
    "benchmark",
    "built_in_systems",
    "calibrate",
    "compare",
    "compile_model",
    "explain",
    "export_bundle",
    "export_deployable",
    "import_costs",
    "load_bundle",
    "load_costs",
    "load_model",
    "load_plan",
    "load_plans",
    "load_system",
    "plan_model",
    "plan_models",
    "run_batch",
    "tune",
    "vendor_baseline",
    "verify",
    "with_costs",
]

_SUBMODULES = ("backend", "drivers", "errors", "memory", "types")
# The names that `partitioner` itself does not have.
_HOMES = {
    "built_in_systems": "devices",
    "load_system": "devices",
    "import_costs": f"{__name__}.importing",
    "calibrate": f"{__name__}.calibration",
    "Calibration": f"{__name__}.calibration",
    "LanguageModel": f"{__name__}.language_model",
    "ModelTiming": "partitioner.tuning.calibration",
    "System": "partitioner.driver",
    "export_deployable": "partitioner.exporting",
    "vendor_baseline": "partitioner.exporting",
    "ModelLimits": "partitioner.formats",
    "Graph": "partitioner.graph",
    "Range": "partitioner.graph.ranges",
    "load_plans": "partitioner.plan",
    "Tenant": "partitioner.planning",
    "plan_models": "partitioner.planning",
    "Runtime": "partitioner.runtime.devices.runtime",
    "RunReport": "partitioner.runtime.report",
    "Costs": "partitioner.tuning",
    "load_costs": "partitioner.tuning",
    "tune": "partitioner.tuning",
    "with_costs": "partitioner.tuning",
}

if TYPE_CHECKING:
    from devices import built_in_systems, load_system
    from partitioner import (
        Advice,
        Comparison,
        CompiledModel,
        Controller,
        Explanation,
        HetplanError,
        Observer,
        Plan,
        PreparedCache,
        Tracer,
        advise,
        benchmark,
        compare,
        compile_model,
        explain,
        export_bundle,
        load_bundle,
        load_model,
        load_plan,
        plan_model,
        run_batch,
        verify,
    )
    from partitioner.driver import System
    from partitioner.exporting import export_deployable, vendor_baseline
    from partitioner.formats import ModelLimits
    from partitioner.graph import Graph
    from partitioner.graph.ranges import Range
    from partitioner.plan import load_plans
    from partitioner.planning import Tenant, plan_models
    from partitioner.runtime.devices.runtime import Runtime
    from partitioner.runtime.report import RunReport
    from partitioner.tuning import Costs, load_costs, tune, with_costs
    from partitioner.tuning.calibration import ModelTiming

    from . import drivers as drivers
    from . import errors as errors
    from . import memory as memory
    from . import types as types
    from .calibration import Calibration, calibrate
    from .importing import import_costs
    from .language_model import LanguageModel
else:  # a type checker that saw `__getattr__` would pass any misspelt name

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return import_module(f".{name}", __name__)
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(_HOMES.get(name, "partitioner")), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, *_SUBMODULES, "__version__"]
