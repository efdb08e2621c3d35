"""Keeps the modules that defined a released name importable under the paths that they had."""

from __future__ import annotations

from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType

_MOVED = {
    "devices.loading": "devices.systems.system_files",
    "devices.ort": "devices.onnxruntime.ort_driver",
    "devices.ov": "devices.openvino.openvino_driver",
    "devices.remote": "devices.dask.dask_driver",
    "devices.schema": "devices.systems.schema",
    "partitioner.dtypes": "partitioner.graph.dtypes",
    "partitioner.formats.documents": "partitioner.documents",
    "partitioner.formats.onnx_whole": "partitioner.formats.onnx.writer",
    "partitioner.planning.explaining": "partitioner.analysis",
    "partitioner.planning.explaining.advising": "partitioner.analysis.advising",
    "partitioner.planning.explaining.comparing": "partitioner.analysis.comparing",
    "partitioner.planning.explaining.reasons": "partitioner.analysis.reasons",
    "partitioner.planning.explaining.records": "partitioner.analysis.findings",
    "partitioner.planning.options": "partitioner.plan.options",
    "partitioner.planning.plan": "partitioner.plan",
    "partitioner.runtime.batch": "partitioner.runtime.scheduling.batch",
    "partitioner.runtime.benchmark": "partitioner.measuring.benchmark",
    "partitioner.runtime.bundle": "partitioner.exporting.bundle",
    "partitioner.runtime.bundle.reading": "partitioner.exporting.bundle.preparing",
    "partitioner.runtime.bundle.writing": "partitioner.exporting.bundle.writing",
    "partitioner.runtime.cache": "partitioner.runtime.devices.cache",
    "partitioner.runtime.divergence": "partitioner.measuring.divergence",
    "partitioner.runtime.profiling": "partitioner.runtime.devices.profiling",
    "partitioner.runtime.settings": "partitioner.runtime.run_settings",
    "partitioner.runtime.tracer": "partitioner.measuring.tracer",
    "partitioner.tuning.costs": "partitioner.tuning.cost_file",
}
# By module above: the classes that it had under another name.
_RENAMED = {
    "partitioner.planning.explaining.records": {
        "Contender": "ComparisonRow",
        "Footing": "UnchangedCost",
    },
    "partitioner.runtime.divergence": {"Comparison": "TensorComparison"},
}


class MovedModules(Loader):
    """An import finder and loader, which is asked only about modules that have no file."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in _MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        names = vars(import_module(_MOVED[module.__name__]))
        vars(module).update({name: names[name] for name in names if not name.startswith("_")})
        for old, new in _RENAMED.get(module.__name__, {}).items():
            setattr(module, old, names[new])
