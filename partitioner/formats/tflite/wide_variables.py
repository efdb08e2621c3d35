"""Keeps resource variables away from XNNPACK, in the files that are run here.

Where a variable is read and assigned more than once, XNNPACK may give a read the later value, and
whether it does depends on what else is in the step. It leaves a variable of a wider type to
LiteRT's own kernels, and casting there and back is exact.
"""

from __future__ import annotations

from dataclasses import replace

from partitioner.formats.tflite.native import builtin_record
from partitioner.graph import Graph, Operand, Operation

_WIDER = {"float32": "float64", "int8": "int32", "uint8": "int32"}


def with_wide_variables(graph: Graph) -> Graph:
    operands = dict(graph.operands)

    def rewritten(op: Operation) -> list[Operation]:
        if op.bodies:
            op = replace(op, bodies={k: with_wide_variables(body) for k, body in op.bodies.items()})
        if initialisers := tuple(rewritten(each)[0] for each in op.native.initialisers):
            op = replace(op, native=replace(op.native, initialisers=initialisers))
        if op.type not in ("READ_VARIABLE", "ASSIGN_VARIABLE"):
            return [op]
        narrow = operands[op.outputs[0] if op.type == "READ_VARIABLE" else op.inputs[1]]
        if narrow.dtype not in _WIDER:
            return [op]
        name = f"\0{op.name}"
        operands[name] = Operand(
            name, _WIDER[narrow.dtype], narrow.shape, assumed_shape=narrow.assumed_shape
        )
        cast = Operation(name, "CAST", (), (), native=builtin_record("CAST"))
        if op.type == "READ_VARIABLE":
            return [replace(op, outputs=(name,)), replace(cast, inputs=(name,), outputs=op.outputs)]
        widened = replace(cast, inputs=(narrow.name,), outputs=(name,))
        return [widened, replace(op, inputs=(op.inputs[0], name))]

    operations = tuple(each for op in graph.operations for each in rewritten(op))
    return replace(graph, operands=operands, operations=operations)
