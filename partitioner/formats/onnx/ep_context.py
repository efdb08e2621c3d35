"""EPContext nodes, in which ONNX Runtime's compiling providers keep what they have compiled."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import onnx

from partitioner.errors import DeviceFailed
from partitioner.formats.onnx.type_protos import text
from partitioner.graph import Graph, Operation

_DOMAIN, _TYPE = "com.microsoft", "EPContext"
# From these the runtime tells whether a binary suits the device, before it loads it.
_COMPATIBILITY = "ep_compatibility_info."


@dataclass(frozen=True)
class Context:
    """One step, compiled."""

    operations: Sequence[Operation]
    properties: Mapping[str, str]
    size: int


def read_context(content: bytes, step: Graph) -> Context:
    """Raises DeviceFailed unless it is EPContext nodes alone, which can take the step's place."""
    model = onnx.ModelProto.FromString(content)
    operations = []
    for node in model.graph.node:
        if (node.domain, node.op_type) != (_DOMAIN, _TYPE):
            raise DeviceFailed(f"it leaves a {node.op_type} outside what it compiled")
        wiring = tuple(node.input), tuple(node.output)
        native = onnx.NodeProto(attribute=node.attribute)
        operations.append(Operation(node.name, f"{_DOMAIN}:{_TYPE}", *wiring, native=native))
    written = {name for op in operations for name in op.writes}
    mentioned = written.union(*(op.reads for op in operations))
    for name in sorted((mentioned - step.operands.keys()) | (set(step.outputs) - written)):
        raise DeviceFailed(f"what it compiled does not exchange {name!r} as the step does")
    entries = ((text(each.key), text(each.value)) for each in model.metadata_props)
    properties = {key: value for key, value in entries if key.startswith(_COMPATIBILITY)}
    return Context(operations, properties, len(content))


def rebuilt(graph: Graph, operations: Sequence[Operation]) -> Graph:
    """The graph of these operations, without the weights that have gone into contexts."""
    used = {*graph.inputs, *graph.outputs, *(n for op in operations for n in op.reads + op.writes)}
    operands = {name: operand for name, operand in graph.operands.items() if name in used}
    # Other initializers that the file listed as inputs may have been folded, so they are fixed.
    overridable = {name: operands[name] for name in graph.defaults}
    for name, data in graph.defaults.items():
        operands[name] = replace(operands[name], shape=data.array().shape, constant=True, data=data)
    has_context = any(op.type == f"{_DOMAIN}:{_TYPE}" for op in operations)
    return replace(
        graph,
        operands=operands,
        operations=tuple(operations),
        inputs=tuple(name for name in graph.inputs if name not in overridable),
        overridable=overridable,
        opsets={_DOMAIN: 1, **graph.opsets} if has_context else graph.opsets,
    )
