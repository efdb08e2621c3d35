"""The operand tracker: turns a device for each unit into steps."""

from __future__ import annotations

from collections.abc import Sequence

from partitioner.planning.pricing import Step
from partitioner.planning.problem import Problem


def form_steps(problem: Problem, placement: Sequence[int]) -> list[Step]:
    """A unit joins its device's queue once its inputs are known, and a step drains one queue.

    The host's queue goes first, then the devices from the last listed to the first.
    """
    others = [device for device in reversed(range(len(problem.devices))) if device != problem.host]
    turn_order = [problem.host, *others]
    successors = problem.successors
    unknown = [len(predecessors) for predecessors in problem.predecessors]
    queues: list[list[int]] = [[] for _ in problem.devices]
    for unit, count in enumerate(unknown):
        if not count:
            queues[placement[unit]].append(unit)
    steps: list[Step] = []
    while True:
        for device in turn_order:
            if queue := queues[device]:
                break
        else:
            return steps
        for unit in queue:  # grows while it is read
            for successor in successors[unit]:
                unknown[successor] -= 1
                if not unknown[successor]:
                    queues[placement[successor]].append(successor)
        steps.append(Step(device, sorted(queue)))
        queues[device] = []
