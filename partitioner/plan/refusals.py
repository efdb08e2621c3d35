"""The rules, beside a driver's own, by which an operation may not go to a device: the pins."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence

from partitioner.driver import Refusal, System
from partitioner.errors import InvalidInput, InvalidModel, suggest
from partitioner.formats import format_of
from partitioner.graph import Graph, Operation
from partitioner.graph.rewriting import nested_graphs, nested_operations

# By operation name, every rule that refuses it on one device.
Refused = Mapping[str, Sequence[Refusal]]
# For each device, in the system's order.
Refusals = Sequence[Refused]


def check_pins(graph: Graph, system: System, pins: Mapping[str, str]) -> None:
    """`pins` are the caller's, which outrank the model's own."""
    devices = system.device_names

    def unknown(device: str) -> str:
        return f"{device!r}, which system {system.name!r} does not have{suggest(device, devices)}"

    operations = {op.name: op for op in nested_operations(graph)}
    for name, op in operations.items():
        if op.pin is not None and op.pin not in devices and name not in pins:
            raise InvalidModel(f"operation {name!r} is pinned to {unknown(op.pin)}")
    for name, device in pins.items():
        if name not in operations:
            if name in graph.folded or name in graph.dropped:
                raise InvalidInput(
                    f"cannot pin {name!r}: it was folded or unused, and does not run"
                )
            raise InvalidInput(f"there is no operation {name!r} to pin{suggest(name, operations)}")
        if device not in devices:
            raise InvalidInput(f"cannot pin {name!r} to {unknown(device)}")


def pinned_elsewhere(
    graph: Graph, device: str, pins: Mapping[str, str]
) -> Iterator[tuple[str, Refusal]]:
    """The caller's pin on an operation in a body keeps the whole from other devices too."""
    for op in graph.operations:
        if (pin := pins.get(op.name, op.pin)) not in (None, device):
            yield op.name, Refusal("pin", f"the operation is pinned to {pin}", str(pin))
        if op.bodies and pins:
            within = (n for b in op.bodies.values() for g in nested_graphs(b) for n in g.by_name)
            if name := next((n for n in within if pins.get(n, device) != device), None):
                yield op.name, Refusal("body", f"{name!r}, within it, is pinned to {pins[name]}")


def why_whole(
    op: Operation, graph: Graph, pins: Mapping[str, str], on_host: Collection[Refusal], stated: bool
) -> str | None:
    """The rule, if any, by which the operation cannot have nested plans."""
    if format_of(graph).control_flow(op) is None:
        return "only the bodies of If and Loop are split"
    if op.group:
        return f"it is placed with {op.group}"
    if stated:
        return "its cost is stated for the whole"
    if pin := pins.get(op.name, op.pin):
        return f"it is pinned to {pin}"
    return next((f"the host {each.reason}" for each in on_host if each.rule != "body"), None)
