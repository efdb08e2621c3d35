"""Checks that no two temporaries that can be live together share a byte."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from partitioner.errors import BrokenPlan
from partitioner.graph import Graph
from partitioner.plan import Plan, Temporary


def verify_pool(plan: Plan, graph: Graph) -> None:
    writer = {name: step.index for step in plan.steps for name in step.temps_as_outputs}
    readers: dict[str, list[int]] = defaultdict(list)
    for step in plan.steps:
        for name in step.temps_as_inputs:
            readers[name].append(step.index)
    pool = plan.pool
    expected = {name for name in writer if graph.operands[name].poolable}
    if len(pool.temporaries) != len(expected) or {s.name for s in pool.temporaries} != expected:
        raise BrokenPlan("the pool must hold exactly the crossing temporaries of known size")
    for slot in pool.temporaries:
        operand = graph.operands[slot.name]
        actual = (operand.dtype, list(operand.largest_shape), operand.largest_bytes)
        if (slot.dtype, slot.shape, slot.size) != actual:
            raise BrokenPlan(f"the slot of {slot.name!r} has the wrong dtype, shape or size")
        if (slot.first_step, slot.last_step) != (writer[slot.name], readers[slot.name][-1]):
            raise BrokenPlan(f"the slot of {slot.name!r} has the wrong lifetime")
        if pool.alignment < 1 or slot.offset % pool.alignment:
            raise BrokenPlan(f"the slot of {slot.name!r} is not aligned")
        if not 0 <= slot.offset <= pool.size - slot.size:
            raise BrokenPlan(f"the slot of {slot.name!r} lies outside the pool")
    _verify_sharing(pool.temporaries, _is_finished(plan, readers))


def _is_finished(
    plan: Plan, readers: Mapping[str, Sequence[int]]
) -> Callable[[Temporary, int], bool]:
    """Whether a temporary's readers are sure to have ended when a step starts."""
    if plan.objective != "makespan":
        return lambda slot, step: slot.last_step < step
    # A device runs its steps in order, so the last step waited for on each device says it all.
    waited_for: list[dict[str, int]] = []
    latest: dict[str, int] = {}
    for step in plan.steps:
        known: dict[str, int] = {}
        for index in step.depends_on + ([latest[step.device]] if step.device in latest else []):
            for device, last in [*waited_for[index].items(), (plan.steps[index].device, index)]:
                known[device] = max(last, known.get(device, -1))
        waited_for.append(known)
        latest[step.device] = step.index
    return lambda slot, step: all(
        reader <= waited_for[step].get(plan.steps[reader].device, -1)
        for reader in readers[slot.name]
    )


def _verify_sharing(
    slots: Sequence[Temporary], is_finished: Callable[[Temporary, int], bool]
) -> None:
    """Paint the slots onto the pool as they are written. Whatever one covers must be finished.

    Ending before is transitive, so checking against each byte's latest owner is enough.
    """
    starts = [0]
    owners: list[Temporary | None] = [None]
    for slot in sorted((slot for slot in slots if slot.size), key=lambda slot: slot.first_step):
        end = slot.offset + slot.size
        first, past = bisect.bisect_right(starts, slot.offset) - 1, bisect.bisect_left(starts, end)
        for owner in filter(None, owners[first:past]):
            if not is_finished(owner, slot.first_step):
                raise BrokenPlan(f"{slot.name!r} overlaps {owner.name!r}, which can still be live")
        after = bisect.bisect_right(starts, end, first)
        replaced = slice(first + (starts[first] < slot.offset), after)
        starts[replaced], owners[replaced] = [slot.offset, end], [slot, owners[after - 1]]
