"""explain's verdicts under limits, held to pinning the move and planning again."""

import math
import random
import re

import pytest

from partitioner import advise, explain, load_model, plan_model
from partitioner.analysis import alternatives
from partitioner.analysis import what_if as trials
from partitioner.errors import NoPlan
from partitioner.plan.options import OBJECTIVES
from partitioner.planning.feasibility import pool_of
from partitioner.planning.planner import solve
from tests.partitioner.analysis.test_explaining import explained, priced_chain
from tests.partitioner.planning.control_flow.test_nested import (
    NPU,
    body,
    branch,
    loop,
    model_of,
    op,
)
from tests.support import HOST, device, system_of

TYPES = ["Relu", "Neg", "Tanh"]


def random_graph(rng):
    def tensor(name):
        return {"name": name, "dtype": "float32", "shape": [rng.choice([16, 64, 256])]}

    count = rng.randint(2, 6)
    weight = {"dtype": "uint8", "shape": [100], "constant": True}
    operations = [
        {
            "name": f"o{i}",
            "type": rng.choice(TYPES),
            "inputs": [*{f"t{rng.randint(max(i - 2, 0), i)}": 0 for _ in "ab"}, f"w{i // 2}"],
            "outputs": [f"t{i + 1}"],
            "cost_us": rng.choice([5, 40, 300]),
        }
        for i in range(count)
    ]
    read = {name for each in operations for name in each["inputs"]}
    written = [f"t{i + 1}" for i in range(count)]
    operands = [*map(tensor, ["t0", *written]), *({"name": f"w{i}", **weight} for i in range(3))]
    outputs = [name for name in written if name not in read]
    return load_model(
        {"operands": operands, "operations": operations, "inputs": ["t0"], "outputs": outputs}
    )


def random_bodies(rng):
    def chain(prefix, source):
        names = [f"{prefix}{i}" for i in range(rng.randint(1, 3))]
        sources = [source, *(f"{name}_out" for name in names)]
        return [
            op(n, rng.choice(TYPES), s, rng.choice([5, 300]))
            for n, s in zip(names, sources, strict=False)
        ]

    if rng.random() < 0.5:
        middle = loop("m", "first_out", *chain("a", "m_carried"))
    else:
        middle = branch("m", body(*chain("a", "first_out")), body(*chain("b", "first_out")))
    return model_of(op("first", "Neg", "x", 5), middle, op("last", "Neg", "m_out", 5))


def random_case(seed, model_from):
    """A plan under limits that are near to what it needs."""
    rng = random.Random(seed)
    model = model_from(rng)

    def limits():
        choices = {"max_steps": rng.randint(1, 3), "memory_bytes": rng.choice([100, 200])}
        return {name: value for name, value in choices.items() if rng.random() < 0.3}

    accelerators = [
        device(
            name,
            rng.sample(TYPES, 2),
            launch_us=rng.choice([0, 20, 100]),
            performance={"float32": {"time": rng.choice([0.1, 2]), "energy": 0.2}},
            **limits(),
        )
        for name in ("npu", "gpu")[: rng.randint(1, 2)]
    ]
    steps = {"max_steps": rng.randint(1, 4)} if rng.random() < 0.2 else {}
    system = system_of(*accelerators, host=HOST | steps)
    options = {"objective": rng.choice(list(OBJECTIVES))}
    if rng.random() < 0.4:
        fastest = plan_model(model, system).cost
        options = {"deadline_us": fastest * rng.choice([1, 1.1, 1.5])}
    elif rng.random() < 0.8:
        options["pool_limit"] = rng.choice([0, 64, 256, 512, 1024])
    return model, system, options


def moves_and_replans(seed, model_from):
    """Each move that no device refuses, with the plan for that very placement if there is one."""
    model, system, options = random_case(seed, model_from)
    plan = plan_model(model, system, **options)
    reasons = explain(model, system, plan).operations
    placement = {each.name: each.device for each in reasons if each.type not in ("If", "Loop")}
    for each in (each for each in reasons if each.name in placement):
        for other in (other for other in each.alternatives if other.verdict != "refused"):
            pins = placement | {each.name: other.device}
            try:
                yield plan, other, plan_model(model, system, pins=pins, effort=0.1, **options)
            except NoPlan:
                yield plan, other, None


@pytest.mark.parametrize(("model_from", "seeds"), [(random_graph, 50), (random_bodies, 25)])
def test_a_move_is_over_a_limit_exactly_when_pinning_it_leaves_no_plan(model_from, seeds):
    seen = set()
    for seed in range(seeds):
        for plan, other, pinned in moves_and_replans(seed, model_from):
            assert (other.verdict == "over_limit") == (pinned is None), (seed, other)
            if pinned and model_from is random_graph:
                assert pinned.cost <= plan.cost + other.change + 1e-6, (seed, other)
            seen |= {other.verdict, *re.findall("max_steps|memory|deadline|pool", other.reason)}
    assert seen >= {"costlier", "over_limit", "max_steps", "deadline", "pool"}
    assert "memory" in seen or model_from is random_bodies


def test_a_costlier_move_that_breaks_the_pool_limit_is_over_it():
    model = priced_chain(*[("Relu", 10)] * 60)
    _, reasons = explained(model, system_of(device(launch_us=1000)), pool_limit=0)
    others = [each.alternatives[0] for each in reasons.values()]
    assert {(other.verdict, other.change > 0) for other in others} == {("over_limit", True)}


def test_a_pool_that_was_not_worked_out_gives_no_verdict(monkeypatch):
    monkeypatch.setattr(alternatives, "_UNITS_TO_PRICE_AGAIN", 0)
    model = priced_chain(("Relu", 10), ("Neg", 10))
    _, reasons = explained(model, system_of(NPU), pool_limit=0)
    assert reasons["o0"].alternatives[0].verdict == "not_timed"


def test_a_move_in_a_loop_counts_against_the_deadline_on_every_trip():
    model = model_of(loop("l", "x", op("a", "Relu", "l_carried", 5)))
    system = system_of(NPU)
    for deadline_us, verdict in (102, "over_limit"), (103, "costlier"):  # 5 × (20 + 0.5)
        _, reasons = explained(model, system, deadline_us=deadline_us)
        assert reasons["a"].alternatives[0].verdict == verdict


@pytest.mark.parametrize("model_from", [random_graph, random_bodies])
def test_advice_keeps_every_limit_that_it_does_not_lift(model_from, monkeypatch):
    verified = []

    def verifying(scope, options, seeds, **how):
        solution = solve(scope, options, seeds, **how)
        verified.append((solution, asked))
        return solution

    monkeypatch.setattr(trials, "solve", verifying)
    for seed in range(6):
        model, system, asked = random_case(seed, model_from)
        advise(model, system, plan_model(model, system, **asked))
    assert verified
    for solution, asked in verified:
        problem, limit = solution.scope.problem, solution.options.pool_limit
        assert solution.priced.latency_us <= asked.get("deadline_us", math.inf) + 1e-6
        if limit is not None:
            assert pool_of(problem, solution.priced, solution.options.objective).size <= limit
        for index, terms in enumerate(problem.devices):
            assert solution.usage.steps[index] <= (terms.max_steps or math.inf)
            assert solution.usage.held[index].constant_bytes <= (terms.memory_bytes or math.inf)
