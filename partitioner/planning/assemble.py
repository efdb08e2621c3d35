"""Writes a solution out as a plan, under the model's own names."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from partitioner.costs.speeds import main_class
from partitioner.driver import System
from partitioner.formats.recorded import REVISION
from partitioner.formats.state import cache_pairs
from partitioner.graph import Graph
from partitioner.graph.rewriting import nested_graphs, nested_operations
from partitioner.plan import (
    DeviceMemory,
    OptionsRecord,
    Plan,
    PlanStep,
    Pool,
    WholeBodies,
)
from partitioner.plan.holdings import holdings, memory_warnings, peak_bytes
from partitioner.planning.context import PlanningContext
from partitioner.planning.feasibility import pool_of
from partitioner.planning.listed_sizes import copies_assumptions
from partitioner.planning.pool_layout import ALIGNMENT, lay_out_pool, smaller_pool_order
from partitioner.planning.pricing import (
    Priced,
    crossings,
    overlap_waits,
    price,
    schedule_of,
)
from partitioner.planning.problem import MODEL_INPUT, Problem
from partitioner.planning.runnable import why_not_runnable
from partitioner.planning.solution import Solution
from partitioner.planning.state_records import state_assumptions, state_records
from partitioner.planning.uncertainty import beyond_the_fits, speed_records, uncertainty

_BOUNDARY = (
    "model_inputs",
    "temps_as_inputs",
    "outputs_as_inputs",
    "model_outputs",
    "temps_as_outputs",
)


def assemble(solution: Solution, *, reorder: bool = True) -> Plan:
    """With `reorder`, a search's steps may change places for the sake of a smaller pool."""
    graph, problem, context = solution.scope.graph, solution.scope.problem, solution.scope.context
    options, system, lower_bound = solution.options, context.system, solution.lower_bound
    reordered = reorder and options.strategy == "search" and solution.compiler is None
    priced = _with_smaller_pool(solution) if reordered else solution.priced
    steps = list(_steps(priced, solution, reorder))
    cost = priced.cost(options.objective)
    # The two are sums of the same terms in different orders.
    if cost * (1 - 1e-9) <= lower_bound <= cost * (1 + 1e-9):
        lower_bound = cost
    obstacle = why_not_runnable(graph, system, steps)
    # Whether split or whole, an operation's cost rests on all that is assumed within it.
    assumed = [each for inner in nested_graphs(graph) for each in context.costs.assumptions(inner)]
    assumed += [solution.compiler.bound_covers] if solution.compiler else []
    memory, warnings = None, []
    if graph is context.graph:
        memory = memory_of(context, steps)
        warnings = memory_warnings(memory) + _warnings(graph, system) + _empty_inputs(graph)
        assumed += _held_to_float32(graph, system, options.relaxed)
        assumed += state_assumptions(graph, system, steps)
        assumed += copies_assumptions(context, steps)
        assumed += beyond_the_fits(system, graph, steps, options.relaxed)
    fields: dict[str, Any] = {
        "kind": ("empty", "simple", "compound")[min(len(steps), 2)],
        "objective": options.objective,
        "strategy": options.strategy,
        "model": {
            "name": graph.name,
            "sha256": graph.sha256,
            "shapes": graph.input_shapes,
            "hints": graph.hints,
            "revision": REVISION,
            "signature": graph.signature if len(graph.signatures) > 1 else None,
        },
        "system": {
            "name": system.name,
            "sha256": system.sha256,
            "host": system.host,
            "simulated": system.simulated,
            "speeds": speed_records(system, graph, steps, options.relaxed) or None,
        },
        "compiler": solution.compiler,
        "uncertainty": uncertainty(context, graph, steps),
        "options": {name: getattr(options, name) for name in OptionsRecord.model_fields},
        "state": state_records(graph, system, steps) or None,
        "memory": memory,
        "steps": steps,
        "pool": _pool(graph, problem, priced, options.objective),
        "estimate": priced.estimate,
        "lower_bound": lower_bound,
        "gap": (cost - lower_bound) / cost if cost else 0.0,
        "baselines": solution.baselines,
        "folded": graph.folded,
        "dropped": graph.dropped,
        "copies": graph.copies,
        "whole_bodies": _whole_bodies(graph, steps),
        "assumptions": list(dict.fromkeys([*graph.assumptions, *assumed])),
        "warnings": warnings or None,
        "runnable": obstacle is None,
        "not_runnable_reason": obstacle,
    }
    return Plan(**fields)


def memory_of(context: PlanningContext, steps: Sequence[PlanStep]) -> dict[str, DeviceMemory]:
    system = context.system
    copies = {device: context.weight_copies(device) for device in system.device_names}
    held = holdings(steps, context.graph, system.host, copies)
    return {d: held[d].record(system.performance(d)) for d in system.device_names if d in held}


