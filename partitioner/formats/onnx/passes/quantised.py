"""Finds DequantizeLinear → operation → QuantizeLinear, which a device takes whole or not at all."""

from __future__ import annotations

from dataclasses import replace

from partitioner.formats.protocol import Quantisation
from partitioner.graph import Graph, Group, Operation
from partitioner.graph.dtypes import is_float
from partitioner.graph.rewriting import Names, names_in, nested_operations

_DEQUANTIZE = ("DequantizeLinear", "com.microsoft:DequantizeLinear")
_QUANTIZE = ("QuantizeLinear", "com.microsoft:QuantizeLinear")
_BIAS_POSITION = {
    **dict.fromkeys(("Conv", "ConvTranspose", "Gemm"), 2),
    **dict.fromkeys(("com.microsoft:FusedConv", "com.microsoft:FusedGemm"), 2),
    **{f"{kind}Normalization": 2 for kind in ("Batch", "Group", "Instance", "Layer")},
    **dict.fromkeys(("DeformConv", "GRU", "LSTM", "RNN"), 3),
}
QUANTISATION = Quantisation(dict(zip(_QUANTIZE, _DEQUANTIZE, strict=True)), _BIAS_POSITION)


def with_quantised_groups(graph: Graph) -> Graph:
    """Mark each group, put its members side by side, and give it its own DequantizeLinears."""
    if not any(op.type in _QUANTIZE for op in nested_operations(graph)):
        return graph
    return _grouped(graph, *names_in(graph))


def _grouped(graph: Graph, operation_names: Names, operand_names: Names) -> Graph:
    def with_grouped_bodies(op: Operation) -> Operation:
        bodies = {k: _grouped(b, operation_names, operand_names) for k, b in op.bodies.items()}
        return replace(op, bodies=bodies) if bodies else op

    found = {op.name: ends for op in graph.operations if (ends := _ends(op, graph))}
    operands, copies = dict(graph.operands), []
    members: dict[str, list[Operation]] = {}
    absorbed: set[str] = set()
    for core_name, (dequantizers, quantizers) in found.items():
        core = graph.by_name[core_name]
        group = Group(core_name, str(operands[dequantizers[0].inputs[0]].dtype))
        own, renamed = [], {}
        for op in dequantizers:
            result = op.outputs[0]
            only_groups_read = all(reader.name in found for reader in graph.consumers[result])
            if op.name not in absorbed and only_groups_read and result not in graph.outputs:
                absorbed.add(op.name)
                own.append(op)
                continue
            renamed[result] = operand_names.claim(result)
            operands[renamed[result]] = replace(operands[result], name=renamed[result])
            copies.append(operation_names.claim(op.name))
            own.append(replace(op, name=copies[-1], outputs=(renamed[result],)))
        core = replace(core, inputs=tuple(renamed.get(name, name) for name in core.inputs))
        members[core_name] = [replace(op, group=group) for op in [*own, core, *quantizers]]
        absorbed.update(op.name for op in quantizers)
    # A group takes its operation's place: all that it reads exists by then.
    operations = tuple(
        member
        for op in graph.operations
        if op.name not in absorbed
        for member in members.get(op.name) or [with_grouped_bodies(op)]
    )
    return replace(graph, operands=operands, operations=operations, copies=tuple(copies))


def _ends(op: Operation, graph: Graph) -> tuple[list[Operation], list[Operation]] | None:
    """The DequantizeLinears before the operation and the QuantizeLinears after, if it is a core."""
    if op.bodies or op.type in _DEQUANTIZE + _QUANTIZE:
        return None
    dequantizers = []
    for name in op.reads:
        producer = graph.producers.get(name)
        if producer is not None and producer.type in _DEQUANTIZE:
            dequantizers.append(producer)
        elif is_float(graph.operands[name].dtype) and not graph.operands[name].constant:
            return None
    quantizers = [
        reader
        for name in op.writes
        for reader in graph.consumers.get(name, ())
        if reader.type in _QUANTIZE
        and reader.inputs[0] == name
        and not any(parameter in graph.producers for parameter in reader.inputs[1:])
    ]
    return (dequantizers, quantizers) if dequantizers and quantizers else None
