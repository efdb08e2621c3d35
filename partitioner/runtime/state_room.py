"""What one session takes of the devices' `capacity_bytes`."""

from __future__ import annotations

import math
import weakref
from collections import Counter
from collections.abc import Callable, Mapping

from partitioner.driver import Value
from partitioner.graph.dtypes import BITS
from partitioner.runtime.devices.runtime import device_of
from partitioner.runtime.program import Program


class StateRoom:
    """Raises OutOfMemory if there is none. It is given back on `close`, or when it is dropped."""

    def __init__(self, program: Program, *, copies_steps: bool) -> None:
        """Variables lie in their prepared steps, which all sessions but one must prepare again."""
        self._system, self._runtime = program.system, program.settings.runtime
        self._operands = program.graph.operands
        self._planned: list[Callable[[], None]] = []
        self._grown: list[Callable[[], None]] = []
        self.close = weakref.finalize(self, _release, self._planned, self._grown)
        capped = [d.name for d in self._system.drivers if d.performance.capacity_bytes is not None]
        self._state = [each for each in program.plan.state or () if each.device in capped]
        self._extra: Counter[str] = Counter()
        sizes: Counter[str] = Counter()
        for each in self._state:
            sizes[each.device] += each.bytes
        for stage in program.stages if copies_steps else ():
            if stage.has_variables:
                sizes[stage.step.device] += stage.target.sub_model.constant_bytes
        try:
            for device, size in sizes.items():
                self._planned.append(self._hold(device, size))
        except BaseException:
            self.close()
            raise

    def fit(self, values: Mapping[str, Value]) -> None:
        """Without a range, state may outgrow what was planned. It is charged as it does."""
        for each in self._state:
            bits = math.prod(values[each.input].shape) * BITS[str(self._operands[each.input].dtype)]
            size = bits // 8 * (1 if each.in_place else 2)
            if (more := size - each.bytes - self._extra[each.input]) > 0:
                self._grown.append(self._hold(each.device, more))
                self._extra[each.input] += more

    def shrink(self) -> None:
        _release(self._grown)
        self._extra.clear()

    def _hold(self, device: str, size_bytes: int) -> Callable[[], None]:
        return device_of(self._runtime, self._system.driver(device)).hold_state(size_bytes)


def _release(*holds: list[Callable[[], None]]) -> None:
    for each in holds:
        while each:
            each.pop()()
