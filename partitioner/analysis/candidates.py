"""Which changes are worth planning with, and how much each promises."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from partitioner.analysis.changes import Change, Waiver
from partitioner.driver import System
from partitioner.planning.control_flow.scope import Scope
from partitioner.planning.search.orders import connected_components
from partitioner.planning.solution import Solution

_MOST_IN_A_BUNDLE = 4


def scopes_within(scope: Scope) -> Iterator[Scope]:
    yield scope
    for unit, bodies in scope.bodies.items():
        for body in bodies.values() if unit not in scope.obstacles else ():
            yield from scopes_within(body)


def needs(scope: Scope, device: int) -> Mapping[int, frozenset[Waiver]]:
    """By unit that the device refuses: what would have to be waived. Absent if that cannot be."""
    found, refused = {}, scope.refusals[device]
    for unit, names in enumerate(scope.problem.members):
        rules = [(rule, name) for name in names for rule in refused.get(name, ())]
        # A device's speed in a class that it lacks is not ours to invent.
        if rules and all(rule.rule not in ("pin", "class", "body") for rule, _ in rules):
            found[unit] = frozenset(Waiver.of(r, scope.graph.by_name[name]) for r, name in rules)
    return found


def support_changes(solution: Solution) -> Mapping[Change, float]:
    """Each with a rough figure, as a share of the latency, for what is at stake.

    Beside single rules, there are those that one operation needs at once, those that a connected
    stretch of refused operations needs, and all of a device's.
    """
    stakes: dict[Change, float] = {}
    total = solution.priced.latency_us or 1.0
    for device, terms in enumerate(solution.scope.problem.devices):
        freed: Counter[frozenset[Waiver]] = Counter()
        bundles: dict[frozenset[Waiver], None] = {}
        for scope in scopes_within(solution.scope):
            problem, wanted = scope.problem, needs(scope, device)
            for unit, waivers in wanted.items():
                at_best = min(problem.time[unit])
                crossing = sum(problem.tensor_bytes[tensor] for tensor in problem.writes[unit])
                stake = (at_best if at_best < math.inf else 0.0) + crossing * terms.us_per_byte
                freed[waivers] += stake + terms.launch_us / 10  # type: ignore[assignment]
            edges = ((u, v) for u in wanted for v in problem.predecessors[u] if v in wanted)
            stretch_of = connected_components(problem.unit_count, edges)
            stretches: dict[int, frozenset[Waiver]] = defaultdict(frozenset)
            for unit, waivers in wanted.items():
                stretches[stretch_of[unit]] |= waivers
            bundles |= dict.fromkeys(stretches.values())
        for waivers in [*freed, *bundles]:
            if len(waivers) <= _MOST_IN_A_BUNDLE:
                stake = sum(each for needed, each in freed.items() if needed <= waivers)
                # A single change is the more useful answer.
                stakes[Change.waiving(terms.name, waivers)] = stake / total / len(waivers) ** 2
        if len(everything := frozenset().union(*freed)) > 1:
            stakes[Change.waiving(terms.name, everything)] = math.inf
    return stakes


def other_changes(solution: Solution, system: System) -> Iterator[Change]:
    scope, options = solution.scope, solution.options
    graph, scopes = scope.graph, list(scopes_within(scope))
    inputs = [graph.operands[name] for name in graph.inputs]
    if any(operand.kind == "tensor" and operand.static_shape is None for operand in inputs):
        yield Change("shapes")
    speeds = [system.performance(name) for name in system.device_names]
    if not options.relaxed and any("relaxed" in (each.classes or ()) for each in speeds):
        yield Change("fp16", options={"relaxed": True})
    if options.pins:
        yield Change("pins", options={"pins": {}})
    if options.pool_limit is not None:
        yield Change("pool", options={"pool_limit": None})
    for device, (name, speed) in enumerate(zip(system.device_names, speeds, strict=True)):
        if all(row[device] == math.inf for each in scopes for row in each.problem.time):
            continue
        constants = sum(scope.problem.weight_bytes) * scope.problem.devices[device].weight_copies
        if speed.memory_bytes is not None and speed.memory_bytes < constants:
            yield Change("memory", name, performance={"memory_bytes": None})
        if speed.capacity_bytes is not None:
            yield Change("capacity", name, performance={"capacity_bytes": None})
        if speed.max_steps is not None:
            yield Change("steps", name, performance={"max_steps": None})
        if speed.transfer_gb_s:
            yield Change("link", name, performance={"transfer_gb_s": 2 * speed.transfer_gb_s})
        if speed.launch_us and name != system.host:
            yield Change("launch", name, performance={"launch_us": speed.launch_us / 2})
