"""A device keeps constants, activations and sessions' state within its `capacity_bytes`."""

import gc

import pytest

from hetplan import Runtime
from hetplan.errors import DeviceFailed, OutOfMemory
from partitioner.driver import PrepareOptions
from partitioner.runtime.devices.device import StepSource
from partitioner.runtime.run_settings import RunSettings
from partitioner.runtime.target import Target
from tests.partitioner.runtime.devices.test_runtime import WEIGHT_BYTES, Metered, product
from tests.support import loaded, noise


def prepared(npu, runtime, seed, peak_bytes=0):
    source = StepSource(npu, loaded(product(seed)), PrepareOptions(), peak_bytes=peak_bytes)
    target = Target(source, RunSettings(runtime=runtime))
    target.prepare()
    return target


def test_only_the_largest_steps_activations_count():
    npu, runtime = Metered(capacity_bytes=2 * WEIGHT_BYTES + 500), Runtime()
    first, second = prepared(npu, runtime, 0, 500), prepared(npu, runtime, 1, 400)
    assert (first.device.ledger.total_bytes, npu.held) == (2 * WEIGHT_BYTES + 500, 2 * WEIGHT_BYTES)
    third = prepared(npu, runtime, 2, 501)
    assert (third.device.ledger.total_bytes, npu.held) == (WEIGHT_BYTES + 501, WEIGHT_BYTES)
    assert second.run([noise(1, 32)])[0].shape == (1, 32)
    with pytest.raises(DeviceFailed, match=r"5,000 of activations.*capacity_bytes of npu is 8,692"):
        prepared(npu, runtime, 3, 5000)


def test_state_evicts_steps_but_leaves_room_for_each_that_is_in_use():
    npu, runtime = Metered(capacity_bytes=2 * WEIGHT_BYTES + 100), Runtime()
    targets = [prepared(npu, runtime, seed, 100) for seed in range(2)]
    device = targets[0].device
    release = device.hold_state(WEIGHT_BYTES)
    assert (npu.held, device.ledger.total_bytes) == (WEIGHT_BYTES, 2 * WEIGHT_BYTES + 100)
    with pytest.raises(OutOfMemory, match=r"npu has no room for another 1 bytes.*hold 4,096"):
        device.hold_state(1)
    assert [target.run([noise(1, 32)])[0].shape for target in targets] == [(1, 32)] * 2
    assert npu.held == WEIGHT_BYTES
    other = device.hold_state(0)
    for each in (release, release, other):
        each()
    assert device.ledger.state_bytes == 0


def test_steps_that_no_model_uses_make_way_for_state_until_one_does_again():
    npu, runtime = Metered(capacity_bytes=WEIGHT_BYTES), Runtime()
    device = prepared(npu, runtime, 0).device
    gc.collect()
    again = prepared(npu, runtime, 0)
    with pytest.raises(OutOfMemory):
        device.hold_state(1)
    del again
    gc.collect()
    device.hold_state(WEIGHT_BYTES)
    assert (len(npu.prepared), npu.held) == (1, 0)


def test_state_may_be_released_while_its_own_thread_is_preparing_a_step():
    npu, runtime = Metered(capacity_bytes=3 * WEIGHT_BYTES), Runtime()
    device = prepared(npu, runtime, 0).device
    release, prepare = device.hold_state(100), npu.prepare
    npu.prepare = lambda *arguments: release() or prepare(*arguments)
    prepared(npu, runtime, 1)
    assert device.ledger.state_bytes == 0


def test_without_a_capacity_neither_state_nor_activations_count():
    npu = Metered(memory_bytes=WEIGHT_BYTES)
    device = prepared(npu, Runtime(), 0, 10**9).device
    device.hold_state(10**9)
    assert device.ledger.total_bytes == WEIGHT_BYTES
