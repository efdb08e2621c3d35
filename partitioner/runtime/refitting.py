"""Carries a plan over to other input shapes: the same steps, with new sizes and a new pool."""

from __future__ import annotations

from dataclasses import replace

from partitioner.driver import System
from partitioner.graph import Graph
from partitioner.graph.rewriting import nested_graphs
from partitioner.plan import Plan
from partitioner.plan.options import PlanOptions
from partitioner.plan.refusals import ask_drivers
from partitioner.planning.assemble import assemble
from partitioner.planning.pricing import Step, price
from partitioner.planning.problem import build_problem
from partitioner.runtime.program import Program


def options_of(plan: Plan, graph: Graph) -> PlanOptions:
    """For planning again at other shapes, where the limits that were set need not be reachable."""
    names = {name for inner in nested_graphs(graph) for name in inner.by_name}
    return PlanOptions(
        strategy=plan.strategy,
        objective=plan.objective,
        relaxed=plan.options.relaxed,
        pins={name: pin for name, pin in plan.options.pins.items() if name in names},
        effort=plan.options.effort,
    )


def refit(plan: Plan, planned: Graph, graph: Graph, system: System) -> Plan | None:
    """None if the new shapes leave other operations to run, as when they decide an If."""
    if _wiring(planned) != _wiring(graph):
        return None
    options = options_of(plan, graph)
    problem = build_problem(graph, system, [{} for _ in system.drivers], options.relaxed)
    unit_of = {name: unit for unit, names in enumerate(problem.members) for name in names}
    schedule = [
        Step(
            system.device_names.index(step.device),
            list(dict.fromkeys(unit_of[name] for name in step.operations)),
        )
        for step in plan.steps
    ]
    # Nothing is proven about these steps at these shapes.
    fitted = assemble(graph, system, options, problem, price(problem, schedule), 0.0, {})
    steps = []
    for old, new in zip(plan.steps, fitted.steps, strict=True):
        before, after = (g.by_name[old.operations[0]].bodies for g in (planned, graph))
        bodies = {
            key: refit(body, before[key], after[key], system)
            for key, body in (old.bodies or {}).items()
        }
        steps.append(
            new.model_copy(update={"bodies": bodies}) if bodies and all(bodies.values()) else new
        )
    return fitted.model_copy(update={"steps": steps})


def note_refusals(program: Program) -> None:
    """Mark the steps whose devices cannot take them at this program's shapes."""
    options = replace(options_of(program.plan, program.graph), pins={})
    table = ask_drivers(program.graph, program.system, options)
    refusals = dict(zip(program.system.device_names, table, strict=True))
    for stage in program.stages:
        for body in stage.bodies.values():
            note_refusals(body)
        for name in () if stage.bodies else stage.step.operations:
            rules = [
                rule for rule in refusals[stage.step.device].get(name, ()) if rule.rule != "pin"
            ]
            if rules:
                stage.target.refuse(f"it cannot take {name!r} at these shapes: {rules[0].reason}")
                break


def _wiring(graph: Graph) -> dict[str, object]:
    return {
        op.name: ({name for name in op.reads if not graph.operands[name].constant}, op.group)
        for op in graph.operations
    }
