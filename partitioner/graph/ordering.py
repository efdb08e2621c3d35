"""Checks how operations are wired, and sorts them topologically."""

from __future__ import annotations

import heapq
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from partitioner.errors import InvalidModel, suggest

if TYPE_CHECKING:
    from partitioner.graph import Operation


def in_runnable_order(
    operations: Sequence[Operation], given: Collection[str], outputs: Iterable[str]
) -> tuple[Operation, ...]:
    """Check the wiring and sort, keeping the written order wherever it is runnable.

    `given` holds the operands that exist before any operation runs.
    """
    writer = _writers(operations, given)
    for name in outputs:
        if name not in writer and name not in given:
            raise InvalidModel(f"nothing writes the model's output {name!r}{suggest(name, writer)}")
    if _is_runnable(operations, given):
        return tuple(operations)
    waiting = [0] * len(operations)
    followers: list[list[int]] = [[] for _ in operations]
    for index, op in enumerate(operations):
        for name in op.reads:
            if name in writer:
                waiting[index] += 1
                followers[writer[name]].append(index)
            elif name not in given:
                raise InvalidModel(
                    f"operation {op.name!r} reads {name!r}, which is not an input, a constant or "
                    f"an operation's output{suggest(name, [*given, *writer])}"
                )
    ready = [index for index, count in enumerate(waiting) if not count]
    order = []
    while ready:
        index = heapq.heappop(ready)
        order.append(operations[index])
        for follower in followers[index]:
            waiting[follower] -= 1
            if not waiting[follower]:
                heapq.heappush(ready, follower)
    if len(order) < len(operations):
        raise InvalidModel(f"the operations form a cycle: {_cycle(operations, writer, waiting)}")
    return tuple(order)


def _is_runnable(operations: Sequence[Operation], given: Collection[str]) -> bool:
    known = set(given)
    for op in operations:
        if not known.issuperset(op.reads):
            return False
        known.update(op.writes)
    return True


def _writers(operations: Sequence[Operation], given: Collection[str]) -> dict[str, int]:
    writer: dict[str, int] = {}
    for index, op in enumerate(operations):
        if not op.writes:
            raise InvalidModel(f"operation {op.name!r} has no output")
        for name in op.writes:
            if name in writer:
                first = operations[writer[name]].name
                raise InvalidModel(
                    f"operand {name!r} is written twice, by {first!r} and by {op.name!r}"
                )
            if name in given:
                raise InvalidModel(
                    f"operand {name!r} is written twice: it is an input or a constant, and an "
                    f"output of {op.name!r}"
                )
            writer[name] = index
    return writer


def _cycle(operations: Sequence[Operation], writer: Mapping[str, int], waiting: list[int]) -> str:
    # Every stuck operation waits for another stuck one, so walking back must come round.
    index = next(index for index, count in enumerate(waiting) if count)
    visited: dict[int, int] = {}
    while index not in visited:
        visited[index] = len(visited)
        sources = (writer[name] for name in operations[index].reads if name in writer)
        index = next(source for source in sources if waiting[source])
    names = [operations[i].name for i in [index, *reversed(list(visited)[visited[index] :])]]
    if len(names) > 24:
        names[12:-12] = [f"({len(names) - 24} more)"]
    return " → ".join(names)
