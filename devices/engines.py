"""Computes a step on the processor, through the driver that its format names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Annotated

from pydantic import Field

from devices.registry import create_driver
from devices.systems.schema import DeviceSpec
from partitioner.documents import Schema
from partitioner.driver import Driver, Prepared, PrepareOptions, Value
from partitioner.formats import format_of
from partitioner.graph import Graph
from partitioner.runtime.devices.profiling import ProfilesOperations

_SPELLINGS = {"onnx": "ONNX", "tflite": "TFLite"}


class CpuOptions(Schema):
    # Absent or 0: one for each core.
    threads: Annotated[int, Field(ge=0, le=256)] | None = None


class Engines:
    """Stands for one device's processor. Each engine starts when a step first needs it."""

    def __init__(self, device: str, threads: int | None) -> None:
        self._device, self._threads = device, threads
        self._started: dict[str, Driver] = {}

    def prepare(self, sub_model: Graph) -> Prepared:
        return self._engine(sub_model).prepare(sub_model, PrepareOptions())

    def profile(self, sub_model: Graph, inputs: Sequence[Value], runs: int) -> Mapping[str, float]:
        if isinstance(engine := self._engine(sub_model), ProfilesOperations):
            return engine.profile(sub_model, PrepareOptions(), inputs, runs)
        return {}

    def _engine(self, sub_model: Graph) -> Driver:
        name = format_of(sub_model).engine
        if name not in self._started:
            spec = DeviceSpec(name=self._device, driver=name, options={"threads": self._threads})
            self._started[name] = create_driver(spec)
        return self._started[name]


def refused_unless(its_format: str, graph: Graph, runtime: str) -> dict[str, str]:
    """A reason for every operation, or for none."""
    if graph.format == its_format:
        return {}
    runs, given = (_SPELLINGS.get(name, name) for name in (its_format, graph.format))
    return dict.fromkeys(graph.by_name, f"{runtime} runs {runs} models, not {given}")
