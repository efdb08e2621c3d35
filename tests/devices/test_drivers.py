"""Entry points, the conformance kit, and this machine's own system."""

import json
import sys

import numpy as np
import pytest

from devices import BaseDriver, DeviceSpec, load_system, registry
from devices.conformance import Case, check_driver
from devices.onnxruntime.session import open_session
from partitioner import compile_model, load_model
from partitioner.errors import InvalidInput, InvalidSystem
from tests.devices.plugins import EXAMPLE, install
from tests.support import chain, device, hetplan, system_of

ONES = {"x": np.ones((1, 2), "f4")}
_POWERS = np.exp(6 * np.tanh(np.array([[4, 6]], "f4") / 6))
SOFT_CLIPPED = _POWERS / _POWERS.sum()


class Findable(BaseDriver):
    @classmethod
    def discover(cls):
        return [{"name": "cpu", "ops": ["Relu"]}]

    def prepare(self, sub_model, options):
        return open_session(sub_model, 1)


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "findable", sys.modules[__name__])
    others = {"broken": "no_such_module:Driver", "onnxruntime": "no_such_module:Driver"}
    for folder in install(tmp_path, findable="findable:Findable", **others):
        monkeypatch.syspath_prepend(folder)


def test_the_example_driver_runs_its_vendor_operation(plugins):
    compiled = compile_model(
        load_model(EXAMPLE / "model.json"), load_system(EXAMPLE / "system.yaml")
    )
    assert [s.device for s in compiled.plan.steps if "clip" in s.operations] == ["chip"]
    np.testing.assert_allclose(compiled.run(ONES)["y"], SOFT_CLIPPED, rtol=1e-5)


def test_the_example_driver_passes_the_kit_with_a_case_of_its_own(plugins):
    description = json.loads((EXAMPLE / "model.json").read_text())
    model = load_model(description | {"outputs": ["clipped"]})
    driver = load_system(EXAMPLE / "system.yaml").driver("chip")
    result = check_driver(driver, [Case("clip", model, ONES, {"clipped": np.log(_POWERS)})])
    assert result.failures == []
    assert result.outcomes[-1].status == "passed"
    with pytest.raises(InvalidInput, match="needs expected outputs"):
        check_driver(driver, [Case("clip", model, ONES)])


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"driver": "acme", "options": {"max_element": 1}}, "did you mean 'max_elements'"),
        ({"driver": "acne"}, "device 'chip': unknown driver 'acne'; did you mean 'acme'"),
        ({"driver": "broken"}, "cannot be loaded: ModuleNotFoundError"),
    ],
)
def test_a_driver_that_cannot_start_is_named(plugins, spec, message):
    with pytest.raises(InvalidSystem, match=message):
        system_of({"name": "chip"} | spec)


@pytest.mark.parametrize(("driver", "package"), [("openvino", "openvino"), ("dask", "distributed")])
def test_a_missing_extra_says_how_to_install_it(monkeypatch, driver, package):
    monkeypatch.setattr(registry, "find_spec", lambda name: None)
    advice = f'pip install "{package}>='
    with pytest.raises(InvalidSystem) as caught:
        system_of({"name": "chip", "driver": driver})
    assert advice in str(caught.value)
    assert advice in hetplan("devices").out
    assert load_system("local").device_names[0] == "cpu"


def test_local_has_what_every_working_driver_finds(plugins):
    listed = json.loads(hetplan("devices", "--json").out)
    local = load_system("local")
    assert [found["name"] for found in listed["devices"]] == local.device_names
    assert (local.host, local.device_names[-1]) == ("cpu", "cpu#2")
    assert not any(driver.simulated for driver in local.drivers)
    assert "broken" in [each["name"] for each in listed["drivers"] if each["problem"]]


def test_a_plan_for_local_runs_later(tmp_path):
    model, plan = tmp_path / "model.onnx", tmp_path / "plan.json"
    model.write_bytes(chain(["Relu", "Neg"]).SerializeToString())
    assert hetplan("plan", model, "--system", "local", "-o", plan).status == 0
    assert hetplan("run", model, "--plan", plan).status == 0
    assert hetplan("systems", "local").out.startswith("name: local")


def test_the_command_checks_every_device_of_a_system(tmp_path):
    file = tmp_path / "system.json"
    document = system_of(
        device(ops=["Relu", "Add"]), device("bad", ["Neg"], fail="execute")
    ).document
    file.write_text(json.dumps(document))
    finished = hetplan("devices", "--check", "--system", file, "--json")
    verdicts = {each["device"]: each["ok"] for each in json.loads(finished.out)}
    assert (finished.status, verdicts) == (1, {"cpu": True, "npu": True, "bad": False})
    assert hetplan("devices", "--system", file).status == 2


class Faulty(BaseDriver):
    """Right but for one mistake, which its description names."""

    def __init__(self, spec):
        super().__init__(spec)
        self.sessions = {}

    def unsupported(self, graph, options):
        return {"nothing": "no"} if self.spec.description == "refuses a stranger" else {}

    def prepare(self, sub_model, options):
        mistake = self.spec.description
        key = tuple(sub_model.operands) if mistake == "ignores weights" else object()
        return FaultyStep(self.sessions.setdefault(key, open_session(sub_model, 1)), mistake)


class FaultyStep:
    def __init__(self, session, mistake):
        self.session, self.mistake, self.kept, self.seen = session, mistake, None, [None]

    def run(self, inputs, outputs):
        if self.mistake == "ignores buffers":
            outputs = [None] * len(outputs)
        if self.mistake == "reuses outputs" and outputs[0] is None and self.kept:
            outputs = self.kept
        if self.mistake == "copies when binding":
            if inputs[0] is not self.seen[0]:
                self.seen = [inputs[0], [value.copy() for value in inputs]]
            inputs = self.seen[1]
        if self.mistake == "narrows":
            inputs = [v.astype("f4").astype(v.dtype) for v in inputs]
        self.kept = self.session.run(inputs, outputs)
        if self.mistake == "scribbles":
            inputs[0][...] = 0
        return self.kept

    def close(self):
        pass


@pytest.mark.parametrize(
    ("mistake", "finding"),
    [
        ("ignores buffers", "did not return the array that it was given"),
        ("reuses outputs", "a later run overwrote an output"),
        ("copies when binding", "when run again on the same arrays: 'y' is wrong"),
        ("scribbles", "it wrote to an input"),
        ("narrows", "int64 keeps its digits"),
        ("narrows", "float64 keeps its digits"),
        ("ignores weights", "the same model with other weights"),
        ("refuses a stranger", "not the name of an operation"),
    ],
)
def test_the_kit_catches(mistake, finding):
    spec = DeviceSpec(name="chip", driver="faulty", ops=["Add", "MatMul"], description=mistake)
    assert any(finding in failure for failure in check_driver(Faulty(spec)).failures)


def test_refusing_everything_is_no_pass():
    assert not check_driver(system_of(device(ops=[])).driver("npu")).ok
