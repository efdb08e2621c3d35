import json
import re

import pytest

from app.web.assets import assets
from devices import load_system
from partitioner import load_model, plan_model
from tests.app.web.cases import BOARD, sandwich, view_of
from tests.support import branching, hetplan


def viewed(model, system, **options):
    graph, system = load_model(json.dumps(model).encode()), load_system(system)
    return view_of(graph, system, plan_model(graph, system, **options))


def test_each_device_has_its_operations_and_its_time():
    cpu, npu = viewed(sandwich(), BOARD).devices
    assert (cpu.operations, cpu.time_us, cpu.simulated) == (1, pytest.approx(60), False)
    assert (npu.operations, npu.time_us, npu.simulated) == (2, pytest.approx(4200), True)


def test_an_if_is_shared_out_like_its_dearer_branch():
    view = viewed(*branching())
    (step,) = view.plan.steps
    on_npu = [s.estimate.time_us for s in step.bodies["then_branch"].steps if s.device == "npu"]
    cpu, npu = view.devices
    assert (cpu.operations, npu.operations) == (3, 2)
    assert npu.time_us == pytest.approx(sum(on_npu))
    assert view.hops_us == pytest.approx(20 + 10 + 20)
    assert cpu.time_us + npu.time_us == pytest.approx(view.plan.estimate.latency_us)


@pytest.mark.parametrize("strategy", ["search", "host"])
def test_an_operation_in_a_body_finds_its_tensors_there(strategy):
    view = viewed(*branching(), strategy=strategy)
    (cube,) = [op for op in view.operations if op.name == "cube"]
    graph = view.graphs[cube.graph]
    assert (graph.operation, graph.attribute) == ("choice", "then_branch")
    sizes = {tensor.name: tensor.bytes for tensor in graph.tensors}
    assert [sizes[name] for name in cube.inputs + cube.outputs] == [512 * 512 * 4] * 3


def test_the_modules_keep_to_what_a_report_can_hold():
    for name, text in assets().items():
        if name.endswith(".js"):
            assert not re.search("</script|<!--", text, re.IGNORECASE), name
            for line in re.findall("^(?:import|export).*", text, re.MULTILINE):
                assert re.match(r'import \{($|[\w, ]+\} from "\./)|export (?!default|let|\{)', line)


def test_a_report_that_cannot_be_written_is_refused_before_planning(tmp_path):
    model = tmp_path / "model.json"
    model.write_text("not read")
    assert "no folder" in hetplan("plan", model, "--html", tmp_path / "a/report.html").err
    assert hetplan("plan", model, "--html", model).status == 2
    assert model.read_text() == "not read"
