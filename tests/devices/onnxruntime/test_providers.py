"""ONNX Runtime's execution providers. Azure's, which takes no standard type, stands for one that
would leave work to the CPU; any accelerator's that is installed is tried in earnest."""

import json
from types import SimpleNamespace

import onnxruntime
import pytest

from devices.conformance import check_driver
from devices.onnxruntime import io_binding as ort_prepared
from devices.onnxruntime import provider as ort_provider
from devices.onnxruntime.ort_driver import other_providers
from devices.probing import Prober
from partitioner import compile_model
from partitioner.driver import PrepareOptions
from partitioner.errors import DeviceFailed, InvalidSystem, NoPlan, NotRunnable
from partitioner.formats import specialise
from tests.support import FAST, chain, hetplan, loaded, noise, parse_onnx, system_of

INSTALLED = onnxruntime.get_available_providers()
needs_azure = pytest.mark.skipif("AzureExecutionProvider" not in INSTALLED, reason="no Azure")


def with_provider(**options):
    return system_of(
        {"name": "ep", "driver": "onnxruntime", "performance": FAST, "options": options}
    )


@needs_azure
def test_what_a_provider_leaves_to_the_cpu_is_refused():
    # The runtime expands HardSwish into other operations.
    model = loaded(
        parse_onnx(
            """g (float[4] x, bool c) => (float[4] y) {
                [a] t = Relu(x)
                [b] u = HardSwish(t)
                [c] y = If(c) <then_branch = a () => (float[4] p) { p = Neg(u) },
                               else_branch = b () => (float[4] q) { q = Identity(u) }>
            }"""
        )
    )
    system = with_provider(provider="azure")
    refused = system.driver("ep").refusals(specialise(model), PrepareOptions())
    assert {name: rules[0].reason for name, rules in refused.items()} == dict.fromkeys(
        "abc", "the Azure provider does not take it"
    )
    assert {s.device for s in compile_model(model, system, strategy="priority").plan.steps} == {
        "cpu"
    }
    with pytest.raises(NoPlan, match="Azure provider does not take it"):
        compile_model(model, system, pins={"a": "ep"})


@needs_azure
def test_an_operation_that_the_cpu_runs_between_casts_is_refused():
    model = parse_onnx(
        "g (float16[4] x) => (float16[4] y) { [a] t = Erf(x) [b] u = Mish(t) [c] y = Tanh(u) }", 18
    )
    driver = with_provider(provider="azure").driver("ep")
    assert driver.refusals(specialise(loaded(model)), PrepareOptions()).keys() == {*"abc"}


def test_only_an_operation_that_is_assigned_to_the_provider_is_taken(listed_cuda, monkeypatch):
    def part(provider, name):
        return SimpleNamespace(ep_name=provider, get_nodes=lambda: [SimpleNamespace(name=name)])

    parts = [part("CUDAExecutionProvider", "o0"), part("CPUExecutionProvider", "o1")]
    session = onnxruntime.InferenceSession
    monkeypatch.setattr(session, "get_providers", lambda _: ["CUDAExecutionProvider"])
    monkeypatch.setattr(session, "get_provider_graph_assignment_info", lambda _: parts)
    graph = specialise(loaded(chain(["Relu", "Neg", "Tanh"])))
    refused = with_provider(provider="cuda").driver("ep").refusals(graph, PrepareOptions())
    assert refused.keys() == {"o1", "o2"}


@needs_azure
def test_preparing_fails_rather_than_use_the_cpu():
    driver = with_provider(provider="AzureExecutionProvider").driver("ep")
    with pytest.raises(DeviceFailed, match="would leave some of it to the CPU"):
        driver.prepare(specialise(loaded(chain(["Relu"]))), PrepareOptions())


@pytest.fixture
def listed_cuda(monkeypatch):
    """A build that lists CUDA, whose sessions come up with the CPU alone. Gives what was asked."""
    asked, open_session = [], ort_provider.open_session

    def on_the_cpu(graph, threads, providers, configure):
        asked.extend(providers)

        def with_cpu(options):
            # It keeps the profiler's settings, but not the ban on the CPU.
            configure(wanted := onnxruntime.SessionOptions())
            options.enable_profiling = wanted.enable_profiling
            options.profile_file_prefix = wanted.profile_file_prefix

        return open_session(graph, threads, configure=with_cpu)

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(ort_provider, "open_session", on_the_cpu)
    other_providers.cache_clear()
    yield asked
    other_providers.cache_clear()


