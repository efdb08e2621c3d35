"""From a model to a verified plan. `plan_model` reads in the order in which things happen."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

from partitioner.collector import collecting_rarely
from partitioner.costs.compiler import compiler_of
from partitioner.driver import System
from partitioner.errors import NoPlan
from partitioner.formats import DEFAULT_LIMITS, ModelLimits, Shapes
from partitioner.graph import Graph
from partitioner.plan import Plan
from partitioner.plan.options import PlanKeywords, PlanOptions
from partitioner.plan.verifier import verify_plan
from partitioner.planning.assemble import assemble
from partitioner.planning.baselines import baselines_of
from partitioner.planning.compiled_plans import priced_whole
from partitioner.planning.context import Hints, PlanningContext
from partitioner.planning.control_flow.nested import with_virtual_device
from partitioner.planning.control_flow.scope import Scope, build_scope
from partitioner.planning.control_flow.splitting import NestedSearch
from partitioner.planning.generation import with_generation
from partitioner.planning.pricing import price
from partitioner.planning.problem import DeviceTerms
from partitioner.planning.search.bounds import lower_bound
from partitioner.planning.search.diagnosis import deadline_raised
from partitioner.planning.search.dispatch import search
from partitioner.planning.solution import Solution
from partitioner.planning.state_ties import with_best_ties
from partitioner.planning.step_support import with_step_refusals
from partitioner.planning.timed_plan import as_timed, marked
from partitioner.planning.warm_start import Seed, seeded_schedule


def plan_model(
    model: Graph,
    system: System,
    *,
    shapes: Shapes | None = None,
    hints: Hints | None = None,
    limits: ModelLimits = DEFAULT_LIMITS,
    **options: Unpack[PlanKeywords],
) -> Plan:
    """Plan a loaded model without preparing any device."""
    return make_plan(PlanningContext.new(model, system, shapes, hints, limits, **options))


def make_plan(context: PlanningContext) -> Plan:
    """Reduce the graph to a problem of costs and sizes, solve that, and write the steps out."""
    return settled_plan(context)[1]


def settled_plan(context: PlanningContext) -> tuple[PlanningContext, Plan]:
    """With the context that the plan holds in."""
    try:
        return with_best_ties(context, _settled)
    except NoPlan as cause:
        if not (tokens := context.options.context) or "capacity_bytes" not in str(cause):
            raise
        raise NoPlan(f"{cause}. A context of fewer than {tokens:,} tokens needs less") from cause


def knowing_step_refusals(context: PlanningContext) -> PlanningContext:
    """With what devices refuse once it is cut from its neighbours, which no plan records.

    An analysis would otherwise offer moves that planning has tried, and seen refused.
    """
    judging = (getattr(each, "judges_by_neighbours", False) for each in context.system.drivers)
    if context.refused_in_steps or not any(judging):
        return context
    try:
        found = _settled(replace(context, options=replace(context.options, progress=None)))[0]
    except NoPlan:
        return context
    placed = context.stored_placement
    refused = {
        device: {name: rules for name, rules in each.items() if placed.get(name) != device}
        for device, each in found.refused_in_steps.items()
    }
    return replace(context, refused_in_steps=refused) if refused else context


@collecting_rarely()
def _settled(context: PlanningContext) -> tuple[PlanningContext, Plan]:
    while True:
        plan = verified_plan(_solved(build_scope(context), context.options))
        if (stricter := with_step_refusals(context, plan)) is None:
            return context, with_generation(context, plan)
        context = stricter


def _solved(scope: Scope, options: PlanOptions) -> Solution:
    try:
        return as_compiled(as_timed(solve(scope, options)))
    except NoPlan:
        compiler = compiler_of(scope.context.system, scope.graph)
        if not compiler or options.deadline_us is None or options.strategy != "search":
            raise
    # Sums of cycles err either way, so the fastest plan, compiled whole, decides a deadline.
    free = replace(options, deadline_us=None)
    fastest = priced_whole(solve(scope, replace(free, objective="latency")), compiler).priced
    if fastest.latency_us > options.deadline_us:
        raise NoPlan(
            f"no plan that {compiler.compiler} compiled meets the deadline. To get one, raise "
            + deadline_raised(options.deadline_us, fastest.latency_us)
        )
    return priced_whole(replace(solve(scope, free), options=options, priced=fastest), compiler)


def as_compiled(solution: Solution) -> Solution:
    """Where a vendor's compiler takes the whole model, it has the last word."""
    compiler = compiler_of(solution.scope.context.system, solution.scope.graph)
    return priced_whole(solution, compiler) if compiler else solution


def solve(
    scope: Scope,
    options: PlanOptions,
    seeds: Sequence[Seed] = (),
    room: Sequence[DeviceTerms] | None = None,
    *,
    with_baselines: bool = True,
) -> Solution:
    """The search also starts from `seeds`. `room` is what other plans left of the limits.

    A search whose result is never written out as a plan can do without the baselines.
    """
    problem = scope.problem if room is None else scope.problem.with_costs(devices=room)
    schedules, baselines = (
        baselines_of(problem, options, scope.stranded) if with_baselines else ({}, {})
    )
    if options.strategy != "search":
        if not baselines[options.strategy].feasible:
            raise NoPlan(
                f"the {options.strategy} strategy gives no valid plan: "
                f"{baselines[options.strategy].reason}. Try the search strategy"
            )
        bound = lower_bound(with_virtual_device(problem, scope.nested_bounds), options)
        return Solution(scope, options, schedules[options.strategy], bound, baselines)

    starts = list(schedules.values())
    if not scope.stranded:
        starts += [price(problem, seeded_schedule(problem, seed, problem.host)) for seed in seeds]
    if not scope.nested_bounds:
        outcome = search(problem, options, starts)
        return Solution(scope, options, outcome.priced, outcome.lower_bound, baselines)

    # Some branch or loop may gain from plans for its bodies, each solved as this graph is.
    def solve_body(body: Scope, its_options: PlanOptions, left: Sequence[DeviceTerms]) -> Solution:
        return solve(body, its_options, seeds, left)

    return NestedSearch(scope, problem, options, seeds, baselines, solve_body).best(starts)


def verified_plan(solution: Solution) -> Plan:
    context, plan = solution.scope.context, assemble(solution)
    verify_plan(plan, context.graph, context.costs, context.refusals)
    measurements = context.system.measurements
    return marked(plan, measurements) if measurements else plan
