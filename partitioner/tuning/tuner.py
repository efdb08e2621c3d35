"""Measure, plan, time the finalists whole, and keep the fastest."""

from __future__ import annotations

import math
import os
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

from partitioner.driver import System, Value
from partitioner.errors import DeviceFailed, InvalidInput, InvalidSystem, NoPlan, NotRunnable
from partitioner.formats import Shapes
from partitioner.graph import Graph, format_shape
from partitioner.plan import Plan
from partitioner.plan.options import PlanKeywords, PlanOptions, during, share_of
from partitioner.planning.context import PlanningContext
from partitioner.planning.control_flow.scope import Scope, build_scope
from partitioner.planning.planner import solve, verified_plan
from partitioner.planning.timed_plan import marked
from partitioner.runtime.arguments import checked_inputs
from partitioner.runtime.samples import seeded_inputs
from partitioner.tuning.cost_file import (
    Costs,
    DeviceCosts,
    Fastest,
    FastestStep,
    costs_for,
    with_costs,
)
from partitioner.tuning.finalists import Finalist, choose_finalists, fastest, timed
from partitioner.tuning.operations import measure_devices

DEFAULT_SECONDS = 2.0


@dataclass(frozen=True)
class Tuning:
    costs: Costs
    finalists: Sequence[Finalist]
    kept: Finalist

    @property
    def plan(self) -> Plan:
        return self.kept.plan

    @property
    def best_unsplit(self) -> Finalist | None:
        alone = [each for each in self.finalists if each.timing and len(each.devices) == 1]
        return min(alone, key=lambda each: each.measured_us, default=None)

    @property
    def mixed_speedup(self) -> float | None:
        """Over the fastest unsplit device, if a mixed plan was measured to win beyond the noise."""
        rival = self.best_unsplit
        if rival and len(self.kept.devices) > 1 and self.kept.beats(rival):
            return rival.measured_us / self.kept.measured_us
        return None

    def to_dict(self) -> dict[str, Any]:
        return {
            "plan": self.plan.to_dict(),
            "mixed_speedup": self.mixed_speedup,
            "finalists": [
                {
                    "label": each.label,
                    "devices": each.devices,
                    "steps": len(each.plan.steps),
                    "predicted_us": each.plan.cost,
                    "measured_us": each.timing and each.timing.us,
                    "noise": each.timing and each.timing.noise,
                    "untimed": each.untimed,
                    "kept": each is self.kept,
                }
                for each in self.finalists
            ],
            "costs": self.costs.model_dump(mode="json", exclude_none=True),
        }


def check_tunable(options: PlanOptions, seconds: float) -> None:
    if options.objective == "energy":
        raise InvalidInput(
            "tuning measures time, not energy; tune for latency, then plan for energy or a "
            "deadline with the costs"
        )
    if options.strategy != "search":
        raise InvalidInput("tuning compares plans, and cannot go with a strategy")
    if not 0 < seconds < math.inf:
        raise InvalidInput(f"the seconds to measure for must be above 0: {seconds}")


def tune(
    model: Graph,
    system: System,
    inputs: Mapping[str, Value] | None = None,
    *,
    shapes: Shapes | None = None,
    hints: Mapping[str, Sequence[int]] | None = None,
    seconds: float = DEFAULT_SECONDS,
    **options: Unpack[PlanKeywords],
) -> Tuning:
    """Without `inputs`, seeded ones are made at `shapes`.

    Each device, and then each finalist, is timed for about `seconds`, and for at least five turns.
    """
    checked = PlanOptions(**options)
    check_tunable(checked, seconds)
    if inputs is not None and shapes:
        raise InvalidInput("the inputs have their own shapes, and cannot go with `shapes`")
    if checked.context:
        raise InvalidInput(
            "tuning measures one size, and cannot go with a context; calibrate instead"
        )
    if system.measurements:
        raise InvalidInput("tuning makes costs, and cannot go with costs that were made before")
    if system.driver(system.host).simulated:
        raise InvalidSystem(f"the host of {system.name!r} is simulated, so it cannot be measured")
    progress, options["progress"] = checked.progress, None
    if inputs is None:
        graph = PlanningContext.new(model, system, shapes, hints, **options).graph
        for name in graph.ranges:
            raise InvalidInput(
                f"tuning measures one size, and {name!r} is "
                f"{format_shape(graph.input_shapes[name])}; give every input one shape, or "
                "calibrate the devices, which serves all sizes"
            )
        inputs = seeded_inputs(graph)
    values = checked_inputs(model, inputs)
    shapes = {name: getattr(value, "shape", None) for name, value in values.items()}
    context = PlanningContext.new(model, system, shapes, hints, **options)

    scope = build_scope(context)
    reference = _reference_plan(scope)
    devices = measure_devices(scope, reference, values, seconds, share_of(progress, 0, 0.45))
    costs = _costs(context.graph, system, checked.relaxed, devices)

    measured = build_scope(replace(context, system=with_costs(system, costs)))
    finalists = choose_finalists(measured, during(checked, 0.45, 0.5))
    finalists = timed(finalists, context, values, seconds, share_of(progress, 0.5, 1))
    return _decided(costs, finalists, system)


def _reference_plan(scope: Scope) -> Plan:
    if scope.stranded:
        raise NoPlan(f"tuning times an If or Loop whole, and {scope.stranded}")
    options = scope.context.options
    try:
        plan = verified_plan(solve(scope, replace(options, strategy="host")))
    except NoPlan:
        plan = verified_plan(solve(scope, options))
    if not plan.runnable:
        raise NotRunnable(f"the model cannot be measured: {plan.not_runnable_reason}")
    return plan


def _costs(graph: Graph, system: System, relaxed: bool, devices: dict[str, DeviceCosts]) -> Costs:
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} processors"
    found = {"machine": machine, "devices": devices}
    return costs_for(graph, system, relaxed).model_copy(update=found)


def _decided(costs: Costs, finalists: Sequence[Finalist], system: System) -> Tuning:
    kept = min(finalists, key=lambda each: each.plan.cost)
    # No timing can overrule a prediction for a device that is not really there.
    if set(kept.devices).isdisjoint(kept.plan.system.simulated):
        kept = fastest(finalists)
        if kept.timing is None:
            raise DeviceFailed(f"no plan could be timed: {kept.untimed}")
        plan = kept.plan
        record = Fastest(
            objective=plan.objective,  # type: ignore[arg-type]
            pins=plan.options.pins,
            pool_limit=plan.options.pool_limit,
            steps=[FastestStep(device=s.device, operations=s.operations) for s in plan.steps],
            measured_us=kept.timing.us,
            noise=kept.timing.noise,
        )
        costs = costs.model_copy(update={"fastest": record})
    measurements = with_costs(system, costs).measurements
    assert measurements is not None
    final = [replace(each, plan=marked(each.plan, measurements)) for each in finalists]
    return Tuning(costs, final, final[finalists.index(kept)])
