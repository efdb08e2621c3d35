import json
import os
import statistics
from dataclasses import replace

import numpy as np
import pytest

from hetplan import ModelTiming, calibrate, load_model, load_system, plan_model
from partitioner.errors import InvalidInput
from partitioner.tuning import probing_devices
from partitioner.tuning.probes import probes
from tests.app.calibration.networks import (
    BASE,
    network,
    predicted_ms,
    timings,
    true_ms,
    write_table,
)
from tests.partitioner.formats.tflite import models
from tests.support import HOST, chain, device, hetplan, loaded, parse_onnx


def errors_on_unseen(system, scale=1.0, **options):
    unseen = map(network, range(100, 112))
    return [abs(predicted_ms(system, n, **options) / true_ms(n) / scale - 1) for n in unseen]


@pytest.fixture(scope="module")
def fitted():
    return calibrate(timings(range(16), noise=0.05), BASE, "npu")


def test_exact_times_give_the_speed_back():
    result = calibrate(timings(range(16)), BASE, "npu")
    assert max(errors_on_unseen(result.system)) < 0.02
    assert result.devices[0].classes[0].error < 0.01


def test_the_error_that_is_reported_is_about_the_error_on_other_networks(fitted):
    [fit] = fitted.devices[0].classes
    assert all(value > 0 for value in fit.terms.values())
    assert 0.01 < fit.error < 0.1 and statistics.median(errors_on_unseen(fitted.system)) < 0.06


def test_a_row_is_left_out_of_its_own_prediction():
    rows = timings(range(14))
    rows[3] = replace(rows[3], ms=rows[3].ms * 10)
    result = calibrate([*rows, rows[3]], BASE, "npu")
    predictions = result.devices[0].classes[0].predictions
    assert [p.left_out_us / p.measured_us for p in predictions[3::11]] == [
        pytest.approx(0.1, rel=0.03)
    ] * 2


def test_one_wrong_row_does_not_bend_the_fit():
    rows = timings(range(16), noise=0.05)
    result = calibrate([*rows[:7], replace(rows[7], ms=rows[7].ms * 10), *rows[8:]], BASE, "npu")
    assert statistics.median(errors_on_unseen(result.system)) < 0.1


def test_a_plan_carries_the_error_and_names_what_the_fit_never_saw(fitted):
    def uncertainty(description):
        return plan_model(load_model(description), fitted.system, strategy="priority").uncertainty

    alike = uncertainty(network(100))
    assert alike.error == round(fitted.devices[0].classes[0].error, 3)
    assert (alike.fitted_share, alike.unlike) == (1, [])
    [other] = uncertainty(network(100, last="Erf")).unlike
    assert (other.device, other.type, other.reason) == ("npu", "Erf", "type")
    large = network(100)
    large["operands"][0]["shape"][0] = 4096
    assert "size" in {each.reason for each in uncertainty(large).unlike}
    assert plan_model(load_model(network(100)), load_system(BASE)).uncertainty is None


@pytest.mark.parametrize(("rows", "free"), [(1, 1), (3, 2), (7, 5)])
def test_fewer_rows_fit_fewer_terms(rows, free):
    result = calibrate(timings(range(rows)), BASE, "npu")
    [fit] = result.devices[0].classes
    assert fit.free_terms == free and f"so {free} w" in result.notes[0]
    assert (fit.error is None) == (rows == 1)


def test_the_column_decides_the_class_and_a_small_class_borrows_its_shape():
    half = [replace(t, ms=t.ms / 2) for t in timings(range(20, 24), precision="float16")]
    system = calibrate(timings(range(16)) + half, BASE, "npu").system
    assert statistics.median(errors_on_unseen(system, 0.5, relaxed=True)) < 0.1
    assert max(errors_on_unseen(system)) < 0.02


def test_a_stated_link_is_no_part_of_the_fitted_speed():
    rows = timings(range(16))
    linked = BASE | {"devices": [HOST, device(transfer_gb_s=20)]}
    crossing_ms = [2 * t.model.operands["t0"].estimated_bytes / 20e6 for t in rows]
    rows = [replace(t, ms=t.ms + more) for t, more in zip(rows, crossing_ms, strict=True)]
    system = calibrate(rows, linked, "npu").system
    assert predicted_ms(system, network(0)) == pytest.approx(rows[0].ms, rel=0.02)
    assert system.performance("npu").transfer_gb_s == 20


def test_a_tflite_model_is_timed_in_its_own_class():
    model = load_model(models.quantised().content())
    result = calibrate([ModelTiming(model, 3.0)], BASE, "npu")
    assert result.devices[0].classes[0].precision == "int8"
    assert plan_model(model, result.system, strategy="priority").cost == pytest.approx(3000, 1e-3)


def test_an_open_shape_must_be_given():
    model = loaded(chain(["Relu"], ("n", 8)))
    with pytest.raises(InvalidInput, match=r"row 7: the input 'x' is \[n, 8\]"):
        calibrate([ModelTiming(model, 1.0, place="row 7")], BASE, "npu")
    for shapes in ({"x": (2, 8)}, {"": (2, 8)}):
        calibrate([ModelTiming(model, 1.0, shapes=shapes)], BASE, "npu")