def _whole_bodies(graph: Graph, steps: Sequence[PlanStep]) -> WholeBodies | None:
    if not any(op.bodies for op in graph.operations):
        return None
    whole = (graph.by_name[name] for step in steps if not step.bodies for name in step.operations)
    inner = [each for op in whole for body in op.bodies.values() for each in nested_graphs(body)]
    if not inner:
        return None
    return WholeBodies(
        operations=[name for each in inner for name in each.by_name],
        folded=[name for each in inner for name in each.folded],
    )


def _warnings(graph: Graph, system: System) -> list[str]:
    """A type that the model has is a vendor's, however it is spelt."""
    types = {op.type for op in nested_operations(graph)} if system.findings else ()
    return [
        each.warning
        for each in system.findings
        if each.op_type not in types and each.only_for_format in (None, graph.format)
    ]


def _empty_inputs(graph: Graph) -> list[str]:
    """State may well start empty, as a decoder's cache does."""
    state = {link.input for link in graph.state} | cache_pairs(graph).keys()
    return [
        f"input {name!r} has a dimension of 0, so these figures are for an empty tensor; give "
        "each dimension the size that it will have"
        for name in graph.inputs
        if name not in state and 0 in (graph.operands[name].shape or ())
    ]


def _held_to_float32(graph: Graph, system: System, relaxed: bool) -> list[str]:
    speeds = {name: system.performance(name).speed or {} for name in system.device_names}
    idle = [name for name, has in speeds.items() if "relaxed" in has and "float32" not in has]
    if (
        relaxed
        or not idle
        or main_class(graph, ("float32", "relaxed", "quant8"), False) != "float32"
    ):
        return []
    return [
        f"float32 stays float32, but the speed of {idle[0]} is for float16; --relaxed allows that"
    ]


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


def _steps(priced: Priced, solution: Solution, reorder: bool) -> Iterator[PlanStep]:
    graph, problem, context = solution.scope.graph, solution.scope.problem, solution.scope.context
    names, results, resident = problem.tensor_names, set(graph.outputs), graph.resident
    for index, step in enumerate(priced.steps):
        bodies, device = solution.bodies.get(step.units[0]), problem.devices[step.device].name
        operations = [name for unit in step.units for name in problem.members[unit]]
        fields: dict[str, Any] = {key: [] for key in _BOUNDARY}
        for tensor in step.inputs:
            if problem.producer[tensor] == MODEL_INPUT:
                fields["model_inputs"].append(names[tensor])
            else:
                key = "outputs_as_inputs" if names[tensor] in results else "temps_as_inputs"
                fields[key].append(names[tensor])
        inputs, outputs = [names[t] for t in step.inputs], [names[t] for t in step.outputs]
        for name in outputs:
            fields["model_outputs" if name in results else "temps_as_outputs"].append(name)
        if resident:
            written = (name for op in operations for name in graph.by_name[op].writes)
            kept = [resident[name] for name in written if name in resident]
            fields["model_inputs"] += [link.input for link in kept]
            fields["model_outputs"] += [link.output for link in kept if link.output not in outputs]
        fields["estimate"] = {
            "time_us": step.time_us,
            "launch_us": step.launch_us,
            "transfer_us": step.transfer_us,
            "compute_us": step.compute_us,
            "energy": step.energy,
            "start_us": step.start_us,
        }
        yield PlanStep(
            index=index,
            device=device,
            operations=operations,
            depends_on=list(step.depends_on),
            peak_bytes=peak_bytes(graph, operations, inputs, outputs, is_split=bool(bodies)),
            sizes=context.times_prepared(device, graph, operations),
            bodies={k: assemble(b, reorder=reorder) for k, b in bodies.items()} if bodies else None,
            **fields,
        )


def _pool(graph: Graph, problem: Problem, priced: Priced, objective: str) -> Pool:
    crossing_of = crossings(problem, priced)
    waits = overlap_waits(priced) if objective == "makespan" else None
    layout = lay_out_pool(list(crossing_of.values()), waits)
    # Pydantic makes many records from dictionaries much faster than one by one.
    temporaries: list[Any] = []
    for (tensor, crossing), offset in zip(crossing_of.items(), layout.offsets, strict=True):
        operand = graph.operands[problem.tensor_names[tensor]]
        temporaries.append(
            {
                "name": operand.name,
                "dtype": str(operand.dtype),
                "shape": operand.largest_shape,
                "offset": offset,
                "size": crossing.size,
                "first_step": crossing.writer,
                "last_step": crossing.readers[-1],
                "hinted": operand.static_shape is None,
            }
        )
    return Pool(
        size=layout.size,
        alignment=ALIGNMENT,
        lower_bound=layout.lower_bound,
        size_without_reuse=layout.size_without_reuse,
        temporaries=temporaries,
        outside=[
            problem.tensor_names[tensor]
            for step in priced.steps
            for tensor in step.outputs
            if not problem.poolable[tensor]
            and not problem.is_output[tensor]
            and problem.tensor_names[tensor] not in graph.resident
        ],
    )
