"""How often a body runs, and how to drive an If or a Loop whose bodies have plans."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np

from partitioner.driver import Value
from partitioner.errors import InvalidInput
from partitioner.formats.protocol import ASSUMED_TRIPS, ControlFlow, RunBody
from partitioner.graph import Graph, Operation
from partitioner.graph.dtypes import numpy_dtype

_KINDS: dict[str, ControlFlow] = {"If": "branch", "Loop": "loop"}


def control_flow(op: Operation) -> ControlFlow | None:
    return _KINDS.get(op.type)


def trip_count(op: Operation, graph: Graph) -> tuple[int, str | None]:
    if op.type == "If":
        return 1, f"If {op.name!r} costs its dearer branch"
    if op.type == "Scan":
        scanned = graph.operands[op.inputs[-1]].estimated_shape
        axis = (op.attributes.get("scan_input_axes") or [0])[-1]
        if -len(scanned) <= axis < len(scanned):
            return scanned[axis], None
    if op.type == "Loop" and op.inputs and op.inputs[0]:
        limit = graph.operands[op.inputs[0]].data
        trips = int(limit.array().flat[0]) if limit and limit.array().size else -1
        may_stop_early = len(op.inputs) > 1 and bool(op.inputs[1])
        # Exporters write a while loop with the largest integer as its limit.
        if 0 <= trips < 2**31 - 1:
            return trips, f"Loop {op.name!r} runs all {trips} trips" if may_stop_early else None
    return ASSUMED_TRIPS, f"{op.type} {op.name!r} runs its body {ASSUMED_TRIPS} times"


def run_control_flow(
    op: Operation, value_of: Callable[[str], Value], run_body: RunBody
) -> dict[str, Value]:
    results = (_run_if if op.type == "If" else _run_loop)(op, value_of, run_body)
    return dict(zip(op.outputs, results, strict=False))


def _run_if(op: Operation, value_of: Callable[[str], Value], run_body: RunBody) -> list[Value]:
    branch = "then_branch" if _single(op, value_of(op.inputs[0])) else "else_branch"
    return run_body(branch, {name: value_of(name) for name in op.bodies[branch].captured})


def _run_loop(op: Operation, value_of: Callable[[str], Value], run_body: RunBody) -> list[Value]:
    body = op.bodies["body"]
    limit, condition = (*op.inputs, "", "")[:2]
    trips = range(_single(op, value_of(limit))) if limit else itertools.count()
    going = _single(op, value_of(condition)) if condition else True
    carried = [value_of(name) for name in op.inputs[2:]]
    captured = {name: value_of(name) for name in body.captured}
    counter_shape, flag_shape = (body.operands[n].estimated_shape for n in body.parameters[:2])
    row_names = body.outputs[1 + len(carried) :]
    rows: list[list[Value]] = [[] for _ in row_names]
    for trip in trips:
        if not going:
            break
        arguments = [np.full(counter_shape, trip, np.int64), np.full(flag_shape, True), *carried]
        flag, *results = run_body(
            "body", dict(zip(body.parameters, arguments, strict=True)) | captured
        )
        going, carried = _single(op, flag), results[: len(carried)]
        for collected, row in zip(rows, results[len(carried) :], strict=True):
            collected.append(row)
    stacked = []
    for operand, collected in zip(map(body.operands.__getitem__, row_names), rows, strict=True):
        if collected:
            stacked.append(np.stack(collected))
        else:
            shape = [dim if isinstance(dim, int) else 0 for dim in operand.shape or ()]
            stacked.append(np.empty([0, *shape], numpy_dtype(operand.dtype or "float32")))
    return carried + stacked


def _single(op: Operation, value: Value) -> int:
    if value.size != 1:
        raise InvalidInput(f"{op.type} {op.name!r} needs one value as a condition or a trip count")
    return int(value.item())
