"""Runs the steps of a `makespan` plan side by side."""

from __future__ import annotations

from collections.abc import Container
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait

from partitioner.runtime.execution import Execution, NeedsWholeModel


def run_overlapped(execution: Execution, needed: Container[int], threads: Executor) -> None:
    """A step waits for its inputs and for its device's previous step, and for nothing else.

    The pool's layout counts on exactly these waits, so a step that is not needed keeps its place.
    """
    steps = execution.program.plan.steps
    waiting, followers = [], [list[int]() for _ in steps]
    latest: dict[str, int] = {}
    for step in steps:
        waits = {*step.depends_on, *([latest[step.device]] if step.device in latest else [])}
        latest[step.device] = step.index
        waiting.append(len(waits))
        for index in waits:
            followers[index].append(step.index)
    ready = [index for index, count in enumerate(waiting) if not count]
    running: dict[Future[None], int] = {}

    def finished(index: int) -> None:
        for follower in followers[index]:
            waiting[follower] -= 1
            if not waiting[follower]:
                ready.append(follower)

    try:
        try:
            while ready or running:
                if not ready:
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        index = running.pop(future)
                        future.result()
                        finished(index)
                elif (index := ready.pop()) not in needed:
                    finished(index)
                elif ready or running:
                    running[threads.submit(execution.run_step, index)] = index
                else:  # nothing could overlap it, so spare the hand-over
                    execution.run_step(index)
                    finished(index)
        finally:
            wait(running)
    except NeedsWholeModel as failure:
        execution.run_whole_model(failure)
