"""Makes a step fail, so that the host takes over, on values that OpenVINO would get wrong.

A form is known when planning. Whether a tensor is empty, or an index in range, may be known only
while the step runs. OpenVINO then leaves outputs unwritten, or reads and writes out of bounds. So
the step is rewritten to keep indices in range, and to give an extra output for each check.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from devices.openvino.emitter import Builder
from devices.openvino.forms import Empty, Use
from devices.openvino.repairs import REPAIRS, unchanged
from devices.openvino.table import FORMS
from partitioner.graph import Graph, Operand, Operation
from partitioner.graph.rewriting import Names, body_constants, names_in, nested_graphs, with_bodies

# It moves these past the arithmetic that follows, and so turns a size of 0 into 1.
_BROADCASTS = {"Expand", "ConstantOfShape"}


@dataclass(frozen=True)
class Guarded:
    # After the step's own outputs, it gives a tensor for each of `complaints`.
    graph: Graph
    # The positions of the inputs that must not be empty.
    never_empty: tuple[int, ...]
    # The positions of the int64 inputs whose values it reads, in 32 bits.
    narrowed: tuple[int, ...]
    # What to say if that tensor is not true throughout.
    complaints: tuple[str, ...]
    has_free_shapes: bool


def guarded(step: Graph) -> Guarded:
    graph, checks = _rewritten(step, names_in(step))
    needed = _never_empty(step)
    read = {
        name
        for op in step.operations
        for name in op.reads
        if FORMS[op.type].empty is not Empty.MEASURES and step.operands[name].dtype == "int64"
    }
    return Guarded(
        replace(graph, outputs=(*graph.outputs, *checks)),
        tuple(position for position, name in enumerate(step.inputs) if name in needed),
        tuple(position for position, name in enumerate(step.inputs) if name in read),
        tuple(checks.values()),
        any(o.static_shape is None for g in nested_graphs(step) for o in g.operands.values()),
    )


def _never_empty(graph: Graph) -> set[str]:
    """The tensors of free shape which, if empty, would bring an operation one it cannot take."""
    needed: set[str] = set()
    for op in reversed(graph.operations):
        if op.type in _BROADCASTS and graph.operands[op.outputs[0]].static_shape is None:
            needed.add(op.outputs[0])
        empty, wanted = FORMS[op.type].empty, not needed.isdisjoint(op.writes)
        if empty is Empty.NEVER or (empty is Empty.PASSES and wanted):
            reads = op.reads
        elif empty is Empty.PICKS:
            reads = op.inputs[: 1 + wanted]
        elif empty is Empty.JOINS and wanted:
            # One part with elements is enough. A cache, which starts empty, comes first.
            parts = map(graph.operands.__getitem__, op.inputs)
            reads = () if any(all(o.static_shape or [0]) for o in parts) else op.inputs[-1:]
        elif empty is Empty.UPDATES and wanted:
            reads = op.inputs[:1]
        else:
            reads = ()
        needed.update(name for name in reads if graph.operands[name].static_shape is None)
    return needed


def _rewritten(graph: Graph, names: tuple[Names, Names]) -> tuple[Graph, dict[str, str]]:
    """Also gives the tensors that check it, each with its complaint."""
    b, needed = Builder(graph, names), _never_empty(graph)
    checks: dict[str, str] = {}
    for op in graph.operations:
        use, form = Use(op, graph), FORMS[op.type]
        if form.least:
            pairs = zip(least := form.least(use), use.shape(), strict=True)
            if any(n > 1 and not isinstance(size, int) for n, size in pairs):
                checks[_at_least(b, op.inputs[0], least)] = f"the input of {op.name!r} is too small"
        if use.has_unchecked_indices:
            indices, in_range = _checked_indices(b, use)
            checks[in_range] = f"an index of {op.name!r} is out of range"
            op = replace(op, inputs=(op.inputs[0], indices, *op.inputs[2:]))
        if op.bodies:
            op = _with_checked_bodies(b, op, names, checks)
        REPAIRS.get(op.type, unchanged)(b, Use(op, graph))
        for name in filter(needed.__contains__, op.writes if use.may_empty else ()):
            checks[_at_least(b, name, 1)] = f"OpenVINO cannot take {name!r} when it is empty"
    for name in checks:
        b.operands[name] = Operand(name, "bool")
    # Its reader would make an output that a branch reads an output of that branch too.
    captured = {name for op in graph.operations if op.bodies for name in op.reads}
    outputs = tuple(b.add("Identity", n) if n in captured else n for n in graph.outputs)
    operations = tuple(b.operations)
    return replace(graph, operands=b.operands, operations=operations, outputs=outputs), checks


def _with_checked_bodies(
    b: Builder, op: Operation, names: tuple[Names, Names], checks: dict[str, str]
) -> Operation:
    """Each branch sums its checks up in one more output."""
    rewritten = {key: _rewritten(body, names) for key, body in op.bodies.items()}
    bodies = {key: body for key, (body, _) in rewritten.items()}
    if complaints := [each for _, inner in rewritten.values() for each in inner.values()]:
        bodies = {key: _summed_up(*each, names) for key, each in rewritten.items()}
        op = replace(op, outputs=(*op.outputs, passed := b.operand()))
        checks[passed] = " or ".join(complaints[:3])
    op = with_bodies(op, bodies)
    b.operands |= body_constants([op])
    return op


def _summed_up(body: Graph, checks: Iterable[str], names: tuple[Names, Names]) -> Graph:
    b = Builder(body, names)
    rows = [
        b.add("Reshape", b.add("Cast", name, to="float32"), b.constant([-1])) for name in checks
    ]
    joined = b.add("Concat", b.constant([1], "float32"), *rows, axis=0)
    passed = b.add("Cast", b.add("ReduceMin", joined, keepdims=0), to="bool")
    operations, outputs = (*body.operations, *b.operations), (*body.outputs, passed)
    return replace(body, operands=b.operands, operations=operations, outputs=outputs)


def _at_least(b: Builder, name: str, least: int | list[int]) -> str:
    return b.add("Not", b.add("Less", b.add("Shape", name), b.constant(least)))


def _checked_indices(b: Builder, use: Use) -> tuple[str, str]:
    """Indices counted from the start, with 0 for any out of range; and which were in range."""
    data, indices = use.op.inputs[:2]
    axes = use.indexed_axes
    shape = (
        b.constant(use.shape()) if use.graph.operands[data].static_shape else b.add("Shape", data)
    )
    sizes = b.add("Gather", shape, b.constant(axes if use.op.type.endswith("ND") else axes[0]))
    given = b.add("Cast", indices, to="int64")
    negative = b.add("Cast", b.add("Less", given, b.constant(0)), to="int64")
    counted = b.add("Add", given, b.add("Mul", negative, sizes))
    inside = b.add("And", b.add("Greater", counted, b.constant(-1)), b.add("Less", counted, sizes))
    return b.add("Mul", counted, b.add("Cast", inside, to="int64")), inside
