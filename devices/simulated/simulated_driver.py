"""The `simulated` driver: support and speed from a profile, results from the processor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnxruntime

from devices.base import BaseDriver
from devices.engines import CpuOptions, Engines
from devices.systems.schema import DeviceSpec
from partitioner.driver import Prepared, PrepareOptions, Value
from partitioner.errors import DeviceFailed, NotRunnable
from partitioner.formats import format_of
from partitioner.graph import Graph
from partitioner.graph.dtypes import Array


class SimulatedDriver(BaseDriver):
    version = onnxruntime.__version__
    simulated = True
    thread_safe = True
    uses_engines = True
    keeps_state = shares_weights_across_sizes = True

    def __init__(self, spec: DeviceSpec) -> None:
        super().__init__(spec)
        self._engines = Engines(spec.name, self.parse_options(CpuOptions).threads)
        # So that a rehearsed failure can fall back.
        self.updates_in_place = spec.fail is None
        self._has_float16 = any(
            "relaxed" in (classes or ())
            for classes in (self.performance.classes, self.performance.speed)
        )
        # By type, with "" for the rest. What is prepared enforces these, so they identify it too.
        self._size_rules = {
            op_type: (rules.max_dim, rules.max_tensor_bytes)
            for op_type, rules in [("", spec.constraints), *self._type_rules.items()]
            if rules is not None
        }

    @property
    def identity(self) -> str:
        return f"{super().identity} float16={self._has_float16} sizes={self._size_rules}"

    def prepare(self, sub_model: Graph, options: PrepareOptions) -> Prepared:
        for op in sub_model.operations:
            if op.vendor:
                raise NotRunnable(f"a simulated device has no kernel for {op.type} ({op.name!r})")
        if self.spec.fail == "prepare":
            raise DeviceFailed("its system file tells it to fail when preparing")
        if self.spec.fail == "execute":
            return _Failing()
        rounds = options.relaxed and self._has_float16
        session = self._engines.prepare(
            format_of(sub_model).rounded_to_float16(sub_model) if rounds else sub_model
        )
        limits = [
            (position, name, *rules)
            for position, name in enumerate(sub_model.inputs)
            if sub_model.operands[name].static_shape is None
            and sub_model.operands[name].kind == "tensor"
            for op in sub_model.consumers.get(name, ())
            if (rules := self._size_rules.get(self._listed_as(op)) or self._size_rules.get(""))
            and rules != (None, None)
        ]
        return _SizeChecked(session, list(dict.fromkeys(limits))) if limits else session

    def profile(
        self, sub_model: Graph, options: PrepareOptions, inputs: Sequence[Value], runs: int
    ) -> Mapping[str, float]:
        """The processor's times, like all that is measured on a simulated device."""
        return self._engines.profile(sub_model, inputs, runs)


class _SizeChecked:
    """Planning could not hold an input of unknown size to the device's limits, so running does."""

    def __init__(
        self, inner: Prepared, limits: Sequence[tuple[int, str, int | None, int | None]]
    ) -> None:
        self._inner, self._limits = inner, limits

    def run(self, inputs: Sequence[Value], outputs: Sequence[Array | None]) -> Sequence[Value]:
        for position, name, max_dim, max_bytes in self._limits:
            shape, size = inputs[position].shape, inputs[position].nbytes
            if max_dim is not None and max(shape, default=0) > max_dim:
                raise DeviceFailed(
                    f"it takes dimensions up to {max_dim}; {name!r} is {list(shape)}"
                )
            if max_bytes is not None and size > max_bytes:
                raise DeviceFailed(f"it takes tensors up to {max_bytes} bytes; {name!r} has {size}")
        return self._inner.run(inputs, outputs)

    def close(self) -> None:
        self._inner.close()


class _Failing:
    def run(self, inputs: Sequence[Value], outputs: Sequence[Array | None]) -> Sequence[Value]:
        raise DeviceFailed("its system file tells it to fail when executing")

    def close(self) -> None:
        pass
