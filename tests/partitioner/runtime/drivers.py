"""A driver whose faults a test controls."""

import itertools
from dataclasses import replace

from devices import DeviceSpec
from devices.simulated.simulated_driver import SimulatedDriver
from tests.support import device, system_of

_serial = itertools.count()


class Scripted(SimulatedDriver):
    """Calls `around(run, inputs, outputs)` in place of each run."""

    def __init__(self, name, ops, around=None, thread_safe=True, **fields):
        super().__init__(DeviceSpec(**device(name, ops, **fields)))
        self.around = around or (lambda run, inputs, outputs: run(inputs, outputs))
        self.thread_safe = thread_safe
        self.version = f"scripted {next(_serial)}"
        self.prepared, self.closed = [], 0

    def prepare(self, sub_model, options):
        self.prepared.append(sub_model)
        return _Prepared(self, super().prepare(sub_model, options))


class _Prepared:
    def __init__(self, driver, inner):
        self.driver, self.inner = driver, inner

    def run(self, inputs, outputs):
        return self.driver.around(self.inner.run, inputs, outputs)

    def close(self):
        self.driver.closed += 1


class Static(Scripted):
    """Like a real accelerator: it compiles for one size, and cannot write over an input."""

    shares_weights_across_sizes = keeps_state = False

    def __init__(self, name="npu", ops=None, **fields):
        super().__init__(name, ops, constraints={"static_shapes": True}, **fields)
        self.updates_in_place = False

    def prepare(self, sub_model, options):
        assert not self.refusals(sub_model, options)
        return super().prepare(sub_model, options)


def scripted_system(*drivers):
    """A driver named `cpu` replaces the host."""
    plain = system_of()
    kept = () if any(driver.name == "cpu" for driver in drivers) else plain.drivers
    return replace(plain, drivers=(*kept, *drivers))


def fail(run, inputs, outputs):
    for output in outputs:
        if output is not None:
            output.fill(99)
    raise RuntimeError("the device caught fire")