def test_a_provider_that_does_not_start_takes_nothing(listed_cuda):
    driver = with_provider(provider="cuda", device_index=1, provider_options={"a": True}).driver(
        "ep"
    )
    graph = specialise(loaded(chain(["Relu"])))
    assert "did not start" in driver.refusals(graph, PrepareOptions())["o0"][0].reason
    listed_cuda.clear()
    for relaxed in (False, True):
        with pytest.raises(DeviceFailed, match="the CUDA provider did not start"):
            driver.prepare(graph, PrepareOptions(relaxed=relaxed))
    assert [options for _, options in listed_cuda] == [
        {"a": "1", "device_id": "1", "use_tf32": allowed} for allowed in "01"
    ]
    listed = json.loads(hetplan("devices", "--json").out)
    assert "ort-cuda" not in [device["name"] for device in listed["devices"]]
    assert "did not start" in listed["drivers"][0]["left_out"]["CUDA"]
    assert "leaves out CUDA: the CUDA provider did not start" in hetplan("devices").out


@pytest.mark.parametrize("relaxed", [False, True])
def test_tracing_and_profiling_keep_the_precision(listed_cuda, monkeypatch, relaxed):
    monkeypatch.setattr(
        onnxruntime.InferenceSession, "get_providers", lambda _: ["CUDAExecutionProvider"]
    )
    driver, options = with_provider(provider="cuda").driver("ep"), PrepareOptions(relaxed=relaxed)
    graph = specialise(loaded(chain(["Relu"])))
    driver.prepare_traced(graph, options).close()
    assert driver.profile(graph, options, [noise(2, 8)], 1).keys() == {"o0"}
    assert [given["use_tf32"] for _, given in listed_cuda] == [str(int(relaxed))] * 2


def absent(**options):
    stated = {"ops": ["Relu"], "performance": FAST}
    return system_of({"name": "ep", "driver": "onnxruntime", "options": options, **stated})


def test_an_absent_provider_is_planned_for_and_not_run():
    system = absent(provider="Rknpu")
    with compile_model(loaded(chain(["Relu", "Neg"])), system, strategy="priority") as compiled:
        assert [step.device for step in compiled.plan.steps] == ["ep", "cpu"]
        assert not compiled.plan.runnable
        assert compiled.plan.system.simulated == ["ep"]
        with pytest.raises(NotRunnable, match="a build that has the Rknpu provider"):
            compiled.run({"x": noise(2, 8)})


def test_a_plan_that_avoids_an_absent_provider_runs():
    x = noise(2, 8)
    with compile_model(loaded(chain(["Neg"])), absent(provider="Rknpu")) as compiled:
        assert (compiled.run({"x": x})["y"] == -x).all()


def test_openvinos_npu_needs_relaxed_and_static_shapes():
    driver = absent(provider="OpenVINO", provider_options={"device_type": "NPU"}).driver("ep")

    def reason(shape, relaxed):
        graph = specialise(loaded(chain(["Relu"], shape)))
        return driver.unsupported(graph, PrepareOptions(relaxed=relaxed)).get("o0")

    assert "computes float32 as float16" in reason((2, 8), False)
    assert "needs static shapes" in reason(("n", 8), True)
    assert reason((2, 8), True) is None or not driver.absent


def test_a_provider_is_handed_its_inputs_anew_at_each_run(listed_cuda, monkeypatch):
    monkeypatch.setattr(
        onnxruntime.InferenceSession, "get_providers", lambda _: ["CUDAExecutionProvider"]
    )
    bound, bind_input = [], ort_prepared._IoBinding._bind_input
    monkeypatch.setattr(
        ort_prepared._IoBinding, "_bind_input", lambda *given: bound.append(bind_input(*given))
    )
    driver = with_provider(provider="cuda").driver("ep")
    run = driver.prepare(specialise(loaded(chain(["Neg"]))), PrepareOptions()).bind()
    x, y = noise(2, 8), noise(2, 8)
    for _ in range(2):
        assert (run([x], [y])[0] == -x).all()
    assert len(bound) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"provider": "cudda"}, "unknown provider 'cudda'; did you mean 'CUDA'"),
        ({"provider": "Rknpu"}, "a build that has the Rknpu provider"),
        ({"device_index": 1}, "need a `provider`"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(InvalidSystem, match=message):
        with_provider(**options)


def test_one_operation_that_cannot_be_opened_costs_no_others():
    asked = []

    def query(graph):
        asked.append(len(graph.operations))
        if any(op.type == "Erf" for op in graph.operations):
            raise RuntimeError("no Erf")
        return {op.name: "no Neg" for op in graph.operations if op.type == "Neg"}

    graph = specialise(loaded(chain(["Relu"] * 20 + ["Erf", "Neg"] + ["Tanh"] * 10)))
    prober = Prober(query, str)
    for _ in range(2):
        assert prober.refused(graph, graph.operations) == {"o20": "no Erf", "o21": "no Neg"}
    assert len(asked) == 11


def test_installed_accelerators_pass_the_kit():
    if not (providers := [name for name, obstacle in other_providers().items() if not obstacle]):
        pytest.skip("this build of ONNX Runtime has no accelerator's provider")
    for provider in providers:
        assert check_driver(with_provider(provider=provider).driver("ep")).failures == []
