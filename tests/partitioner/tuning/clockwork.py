"""Devices that take exactly the time they are told to, on a clock of their own."""

from devices import BaseDriver, DeviceSpec
from devices.onnxruntime.session import open_session
from partitioner.driver import System


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


class Clockwork(BaseDriver):
    """`cut_us` is paid by a step that ends inside the model, and `halves_us` by one of two
    operations, which only timing that very step can show."""

    thread_safe = True

    def __init__(
        self, name, clock, us, launch_us=10, gb_s=None, cut_us=0, halves_us=0, broken=(), **fields
    ):
        super().__init__(DeviceSpec(name=name, driver=f"clockwork {id(clock)}", **fields))
        self.clock, self.us, self.broken = clock, us, broken
        self.launch_us, self.gb_s, self.cut_us = launch_us, gb_s, cut_us
        self.halves_us, self.held, self.most_held = halves_us, 0, 0

    def prepare(self, sub_model, options):
        if any(op.type in self.broken for op in sub_model.operations):
            raise RuntimeError("the compiler crashed")
        return _Step(self, sub_model)


class Profiling(Clockwork):
    def profile(self, sub_model, options, inputs, runs):
        # As with real profilers, only the proportions hold.
        return {op.name: 1.7 * self.us.get(op.type, 0) for op in sub_model.operations}


class _Step:
    def __init__(self, driver, model):
        self.driver, self.session = driver, open_session(model, 1)
        crossing = sum(model.operands[n].estimated_bytes for n in model.inputs + model.outputs)
        self.us = driver.launch_us + sum(driver.us.get(op.type, 0) for op in model.operations)
        self.us += crossing / driver.gb_s / 1000 if driver.gb_s else 0
        self.us += driver.cut_us * ("y" not in model.outputs)
        self.us += driver.halves_us * (len(model.operations) == 2)
        self.size = sum(o.estimated_bytes for o in model.operands.values() if o.constant)
        driver.held += self.size
        driver.most_held = max(driver.most_held, driver.held)

    def run(self, inputs, outputs):
        self.driver.clock.now += self.us / 1e6
        return self.session.run(inputs, outputs)

    def close(self):
        self.driver.held -= self.size


def system_with(*drivers):
    return System("bench", drivers[0].name, drivers, sha256="bench")
