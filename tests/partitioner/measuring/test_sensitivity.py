"""verify tells a model that amplifies rounding from a device, or a fold, that is wrong."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest

from partitioner import compile_model, verify
from partitioner.formats.onnx.passes import all_passes
from partitioner.formats.weights import MemoryWeights
from tests.partitioner.runtime.drivers import Scripted, scripted_system
from tests.support import HOST, device, hetplan, loaded, noise, parse_onnx

BIG = np.float32(1e6)
# One ulp of `t` turns the phase by up to 0.06.
CHAOTIC = parse_onnx(
    """g (float[256] x) => (float[256] y, float[256] calm) {
        t = Tanh(x)  phase = Mul(t, big)  wave = Sin(phase)  y = Neg(wave)  calm = Abs(t) }""",
    big=BIG,
)
INPUTS = {"x": noise(256)}


def changing(change):
    def around(run, inputs, outputs):
        return [change(result) for result in run(inputs, [None] * len(outputs))]

    return around


ROUNDING_UP = changing(lambda values: np.nextafter(values, np.inf))


def verified(model, inputs, *drivers, **keywords):
    compiled = compile_model(loaded(model), scripted_system(*drivers), strategy="nnapi")
    return verify(compiled, inputs, **keywords)


def test_a_difference_that_one_ulp_of_input_makes_is_excused_and_reported():
    result = verified(CHAOTIC, INPUTS, Scripted("npu", ["Tanh"], ROUNDING_UP))
    (found,) = result.sensitive
    assert (result.ok, found.tensor, found.sensitivity.perturbed) == (True, "y", "inputs")
    assert 100 * found.tolerance < found.error <= 2 * found.sensitivity.movement
    assert json.loads(json.dumps(result.to_dict()))["sensitive"] == ["y"]


def test_nothing_is_measured_where_all_agree():
    result = verified(CHAOTIC, INPUTS, Scripted("npu", ["Tanh"]))
    assert result.ok and not any(each.sensitivity for each in result.comparisons)


def test_the_callers_tolerance_holds():
    result = verified(CHAOTIC, INPUTS, Scripted("npu", ["Tanh"], ROUNDING_UP), tolerance=1e-3)
    assert (result.first_divergence.tensor, result.sensitive) == ("y", [])
    assert result.first_divergence.sensitivity.explains


@pytest.mark.parametrize(
    ("faulty", "tensor", "isolated"),
    [("Tanh", "t", False), ("Abs", "calm", False), ("Neg", "y", True)],
)
def test_a_small_fault_is_blamed_before_beside_and_after_the_chaos(faulty, tensor, isolated):
    fault = Scripted("faulty", [faulty], changing(lambda values: values * np.float32(1.001)))
    first = verified(
        CHAOTIC, INPUTS, fault, Scripted("npu", ["Tanh"], ROUNDING_UP)
    ).first_divergence
    assert (first.device, first.tensor, first.isolated) == ("faulty", tensor, isolated)
    assert first.error == pytest.approx(1e-3, rel=0.01)


def test_one_unstable_element_does_not_excuse_the_others():
    model = parse_onnx(
        "g (float[256] x) => (float[256] y) { phase = Mul(x, gain)  y = Sin(phase) }",
        gain=np.array([1e9, *[1] * 255], "f4"),
    )
    fault = Scripted("npu", None, changing(lambda values: values * np.float32(1.01)))
    first = verified(model, INPUTS, fault).first_divergence
    assert first.sensitivity.movement > first.error


def test_whole_numbers_on_a_threshold_do_not_make_a_model_sensitive():
    model = parse_onnx("g (float[64] x) => (float[64] y) { y = Floor(x) }")
    fault = Scripted("npu", None, changing(lambda values: values - (np.arange(64) < 4)))
    assert not verified(model, {"x": np.arange(64, dtype="f4")}, fault).ok


def test_a_model_of_integer_inputs_has_its_weights_perturbed():
    model = parse_onnx(
        """g (int64[64] ids) => (float[64] y) {
            x = Gather(table, ids)  t = Tanh(x)  phase = Mul(t, big)  y = Sin(phase) }""",
        table=noise(64),
        big=BIG,
    )
    result = verified(model, {"ids": np.arange(64)}, Scripted("npu", ["Tanh"], ROUNDING_UP))
    assert (result.ok, result.sensitive[0].sensitivity.perturbed) == (True, "inputs and weights")


def test_a_shape_that_rounding_decides_is_excused():
    model = parse_onnx(
        """g (float[256] x) => (int64[1,n] y) {
            t = Abs(x)  above = Greater(t, edge)  y = NonZero(above) }""",
        edge=np.float32(0.3),
    )
    result = verified(model, {"x": np.full(256, 0.3, "f4")}, Scripted("npu", ["Abs"], ROUNDING_UP))
    assert (result.ok, result.sensitive[0].sensitivity.movement) == (True, None)


@pytest.fixture
def folding_off_by(monkeypatch):
    """Makes folding give each folded `gain` or `volume` that many times its value."""

    def install(**factors):
        original = all_passes.with_quantised_groups

        def skewed(graph):
            changed = {
                name: replace(operand, data=MemoryWeights(operand.data.array() * factors[name]))
                for name, operand in graph.operands.items()
                if name in factors
            }
            return original(replace(graph, operands={**graph.operands, **changed}))

        monkeypatch.setattr(all_passes, "with_quantised_groups", skewed)

    return install


@pytest.mark.parametrize(
    ("volume", "tolerance", "status", "said"),
    [
        (1, [], 0, "within the model's own sensitivity"),
        (1, ["--tolerance", "1e-3"], 1, "too sensitive for this tolerance"),
        (1.001, [], 1, "folding or binding the shapes changes the model, at 'volume'"),
        (3, [], 1, "folding or binding the shapes changes the model, at 'y'"),
    ],
)
def test_folding_is_blamed_only_where_it_is_wrong(
    tmp_path, folding_off_by, volume, tolerance, status, said
):
    model = parse_onnx(
        """g (float[256] x) => (float[256] y) {
            gain = Neg(big)  volume = Neg(half)
            phase = Mul(x, gain)  wave = Sin(phase)  y = Mul(wave, volume) }""",
        big=BIG,
        half=np.float32(0.5),
    )
    onnx.save(model, tmp_path / "model.onnx")
    system = tmp_path / "board.json"
    system.write_text(json.dumps({"host": "cpu", "devices": [HOST, device(ops=["Sin"])]}))
    folding_off_by(gain=np.nextafter(np.float32(1), 2), volume=np.float32(volume))
    done = hetplan("verify", tmp_path / "model.onnx", "--system", system, *tolerance)
    assert (done.status, said in done.out) == (status, True), done.out
    assert "The unsplit model itself moves it by" in done.out
    assert ("folding" in done.out) == (volume != 1)
