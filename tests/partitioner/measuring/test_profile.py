import time

import numpy as np
import pytest

from partitioner.driver import PrepareOptions
from partitioner.formats import specialise
from partitioner.runtime.devices.profiling import OffersEvents, ProfilesOperations, scaled_to
from tests.support import chain, device, loaded, noise, parse_onnx, system_of

OPTIONS = PrepareOptions()


@pytest.mark.parametrize("name", ["cpu", "npu"])
def test_operations_that_would_fuse_keep_their_names_however_odd(name):
    model = parse_onnx(
        "g (float[1,4,32,32] x) => (float[1,4,32,32] y) { h = Conv(x, w)  y = Relu(h) }",
        w=noise(4, 4, 1, 1),
    )
    names = ['say "conv"\\\n', "relu_kernel_time"]
    for node, new in zip(model.graph.node, names, strict=True):
        node.name = new
    driver = system_of(device()).driver(name)
    assert isinstance(driver, ProfilesOperations)
    times = driver.profile(specialise(loaded(model)), OPTIONS, [noise(1, 4, 32, 32)], 2)
    assert list(times) == names
    assert times[names[0]] > 0


def test_a_body_counts_towards_its_operation_alone():
    model = parse_onnx(
        """g (bool c, float[8] x) => (float[8] y) {
            [branch] t = If(c) <then_branch = a () => (float[8] p) { p = Relu(x) },
                                else_branch = b () => (float[8] q) { q = Neg(x) }>
            [last] y = Abs(t) }"""
    )
    graph = specialise(loaded(model))
    times = system_of().driver("cpu").profile(graph, OPTIONS, [np.array(True), noise(8)], 2)
    assert list(times) == ["branch", "last"]


def test_kernel_events_are_on_the_runtime_s_clock():
    graph = specialise(loaded(chain(["Sin", "Cos"])))
    prepared = system_of().driver("cpu").prepare_traced(graph, OPTIONS)
    assert isinstance(prepared, OffersEvents)
    before = time.perf_counter() * 1e6
    prepared.run([noise(2, 8)], [None])
    events = prepared.events()
    assert [(e.name, e.details["op_name"]) for e in events] == [("o0", "Sin"), ("o1", "Cos")]
    # Two clocks that were confused would differ by years.
    assert all(abs(event.started_us - before) < 600e6 for event in events)
    assert prepared.events() == []
    prepared.close()


def test_scaling_keeps_proportions():
    assert scaled_to({"a": 1, "b": 3}, 100) == {"a": 25, "b": 75}
    assert scaled_to({"a": 0, "b": 0}, 100) == {"a": 50, "b": 50}
