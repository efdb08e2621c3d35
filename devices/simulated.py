"""The `simulated` driver: support and speed from a profile, results from the processor."""

from __future__ import annotations

from collections.abc import Sequence

import onnxruntime

from devices.base import BaseDriver
from devices.ort import CpuOptions
from devices.ort_profile import profile_operations
from devices.ort_session import open_session
from devices.rounding import rounded_to_float16
from devices.schema import DeviceSpec
from partitioner.driver import Prepared, PrepareOptions, Value
from partitioner.dtypes import Array
from partitioner.errors import DeviceFailed, NotRunnable
from partitioner.graph import Graph


class SimulatedDriver(BaseDriver):
    version = onnxruntime.__version__
    simulated = True
    thread_safe = True

    def __init__(self, spec: DeviceSpec) -> None:
        super().__init__(spec)
        self._options = self.parse_options(CpuOptions)
        self._has_float16 = "relaxed" in (self.performance.classes or ())

    @property
    def identity(self) -> str:
        return f"{super().identity} float16={self._has_float16}"

    def prepare(self, sub_model: Graph, options: PrepareOptions) -> Prepared:
        for op in sub_model.operations:
            if op.vendor:
                raise NotRunnable(f"a simulated device has no kernel for {op.type} ({op.name!r})")
        if self.spec.fail == "prepare":
            raise DeviceFailed("its system file tells it to fail when preparing")
        if self.spec.fail == "execute":
            return _Failing()
        if options.relaxed and self._has_float16:
            sub_model = rounded_to_float16(sub_model)
        return open_session(sub_model, self._options.threads)

    def profile(
        self, sub_model: Graph, options: PrepareOptions, inputs: Sequence[Value], runs: int
    ) -> dict[str, float]:
        """The processor's times, like all that is measured on a simulated device."""
        threads = self._options.threads
        return profile_operations(
            lambda graph, configure: open_session(graph, threads, configure=configure),
            sub_model,
            inputs,
            runs,
        )


class _Failing:
    def run(self, inputs: Sequence[Value], outputs: Sequence[Array | None]) -> Sequence[Value]:
        raise DeviceFailed("its system file tells it to fail when executing")

    def close(self) -> None:
        pass
