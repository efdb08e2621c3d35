"""Estimates an operation's time on the host from its arithmetic and the bytes that it moves."""

from __future__ import annotations

from collections.abc import Mapping

from partitioner.errors import InvalidModel
from partitioner.formats import format_of
from partitioner.graph import Graph, Operation

# One core of a recent processor. `hetplan tune` replaces these guesses with measurements.
FLOPS_PER_US = 50_000.0
BYTES_PER_US = 10_000.0
DISPATCH_US = 1.0


def host_time_us(op: Operation, graph: Graph, host: str) -> float:
    """The stated cost where there is one, else the estimate."""
    if isinstance(op.cost_us, float):  # far quicker to tell than a Mapping
        return op.cost_us
    if isinstance(op.cost_us, Mapping):
        if host not in op.cost_us:
            raise InvalidModel(f"cost_us of operation {op.name!r} lacks the host, {host!r}")
        return op.cost_us[host]
    if op.cost_us is not None:
        return op.cost_us
    if op.bodies:
        times = [
            sum(host_time_us(inner, body, host) for inner in body.operations)
            for body in op.bodies.values()
        ]
        return DISPATCH_US + max(times) * format_of(graph).trip_count(op, graph)[0]
    work = format_of(graph).work(op, graph)
    return DISPATCH_US + max(work.flops / FLOPS_PER_US, work.bytes_moved / BYTES_PER_US)
