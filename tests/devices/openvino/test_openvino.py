import os
import subprocess
import sys

import numpy as np
import pytest

from devices.conformance import check_driver
from partitioner import compile_model
from partitioner.driver import PrepareOptions
from partitioner.errors import InvalidSystem
from partitioner.formats import specialise
from tests.support import FAST, assert_same, loaded, noise, parse_onnx, system_of, unsplit

pytest.importorskip("openvino")


def with_openvino(**options):
    spec = {"name": "ov", "driver": "openvino", "performance": FAST}
    return system_of(spec | {"options": {"threads": 1} | options})


def types_on_the_host(model, inputs, **options):
    """Runs on OpenVINO all that it takes, and checks the result."""
    system = with_openvino(**options)
    compiled = compile_model(loaded(model), system, strategy="priority", fallback=False)
    assert_same(compiled.run(inputs), unsplit(model, inputs))
    return [
        compiled.graph.by_name[name].type
        for step in compiled.plan.steps
        for name in step.operations
        if step.device == "cpu"
    ]


def test_it_passes_the_conformance_kit():
    result = check_driver(with_openvino().driver("ov"))
    assert result.failures == []
    assert sum(outcome.status == "passed" for outcome in result.outcomes) >= 25


def test_what_it_cannot_convert_is_refused_alone():
    model = parse_onnx("g (float[3,2,2] x) => (float[3] y) { t = Relu(x) u = Det(t) y = Neg(u) }")
    assert types_on_the_host(model, {"x": noise(3, 2, 2)}) == ["Det"]


@pytest.mark.parametrize(
    ("kind", "operation", "values", "taken"),
    [
        ("int64", "Identity(x)", [2**40, 1], False),
        ("int32", "Transpose(x)", [2**31 - 1, 1], True),
        ("int32", "ReduceMax(x)", [2**31 - 3, 1], False),
        ("int8", "Mul(x, x)", [100, 1], False),
        ("uint32", "Max(x, x)", [2**32 - 3, 1], False),
        ("double", "Sqrt(x)", [2, 1e300], False),
    ],
)
def test_it_takes_only_what_it_computes_faithfully(kind, operation, values, taken):
    model = parse_onnx(f"g ({kind}[2] x) => ({kind}[n] y) {{ y = {operation} }}")
    assert (types_on_the_host(model, {"x": np.array(values, kind)}) == []) == taken


def test_sizes_are_small_enough_to_compute_with_until_they_grow():
    model = parse_onnx(
        """g (float[n,4] x) => (float[a,b] y, int64[2] z) {
            shape = Shape(x)
            doubled = Add(shape, shape)
            y = ConstantOfShape(doubled)
            z = Mul(shape, large)
        }""",
        large=np.array(2**31),
    )
    assert types_on_the_host(model, {"x": noise(3, 4)}) == ["Mul"]


def test_an_end_beyond_32_bits_still_means_the_end():
    end, body = np.array([2**63 - 1]), "=> (float[n] y) { y = Slice(x, start, end) }"
    given = parse_onnx(f"g (float[4] x, int64[1] end) {body}", start=np.array([1]))
    assert types_on_the_host(given, {"x": noise(4), "end": end}) == ["Slice"]
    constant = parse_onnx(f"g (float[m] x) {body}", start=np.array([1]), end=end)
    assert types_on_the_host(constant, {"x": noise(4)}) == []


def test_the_user_may_vouch_for_int64():
    model = parse_onnx("g (int64[2,1] x) => (float[1,2] y) { t = Transpose(x) y = Cast<to=1>(t) }")
    inputs = {"x": np.array([[30_000], [1]])}
    assert types_on_the_host(model, inputs) == ["Transpose", "Cast"]
    assert types_on_the_host(model, inputs, int64_fits_32_bits=True) == []


def test_float32_stays_float32_and_is_profiled_under_its_own_names():
    model = parse_onnx(
        "g (float[64,256] x) => (float[64,256] y) { [mm] t = MatMul(x, w) [act] y = Softmax(t) }",
        w=noise(256, 256),
    )
    driver, graph = with_openvino().driver("ov"), specialise(loaded(model))
    compiled = driver.prepare(graph, PrepareOptions()).compiled
    assert compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name() == "f32"
    times = driver.profile(graph, PrepareOptions(), [noise(64, 256)], 3)
    assert times.keys() == {"mm", "act"} and times["mm"] > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "AUTO"}, "finds no 'AUTO' here"),
        ({"properties": {"NUM_STREAM": 2}}, "did you mean 'NUM_STREAMS'"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(InvalidSystem, match=message):
        with_openvino(**options)


def test_loading_it_leaves_telemetry_off(tmp_path):
    script = """
import sys

def forbid(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "urllib.Request"):
        print(event)
        raise OSError("no network")

sys.addaudithook(forbid)
import devices.openvino.openvino_driver
"""
    quieting = ("OPENVINO_TELEMETRY_OPTOUT", "CI")
    environment = {k: v for k, v in os.environ.items() if k not in quieting} | {"HOME": tmp_path}
    finished = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True
    )
    assert finished.stdout == ""
    assert list(tmp_path.iterdir()) == []
