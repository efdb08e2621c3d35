import pytest

from hetplan import load_costs, load_model, load_system, with_costs
from partitioner.planning import PlanningContext, make_plan
from tests.support import HOST, device

MODEL = {
    "operands": [{"name": name, "dtype": "float32", "shape": [4]} for name in "xty"],
    "operations": [
        {"name": "a", "type": "Relu", "inputs": ["x"], "outputs": ["t"], "cost_us": 100},
        {
            "name": "b",
            "type": "Neg",
            "inputs": ["t"],
            "outputs": ["y"],
            "cost_us": {"cpu": 200, "npu": 7},
        },
    ],
    "inputs": ["x"],
    "outputs": ["y"],
}
NPU = device(performance={"float32": {"time": 0.5, "energy": 0.25}})
SYSTEM = {"name": "board", "host": "cpu", "devices": [HOST, NPU]}


def figures(context):
    return [(each.time, each.energy) for each in context.costs.operation_costs(context.graph)]


def test_a_stated_time_outranks_the_ratio_but_leaves_the_energy():
    context = PlanningContext.new(load_model(MODEL), load_system(SYSTEM))
    assert figures(context) == [([100, 200], [100, 200]), ([50, 7], [25, 50])]


def test_measurements_change_the_costs_and_neither_the_graph_nor_the_drivers():
    model, system = load_model(MODEL), load_system(SYSTEM)
    costs = {
        "format_version": 1,
        "model": {"name": model.name, "sha256": model.sha256, "shapes": {"x": [4]}},
        "system": {"name": system.name, "sha256": system.sha256},
        "devices": {"cpu": {"overhead": {"launch_us": 3}, "operations_us": {"a": 40}}},
    }
    measured = with_costs(system, load_costs(costs))
    context = PlanningContext.new(model, measured, strategy="host")
    # The other device's ratios apply to what the host was measured to take.
    assert figures(context) == [([40, 200], [40, 200]), ([20, 7], [10, 50])]
    assert make_plan(context).cost == pytest.approx(3 + 40 + 200)
    assert context.graph.operations == model.operations
    assert measured.drivers == system.drivers
    assert (measured.performance("cpu").launch_us, system.performance("cpu").launch_us) == (3, 10)
