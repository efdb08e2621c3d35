"""The plans worth timing whole, their timing, and the choice among them."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from itertools import repeat

from partitioner.driver import System, Value
from partitioner.errors import HetplanError, NoPlan
from partitioner.graph import Graph
from partitioner.plan import Plan
from partitioner.plan.options import PlanOptions, Progress
from partitioner.planning.context import PlanningContext
from partitioner.planning.control_flow.scope import Scope
from partitioner.planning.feasibility import broken_limit
from partitioner.planning.planner import solve, verified_plan
from partitioner.planning.pricing import Schedule, price, schedule_of
from partitioner.planning.solution import Solution
from partitioner.runtime.compiled import CompiledModel
from partitioner.runtime.compiling import prepare_steps
from partitioner.runtime.devices.cache import PreparedCache
from partitioner.runtime.program import Program
from partitioner.runtime.run_settings import RunSettings
from partitioner.tuning.segments import device_first, holds
from partitioner.tuning.timing import TurnTiming, time_in_turns

# Cuts break fusions, which no launch time shows. One search is told that each costs this share of
# the whole, so that it cuts only for a large gain.
_CAUTIOUS_CUT = 0.02
# Requests in the stream by which a period is timed, for each device in the system.
_STREAMED = 8
# However steady the turns were, a smaller lead may not be there on the next run.
_LEAST_LEAD = 0.01


@dataclass(frozen=True)
class Finalist:
    label: str
    plan: Plan
    # Whether only a search would propose it.
    searched: bool
    timing: TurnTiming | None = None
    # Why there is no timing.
    untimed: str | None = None

    @property
    def devices(self) -> list[str]:
        return list(dict.fromkeys(self.plan.placement.values()))

    @property
    def measured_us(self) -> float:
        return self.timing.us if self.timing else math.inf

    def beats(self, other: Finalist) -> bool:
        """By more than the noise of the two."""
        if self.timing is None or other.timing is None:
            return self.timing is not None
        lead = max(_LEAST_LEAD, self.timing.noise + other.timing.noise)
        return self.timing.us * (1 + lead) < other.timing.us


def choose_finalists(scope: Scope, options: PlanOptions) -> list[Finalist]:
    best = solve(scope, options)
    found: dict[object, Finalist] = {}
    for label, searched, schedule in _schedules(best):
        priced = price(scope.problem, schedule)
        key = tuple((step.device, frozenset(step.units)) for step in schedule)
        if key not in found and not broken_limit(scope.problem, priced, options):
            plan = verified_plan(replace(best, priced=priced))
            found[key] = Finalist(label, plan, searched)
    return list(found.values())


def _schedules(best: Solution) -> Iterator[tuple[str, bool, Schedule]]:
    scope, problem, system = best.scope, best.scope.problem, best.scope.context.system
    real = [index for index, driver in enumerate(system.drivers) if not driver.simulated]
    if all(any(row[device] < math.inf for device in real) for row in problem.time):
        for device in sorted(real, key=lambda device: device != problem.host):
            schedule, name = (
                device_first(problem, device, [problem.host, *real]),
                system.device_names[device],
            )
            used = {step.device for step in schedule}
            if device in used or not schedule:
                yield f"all on {name}" if len(used) < 2 else f"most on {name}", False, schedule
    yield "searched", True, schedule_of(best.priced)
    if len(best.priced.steps) > 1:
        extra = _CAUTIOUS_CUT * best.cost
        dearer = [replace(terms, launch_us=terms.launch_us + extra) for terms in problem.devices]
        with suppress(NoPlan):
            cautious = solve(scope, replace(best.options, progress=None), room=dearer)
            yield "searched, fewer cuts", True, schedule_of(cautious.priced)


def timed(
    finalists: Sequence[Finalist],
    context: PlanningContext,
    inputs: Mapping[str, Value],
    seconds: float,
    progress: Progress | None,
) -> list[Finalist]:
    """The same finalists, each with its timing or the reason for having none."""
    results = list(finalists)
    settings = RunSettings(fallback=False, cache=PreparedCache(max_idle=0))
    requests = _STREAMED * len(context.system.drivers)
    for group in _groups(finalists, context.graph, context.system):
        jobs, reasons = {}, {}
        with ExitStack() as stack:
            for index in group:
                plan = finalists[index].plan
                if simulated := set(finalists[index].devices) & set(plan.system.simulated):
                    reasons[index] = f"{', '.join(sorted(simulated))} is simulated"
                    continue
                try:
                    program = Program(context, plan, settings)
                    prepare_steps(program)
                except HetplanError as error:
                    reasons[index] = str(error)
                    continue
                compiled = stack.enter_context(CompiledModel(program))
                jobs[index] = _job(compiled, inputs, requests)
            timings, failures = time_in_turns(jobs, seconds * len(group), progress, race=True)
        for index, timing in timings.items():
            runs = requests if finalists[index].plan.objective == "throughput" else 1
            results[index] = replace(finalists[index], timing=replace(timing, us=timing.us / runs))
        for index, reason in (reasons | failures).items():
            results[index] = replace(finalists[index], untimed=reason)
    return results


def fastest(finalists: Sequence[Finalist]) -> Finalist:
    """A searched plan wins only by more than the noise."""
    best = min(finalists, key=lambda each: each.measured_us)
    plain = min((f for f in finalists if not f.searched), key=lambda f: f.measured_us, default=best)
    return best if best.beats(plain) else plain


def _job(
    compiled: CompiledModel, inputs: Mapping[str, Value], requests: int
) -> Callable[[], object]:
    if compiled.plan.objective == "throughput":
        return lambda: deque(compiled.stream(repeat(inputs, requests)), maxlen=0)
    return lambda: compiled.run(inputs)


def _groups(finalists: Sequence[Finalist], graph: Graph, system: System) -> list[Sequence[int]]:
    """All take turns, unless some device could not hold all their weights at once."""
    indexes = range(len(finalists))
    for driver in system.drivers:
        limits = driver.performance
        if driver.simulated or (limits.memory_bytes is None and limits.capacity_bytes is None):
            continue
        steps = [s for each in finalists for s in each.plan.steps if s.device == driver.name]
        constants = sum(graph.segment(s.operations).constant_bytes for s in steps)
        if not holds(limits, constants, max((s.peak_bytes for s in steps), default=0)):
            return [[index] for index in indexes]
    return [indexes]
