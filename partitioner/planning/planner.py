"""From a specialised graph to a verified plan."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Unpack

from partitioner.costs.roofline import control_flow_assumptions
from partitioner.driver import System
from partitioner.errors import InvalidInput
from partitioner.formats.onnx.passes.specialise import Shapes, specialise
from partitioner.graph import Graph
from partitioner.graph.rewriting import nested_graphs
from partitioner.plan import Plan
from partitioner.plan.options import PlanKeywords, PlanOptions
from partitioner.plan.refusals import Refusals
from partitioner.plan.verifier import verify_plan
from partitioner.planning.assemble import assemble
from partitioner.planning.control_flow.scope import survey
from partitioner.planning.feasibility import broken_limit, pool_of
from partitioner.planning.measured import marked, timed_steps
from partitioner.planning.pool_layout import smaller_pool_order
from partitioner.planning.pricing import Priced, crossings, overlap_waits, price, schedule_of
from partitioner.planning.solving import Solution, solve
from partitioner.planning.warm_start import Seed, seeded_schedule


def plan_model(
    model: Graph,
    system: System,
    *,
    shapes: Shapes | None = None,
    hints: Mapping[str, Sequence[int]] | None = None,
    **options: Unpack[PlanKeywords],
) -> Plan:
    """Plan a loaded model without preparing any device."""
    check_loaded(model, system)
    checked = PlanOptions(**options)
    return plan_graph(specialise(model, shapes, hints), system, checked)


def check_loaded(model: object, system: object) -> None:
    """A path or a name in their place is the commonest slip."""
    if not isinstance(model, Graph):
        raise InvalidInput(f"expected what load_model gives, not {model!r:.60}")
    if not isinstance(system, System):
        raise InvalidInput(f"expected what load_system gives, not {system!r:.60}")


def plan_graph(
    graph: Graph,
    system: System,
    options: PlanOptions,
    refusals: Refusals | None = None,
    *,
    without: Collection[str] = (),
) -> Plan:
    """`refusals` stands in for the drivers' answers about the outermost operations.

    The devices in `without` refuse everything, in bodies too, as after failing to prepare.
    """
    solution = solve(survey(graph, system, options, refusals, without), options)
    if system.measurements and not without:
        solution = _as_timed(solution, timed_steps(system.measurements, options))
    return plan_of_solution(solution, system)


def plan_of_solution(solution: Solution, system: System) -> Plan:
    plan = _written_out(solution, system)
    verify_plan(plan, solution.scope.graph, system, solution.scope.refusals)
    return marked(plan, system.measurements) if system.measurements else plan


def _as_timed(solution: Solution, seed: Seed) -> Solution:
    """A measurement of the whole outranks a sum of measured parts."""
    if not seed:
        return solution
    problem = solution.scope.problem
    priced = price(problem, seeded_schedule(problem, seed, problem.host))
    if broken_limit(problem, priced, solution.options):
        return solution
    return replace(solution, priced=priced, bodies={})


def _written_out(solution: Solution, system: System) -> Plan:
    graph, problem, options = solution.scope.graph, solution.scope.problem, solution.options
    priced = _with_smaller_pool(solution) if options.strategy == "search" else solution.priced
    plan = assemble(
        graph, system, options, problem, priced, solution.lower_bound, solution.baselines
    )
    if not any(op.bodies for op in graph.operations):
        return plan
    steps, obstacle = list(plan.steps), plan.not_runnable_reason
    for index, step in enumerate(priced.steps):
        if solved := solution.bodies.get(step.units[0]):
            # The outermost plan carries the warnings.
            quiet = replace(system, doubts=())
            bodies = {key: _written_out(body, quiet) for key, body in solved.items()}
            steps[index] = steps[index].model_copy(update={"bodies": bodies})
            for body in bodies.values():
                obstacle = obstacle or body.not_runnable_reason
    # Whether split or whole, an operation's cost rests on all that is assumed within it.
    graphs = list(nested_graphs(graph))
    assumed = [*plan.assumptions, *(each for g in graphs for each in control_flow_assumptions(g))]
    return plan.model_copy(
        update={
            "steps": steps,
            "assumptions": list(dict.fromkeys(assumed)),
            "runnable": obstacle is None,
            "not_runnable_reason": obstacle,
        }
    )


def _with_smaller_pool(solution: Solution) -> Priced:
    """Among orders of the same steps that cost the same, prefer the one with the smaller pool."""
    problem, priced, objective = solution.scope.problem, solution.priced, solution.options.objective
    # Only a makespan depends on the order, and only on the order within each device.
    if objective == "makespan":
        must_follow = overlap_waits(priced)
    else:
        must_follow = [list(step.depends_on) for step in priced.steps]
    order = smaller_pool_order(list(crossings(problem, priced).values()), must_follow)
    if order == list(range(len(order))):
        return priced
    steps = schedule_of(priced)
    reordered = price(problem, [steps[index] for index in order], solution.nested_costs)
    return min(priced, reordered, key=lambda each: pool_of(problem, each, objective).size)
