"""Asks the drivers what they take, and adds the refusals that pins and classes bring."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from partitioner.driver import Performance, PrepareOptions, Refusal, System
from partitioner.errors import InvalidInput, InvalidModel, suggest
from partitioner.graph import Graph, Operation
from partitioner.graph.dtypes import is_float
from partitioner.plan.options import PlanOptions

# For each device in the system's order: by operation name, every rule that refuses it.
Refusals = Sequence[Mapping[str, Sequence[Refusal]]]


def performance_class(op: Operation, graph: Graph, device: Performance, relaxed: bool) -> str:
    if op.group or not is_float(graph.operands[op.leading_operand].dtype):
        return "quant8"
    return "relaxed" if relaxed and "relaxed" in (device.classes or ()) else "float32"


def binds_stored_plans(rules: Sequence[Refusal]) -> bool:
    return not all(rule.spares_stored_plans for rule in rules)


def ask_drivers(graph: Graph, system: System, options: PlanOptions) -> Refusals:
    pins = _pins(graph, system, options)
    preparing = PrepareOptions(options.objective, options.relaxed)
    table = []
    for driver in system.drivers:
        refused = {
            name: list(rules)
            for name, rules in driver.refusals(graph, preparing).items()
            if options.stored_placement.get(name) != driver.name or binds_stored_plans(rules)
        }
        performance = driver.performance
        if performance.classes is not None:
            for op in graph.operations:
                kind = performance_class(op, graph, performance, options.relaxed)
                if kind not in performance.classes:
                    refusal = Refusal("class", f"has no {kind} performance class", kind)
                    refused.setdefault(op.name, []).append(refusal)
        for name, device in pins.items():
            if device != driver.name:
                refusal = Refusal("pin", f"the operation is pinned to {device}", device)
                refused.setdefault(name, []).append(refusal)
        table.append(refused)
    return table


def why_whole(op: Operation, pins: Mapping[str, str], on_host: Collection[Refusal]) -> str | None:
    """The rule, if any, by which the operation cannot have nested plans."""
    if op.type not in ("If", "Loop"):
        return "only the bodies of If and Loop are split"
    if op.cost_us is not None:
        return "its cost is stated for the whole"
    if pin := pins.get(op.name, op.pin):
        return f"it is pinned to {pin}"
    return next((f"the host {each.reason}" for each in on_host if each.rule != "body"), None)


def _pins(graph: Graph, system: System, options: PlanOptions) -> dict[str, str]:
    devices = system.device_names

    def unknown(device: str) -> str:
        return f"{device!r}, which system {system.name!r} does not have{suggest(device, devices)}"

    pins = {op.name: op.pin for op in graph.operations if op.pin is not None}
    for name, device in pins.items():
        if device not in devices and name not in options.pins:
            raise InvalidModel(f"operation {name!r} is pinned to {unknown(device)}")
    for name, device in options.pins.items():
        if name in graph.folded or name in graph.dropped:
            raise InvalidInput(f"cannot pin {name!r}: it was folded or unused, and does not run")
        if name not in graph.by_name:
            raise InvalidInput(
                f"there is no operation {name!r} to pin{suggest(name, graph.by_name)}"
            )
        if device not in devices:
            raise InvalidInput(f"cannot pin {name!r} to {unknown(device)}")
    return pins | dict(options.pins)