def test_the_command(tmp_path):
    lines = write_table(tmp_path, 13)
    base = ["calibrate", tmp_path / "timings.csv", "--system", tmp_path / "base.json"]
    done = hetplan(*base, "--device", "npu", "-o", tmp_path / "fitted.yaml")
    assert "float32, 13 timings: leave-one-out error 0." in done.out
    assert hetplan(*base, "--device", "npu").out == (tmp_path / "fitted.yaml").read_text()
    document = json.loads(hetplan(*base, "--device", "npu", "--json").out)
    assert len(document["fits"][0]["rows"]) == 13
    (tmp_path / "other.json").write_text(json.dumps(network(100, last="Erf")))
    said = hetplan("plan", tmp_path / "other.json", "--system", tmp_path / "fitted.yaml").out
    assert "13 timings from timings.csv" in said and "unlike any that the fit saw: Erf" in said

    def refusal(*arguments):
        done = hetplan(*base, *arguments)
        assert done.status == 2
        return done.err

    assert "say which device" in refusal()
    assert "did you mean 'npu'" in refusal("--device", "nup")
    assert "goes with --model" in refusal("--device", "npu", "--shape", "x=1")
    assert "also uses it" in refusal("--device", "npu", "-o", tmp_path / "base.json")
    assert "also uses it" in refusal("--device", "npu", "-o", tmp_path / "models/net2.json")
    (tmp_path / "timings.csv").write_text("\n".join([*lines[:3], "missing.json,1"]))
    assert "timings.csv, line 4" in refusal("--device", "npu")


def test_the_command_imports_times_by_operation(tmp_path):
    (tmp_path / "model.onnx").write_bytes(chain(["Relu", "Neg"]).SerializeToString())
    (tmp_path / "times.csv").write_text("operation,us\no0,7\nstray,1\n")
    flags = ["--system", "phone", "--device", "cpu", "-o", tmp_path / "costs.json"]
    done = hetplan("calibrate", tmp_path / "times.csv", "--model", tmp_path / "model.onnx", *flags)
    assert "times for 1 of 2 operations" in done.out and "stray" in done.out
    costs = json.loads((tmp_path / "costs.json").read_bytes())
    assert costs["devices"]["cpu"]["operations_us"] == {"o0": 7}


def test_generated_models_are_timed_on_real_devices_only(monkeypatch):
    def small(quantised):
        return [model for model in probes(quantised=quantised) if model.constant_bytes < 50_000][:4]

    monkeypatch.setattr(probing_devices, "probes", small)
    result = calibrate(None, BASE, seconds=0.01)
    [host] = result.devices
    assert (host.device, [fit.precision for fit in host.classes]) == ("cpu", ["float32", "int8"])
    assert result.system.performance("npu").speed is None
    with pytest.raises(InvalidInput, match="npu is simulated, so it cannot be timed"):
        calibrate(None, BASE, "npu")


def test_floats_left_in_a_quantised_model_are_priced_as_the_fit_counted_them():
    text = """g (uint8[64, 256] x) => (float[64, 256] y) {
        a = MatMulInteger(x, w) b = Cast<to=1>(a) y = Softmax(b)
    }"""
    model = loaded(parse_onnx(text, w=np.ones((256, 256), np.uint8)))
    system = calibrate([ModelTiming(model, 0.002)], BASE, "npu").system
    plan = plan_model(model, system, strategy="priority")
    assert (plan.cost, plan.uncertainty.fitted_share) == (pytest.approx(2, 1e-3), 1)
    floats = plan_model(loaded(chain(["Relu"])), system, strategy="priority")
    assert floats.uncertainty is None and "priced by a ratio to the host" in floats.assumptions[0]
    assert "class never timed" in floats.assumptions[0]


def test_a_types_own_time_is_dropped_by_the_fit_and_outranks_it_when_written_again():
    base = BASE | {"devices": [HOST, device(op_performance={"Sigmoid": {"time": 1000}})]}
    result = calibrate(rows := timings([0]), base, "npu")
    assert predicted_ms(result.system, network(0)) == pytest.approx(rows[0].ms, 1e-3)
    assert "cover Sigmoid" in result.notes[0]
    result.document["devices"][1]["op_performance"] = {"Sigmoid": {"time": 1000}}
    assert predicted_ms(load_system(result.document), network(0)) > 10 * rows[0].ms


def test_a_link_too_slow_for_the_times_is_raised():
    base = BASE | {"devices": [HOST, device(transfer_gb_s=1e-6)]}
    result = calibrate(rows := timings([0]), base, "npu")
    assert predicted_ms(result.system, network(0)) == pytest.approx(rows[0].ms, 1e-3)


def test_a_branch_is_not_unlike_itself():
    text = """g (float[64] x, bool c) => (float[64] y) {
        y = If(c) <then_branch = a () => (float[64] p) { q = Exp(x) r = Exp(q) s = Exp(r) t = Exp(s)
                                                         p = Exp(t) },
                   else_branch = b () => (float[64] e) { e = Neg(x) }>
    }"""
    model = loaded(parse_onnx(text))
    system = calibrate([ModelTiming(model, 1.0)], BASE, "npu").system
    assert plan_model(model, system, strategy="priority").uncertainty.unlike == []


@pytest.mark.parametrize("ms", [0, 5e-324, float("nan"), "3", None])
def test_a_time_that_is_none(ms):
    with pytest.raises(InvalidInput, match="the time must be"):
        calibrate([ModelTiming(loaded(chain(["Relu"])), ms)], BASE, "npu")


def test_a_table_from_a_pipe(tmp_path):
    write_table(tmp_path, 1)
    reading, writing = os.pipe()
    os.write(writing, f"model,ms\n{tmp_path}/models/net0.json,2\n".encode())
    os.close(writing)
    flags = ["--system", tmp_path / "base.json", "--device", "npu", "-o", tmp_path / "out.yaml"]
    with open(reading):
        assert hetplan("calibrate", f"/dev/fd/{reading}", *flags).status == 0
    assert predicted_ms(load_system(tmp_path / "out.yaml"), network(0)) == pytest.approx(2, 1e-3)
