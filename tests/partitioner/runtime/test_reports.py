"""What a report says of simulated devices and of shapes, and when a step can fall back."""

import numpy as np
import pytest

from hetplan import Range, benchmark, compile_model, load_model, plan_model
from partitioner.errors import BadState, InvalidInput
from partitioner.runtime import shapes_note
from tests.support import HOST, branching, chain, device, loaded, noise, parse_onnx, system_of

MODEL = chain(["Relu", "Neg", "Abs"], ("n", 64))
SYSTEM = system_of(device(ops=["Neg"]))


def branches(**fields):
    npu = device(ops=["MatMul"], launch_us=20, **fields)
    return compile_model(load_model(branching()[0]), system_of(npu))


def taking(branch):
    return {"x": noise(512, 512), "c": np.array(branch)}


@pytest.mark.parametrize(
    ("branch", "fields", "simulated"),
    [(True, {}, ["npu"]), (False, {}, []), (True, {"fail": "execute"}, [])],
)
def test_a_step_is_simulated_if_one_that_ran_within_it_was(branch, fields, simulated):
    compiled = branches(**fields)
    report = compiled.execute(taking(branch)).report.to_dict()
    (step,) = report["steps"]
    assert (step["device"], step["simulated"]) == ("cpu", bool(simulated))
    assert step["simulated_devices"] == report["simulated"] == simulated
    timed = benchmark(compiled, taking(branch), runs=1, warmup=0, per_op=True)
    assert (timed.simulated, timed.operations[0].simulated) == (simulated, bool(simulated))
    with compiled.controller(taking(branch)) as controller:
        controller.next()
        assert controller.can_fall_back == bool(simulated)
        assert not controller.fallback().simulated


def test_a_step_that_falls_back_to_a_simulated_host_is_still_simulated():
    system = system_of(device(ops=["Neg"], fail="execute"), host=HOST | {"driver": "simulated"})
    compiled = compile_model(loaded(MODEL), system, strategy="nnapi")
    step = compiled.execute({"x": noise(2, 64)}).report.steps[1]
    assert (step.fell_back, step.simulated_devices) == (True, ("cpu",))


@pytest.mark.parametrize("planned", [4, Range(1, 900), [4, 8, 900], "n"])
def test_estimates_follow_the_shapes_that_ran(planned):
    def keywords(rows):
        return {"strategy": "nnapi", "shapes": {"x": (rows, 64)}}

    compiled = compile_model(loaded(MODEL), SYSTEM, **keywords(planned))
    ran = compiled.execute({"x": noise(900, 64)}).report
    report, exact = compiled.repriced(ran), plan_model(loaded(MODEL), SYSTEM, **keywords(900))
    assert report.estimated_us == exact.estimate.latency_us != compiled.plan.estimate.latency_us
    assert [s.estimated_us for s in report.steps] == [s.estimate.time_us for s in exact.steps]
    assert report.estimated_shapes == report.input_shapes == {"x": (900, 64)}
    assert "'x' is [900, 64], not the" in shapes_note(compiled, report)
    assert ("not for those given" in shapes_note(compiled, ran)) == (planned != 4)
    assert shapes_note(compiled, compiled.execute(compiled.sample_inputs()).report) is None


def test_the_host_redoes_only_what_another_device_did():
    compiled = compile_model(loaded(MODEL), SYSTEM, strategy="nnapi")
    with compiled.controller({"x": noise(2, 64)}) as controller:
        offered = [controller.can_fall_back]
        for act in (controller.next, controller.fallback) * 2 + (controller.fallback,):
            act()
            offered.append(controller.can_fall_back)
        assert offered == [False, False, False, True, False, False]
        assert controller.why_no_fallback == "step 1 has run on the host already"
        assert [(event.step, event.device) for event in controller.report.fallbacks] == [(1, "npu")]


@pytest.mark.parametrize("fallback", [True, False])
def test_a_refused_fallback_keeps_the_real_error(fallback):
    model = parse_onnx("g (float[4] x, int64[1] at) => (float[1] y) { y = Gather(x, at) }")
    system = system_of(device(ops=["Gather"]))
    compiled = compile_model(loaded(model), system, strategy="nnapi", fallback=fallback)
    with compiled.controller({"x": noise(4), "at": np.array([9])}) as controller:
        with pytest.raises(InvalidInput) as failure:
            controller.next()
        assert (controller.can_fall_back, controller.failed_step) == (False, 0)
        with pytest.raises(BadState, match=r"inputs are at fault.*out of data bounds"):
            controller.fallback()
        assert controller.error is failure.value
