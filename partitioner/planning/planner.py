"""From a specialised graph to a verified plan."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Unpack

from partitioner.driver import Refusal, System
from partitioner.errors import NoPlan
from partitioner.formats.specialise import Shapes, specialise
from partitioner.graph import Graph
from partitioner.planning.assemble import assemble, estimate_of
from partitioner.planning.baselines import baseline_steps
from partitioner.planning.bounds import lower_bound
from partitioner.planning.cost import Priced, Step, crossings, overlap_waits, price
from partitioner.planning.limits import broken_limit, pool_of
from partitioner.planning.options import BASELINES, PlanKeywords, PlanOptions
from partitioner.planning.plan import Baseline, Plan
from partitioner.planning.pool import smaller_pool_order
from partitioner.planning.problem import Problem, build_problem
from partitioner.planning.search import search
from partitioner.planning.support import Refusals, ask_drivers
from partitioner.planning.verifier import verify_plan


def plan_model(
    model: Graph,
    system: System,
    *,
    shapes: Shapes | None = None,
    hints: Mapping[str, Sequence[int]] | None = None,
    **options: Unpack[PlanKeywords],
) -> Plan:
    """Plan a loaded model without preparing any device."""
    checked = PlanOptions(**options)
    return plan_graph(specialise(model, shapes, hints), system, checked)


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
    if refusals is None:
        refusals = ask_drivers(graph, system, options)
    refusals = _leaving_out(without, graph, system, refusals)
    problem = build_problem(graph, system, refusals, options.relaxed)
    schedules, baselines = _baselines(problem, options)
    if options.strategy == "search":
        outcome = search(problem, options, list(schedules.values()))
        priced, bound = _with_smaller_pool(problem, outcome.priced, options), outcome.lower_bound
    elif baselines[options.strategy].feasible:
        priced, bound = schedules[options.strategy], lower_bound(problem, options)
    else:
        raise NoPlan(
            f"the {options.strategy} strategy gives no valid plan: "
            f"{baselines[options.strategy].reason}. Try the search strategy"
        )
    plan = assemble(graph, system, options, problem, priced, bound, baselines)
    verify_plan(plan, graph, system, refusals)
    return plan


def _leaving_out(
    without: Collection[str], graph: Graph, system: System, refusals: Refusals
) -> Refusals:
    left_out = Refusal("driver", "was left out of planning")
    return [
        {name: [*refused.get(name, ()), left_out] for name in graph.by_name}
        if device in without
        else refused
        for device, refused in zip(system.device_names, refusals, strict=True)
    ]


def _baselines(
    problem: Problem, options: PlanOptions
) -> tuple[dict[str, Priced], dict[str, Baseline]]:
    schedules, records = {}, {}
    for strategy in BASELINES:
        try:
            priced = price(problem, baseline_steps(problem, strategy, options.objective))
        except NoPlan as error:
            records[strategy] = Baseline(feasible=False, reason=str(error))
            continue
        reason = broken_limit(problem, priced, options)
        schedules[strategy] = priced
        records[strategy] = Baseline(
            feasible=reason is None,
            reason=reason,
            cost=priced.cost(options.objective),
            steps=len(priced.steps),
            estimate=estimate_of(priced),
        )
    return schedules, records


def _with_smaller_pool(problem: Problem, priced: Priced, options: PlanOptions) -> Priced:
    """Among orders of the same steps that cost the same, prefer the one with the smaller pool."""
    # Only a makespan depends on the order, and only on the order within each device.
    if options.objective == "makespan":
        must_follow = overlap_waits(priced)
    else:
        must_follow = [list(step.depends_on) for step in priced.steps]
    order = smaller_pool_order(list(crossings(problem, priced).values()), must_follow)
    if order == list(range(len(order))):
        return priced
    steps = [priced.steps[index] for index in order]
    reordered = price(problem, [Step(step.device, step.units) for step in steps])
    return min(priced, reordered, key=lambda p: pool_of(problem, p, options.objective).size)
