"""Outside the searches and `explain`'s moves, which have tests of their own, the formula's uses."""

import math

import pytest

from partitioner.plan.options import PlanOptions
from partitioner.planning.control_flow import scope
from partitioner.planning.pricing import Cost, Step, price, step_cost
from tests.partitioner.planning.brute import all_schedules, brute_force, random_problem


@pytest.mark.parametrize("seed", range(20))
def test_a_schedule_costs_what_its_steps_do(seed):
    problem = random_problem(seed, units=3)
    for schedule in all_schedules(problem):
        priced, costs = price(problem, schedule), []
        for device, units in schedule:
            read = {t for unit in units for t in problem.reads[unit]}
            written = {t for unit in units for t in problem.writes[unit]}
            leaving = {
                t for t in written if problem.is_output[t] or {*problem.consumers[t]} - {*units}
            }
            crossing = sum(problem.tensor_bytes[t] for t in read - written | leaving)
            costs.append(step_cost(problem, device, units, crossing))
        assert priced.latency_us == pytest.approx(sum(cost.time for cost in costs))
        assert priced.energy == pytest.approx(sum(cost.energy for cost in costs))


@pytest.mark.parametrize("seed", range(60))
def test_the_quick_bound_on_a_body_is_below_every_schedule(seed):
    problem = random_problem(seed)
    body = scope.Scope(None, None, problem, {}, {}, {}, None)
    for figure, objective in enumerate(("latency", "energy")):
        least = brute_force(problem, PlanOptions(objective=objective)).cost(objective)
        assert scope._least(body, figure) <= least * (1 + 1e-9) < math.inf


def test_a_step_with_nested_plans_costs_just_what_they_do():
    problem = random_problem(0, units=1, devices=1)
    priced = price(problem, [Step(0, [0])], {0: Cost(7.0, 3.0)})
    assert (priced.latency_us, priced.makespan_us, priced.period_us, priced.energy) == (7, 7, 7, 3)
