"""The WebGPU plug-in. docs/reference/drivers.md says how to run it without a GPU."""

import pytest

from devices.conformance import check_driver
from devices.onnxruntime.webgpu_rules import mistaken_by_webgpu
from partitioner import compile_model
from partitioner.errors import InvalidSystem
from partitioner.formats import specialise
from tests.support import assert_same, loaded, noise, parse_onnx, system_of, unsplit


@pytest.fixture
def system():
    try:
        found = system_of(
            {"name": "gpu", "driver": "onnxruntime", "options": {"provider": "WebGpu"}}
        )
    except InvalidSystem as cause:
        pytest.skip(str(cause))
    if fault := found.driver("gpu")._provider.fault():
        pytest.skip(fault)
    return found


def conv(channels, filters, groups, window):
    text = f"g (float[1,{channels * groups},9,9] x) => (y) {{ y = Conv<group={groups}>(x, w) }}"
    return parse_onnx(text, w=noise(filters * groups, channels, window, window))


# Channels and filters in each group, groups, and the window; and whether it is refused.
CONVS = [
    ((129, 8, 1, 3), True),
    ((34, 34, 4, 1), True),
    ((3, 8, 1, 3), False),
    ((129, 8, 1, 1), False),
    ((1, 1, 8, 3), False),
]


@pytest.mark.parametrize(("form", "refused"), CONVS)
def test_convolutions_that_it_gets_wrong_are_refused(form, refused):
    assert bool(mistaken_by_webgpu(specialise(loaded(conv(*form))))) == refused


@pytest.mark.parametrize(("form", "refused"), CONVS)
def test_convolutions_are_right(system, form, refused):
    model, inputs = conv(*form), {"x": noise(1, form[0] * form[2], 9, 9)}
    with compile_model(loaded(model), system, strategy="priority", fallback=False) as compiled:
        assert compiled.plan.steps[0].device == ("cpu" if refused else "gpu")
        assert_same(compiled.run(inputs), unsplit(model, inputs))


def test_it_passes_the_kit(system):
    assert check_driver(system.driver("gpu")).failures == []
