"""What OpenVINO may be given: the forms in `table`, in the dtypes that it keeps."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from devices.base import RefusedAtPrepare
from devices.openvino.forms import Empty, OpForm, Use
from devices.openvino.table import FORMS, OPSETS
from partitioner.formats.onnx.operators import find_schema
from partitioner.formats.weights import LARGE_BYTES
from partitioner.graph import Graph, Operand, Operation

_MAX_RANK = 6
# Beside those that pass an empty tensor on, these take time in proportion to their input's size.
_LINEAR = {"DequantizeLinear", "QuantizeLinear", "Flatten", "Split", "Gather"}
# Their later inputs are lists, which may validly be empty.
_TAKE_LISTS = {"Resize", "Reshape"}


def unproven(graph: Graph) -> dict[str, str]:
    """By operation: how it differs from every form that is known to give the right result."""
    reasons: dict[str, str] = {}
    # OpenVINO computes these while compiling, with no bound on the time or the memory.
    folded = {name for name, operand in graph.operands.items() if operand.constant}
    for op in graph.operations:
        use = Use(op, graph)
        if (form := FORMS.get(op.type)) is None:
            reasons[op.name] = f"OpenVINO is not shown to agree on {op.type}"
        elif fault := next(_faults(use, form), None):
            reasons[op.name] = f"OpenVINO is not shown to agree on {op.type} {fault}"
        elif inner := _in_bodies(op):
            reasons[op.name] = inner
        elif folded.issuperset(op.reads) and _is_cheap(use, form):
            folded.update(op.writes)
        elif folded.issuperset(op.reads) and not op.type.startswith("Random"):
            reasons[op.name] = "it reads only constants, so OpenVINO would run it while compiling"
    return {name: RefusedAtPrepare(reason) for name, reason in reasons.items()}


def with_folded_weights_as_inputs(graph: Graph) -> Graph:
    """For asking OpenVINO about the graph, which would otherwise begin by folding them."""
    folded = {name for name, operand in graph.operands.items() if operand.constant}
    opened = {}
    for op in graph.operations:
        if folded.issuperset(op.reads):
            folded.update(op.writes)
            for operand in map(graph.operands.__getitem__, op.reads):
                if operand.constant and operand.estimated_bytes >= LARGE_BYTES:
                    opened[operand.name] = replace(operand, constant=False, data=None)
    return replace(graph, operands={**graph.operands, **opened}, inputs=(*graph.inputs, *opened))


def _is_cheap(use: Use, form: OpForm) -> bool:
    def largest(names: tuple[str, ...]) -> float:
        shapes = [use.graph.operands[name].static_shape for name in names]
        return max(math.inf if shape is None else math.prod(shape) for shape in shapes)

    linear = form.empty is Empty.PASSES or use.op.type in _LINEAR
    return linear and largest(use.op.writes) <= largest(use.op.reads)


def _in_bodies(op: Operation) -> str | None:
    for attribute, body in op.bodies.items():
        for name, reason in unproven(body).items():
            return f"{reason} ({name!r} in {attribute})"
    return None


def _faults(use: Use, form: OpForm) -> Iterator[str]:
    """Each check may rely on those before it, since only the first fault is asked for."""
    op, graph = use.op, use.graph
    schema = find_schema(op.type, graph.opsets)
    if use.opset < OPSETS[0] or (schema and schema.since_version > OPSETS[-1]):
        yield f"in opset {use.opset}"
    for operand in map(graph.operands.__getitem__, op.reads + op.writes):
        yield from _shape_faults(operand, use, form)
    if form.ranks is not None and use.rank not in form.ranks:
        yield f"at rank {use.rank}"
    if form.outputs is not None and any(op.outputs[form.outputs :]):
        yield f"with {len(op.writes)} outputs"
    for name in op.attributes:
        if name not in form.attributes:
            yield f"with the attribute {name}"
    for name, allowed in form.attributes.items():
        value = use.attribute(name)
        if allowed is not None and value is not None and value not in allowed:
            yield f"with {name} = {value!r}"
    for position, name in enumerate(op.inputs):
        if name and position in form.absent:
            yield f"with input {position} ({name!r})"
        if position in form.constant and use.is_variable(position):
            yield f"when input {position} ({name!r}) is not constant"
    if form.rule:
        yield from form.rule(use)
    pairs = zip(use.shape(), form.least(use), strict=True) if form.least else ()
    if any(isinstance(size, int) and size < least for size, least in pairs):
        yield "on an image this small"


def _shape_faults(operand: Operand, use: Use, form: OpForm) -> Iterator[str]:
    if operand.shape is None or len(operand.shape) > _MAX_RANK:
        yield f"when {operand.name!r} has an unknown rank, or one above {_MAX_RANK}"
    elif operand.defies_inference:
        yield f"where ONNX's own rule for the shape of {operand.name!r} differs from the kernel's"
    elif 0 in operand.shape:
        op, is_list = use.op, operand.shape == (0,)
        given = operand.constant and op.type in _TAKE_LISTS and operand.name != op.inputs[0]
        # Shape arithmetic joins the rest of a shape to other sizes, and there may be no rest.
        rest = op.type == "Slice" and operand.name in op.outputs
        joined = form.empty is Empty.JOINS and 0 not in (use.result.shape or ())
        if not (is_list and (given or rest)) and not joined:
            yield f"when {operand.name!r} is empty"
