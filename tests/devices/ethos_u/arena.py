"""Runs a deployable file over one real arena, with LiteRT's kernels standing in for the NPU.

Every tensor that Vela placed is read from its offset and written to it, so a wrong layout or order
gives wrong outputs. The command streams themselves are not run.
"""

import copy

import numpy as np

from partitioner.driver import PrepareOptions
from tests.partitioner.formats.tflite.building import Plain, packed, unpacked


def is_npu(model, operator):
    return model.operatorCodes[operator.opcodeIndex].customCode == b"ethos-u"


def offsets_of(model):
    [entry] = [each for each in model.metadata if each.name == b"OfflineMemoryAllocation"]
    return model.buffers[entry.buffer].data.view("<i4")[3:]


def run_over_arena(content, compiled, inputs):
    """For a model without state. `compiled` gives the NPU steps' operations."""
    model, graph = unpacked(content), compiled.graph
    subgraph, offsets = model.subgraphs[0], offsets_of(model)
    # A copy that Vela makes of a tensor is numbered.
    names = [tensor.name.decode().partition("#")[0] for tensor in subgraph.tensors]
    arena, elsewhere = np.zeros(1 << 25, "u1"), {}
    # What one NPU step leaves for another lies in the arena under no name.
    within_npu = {}

    def view(index):
        operand = graph.operands[names[index]]
        span = arena[offsets[index] :][: operand.estimated_bytes]
        return span.view(operand.dtype).reshape(operand.shape)

    def read(index):
        if (data := model.buffers[subgraph.tensors[index].buffer].data) is not None:
            operand = graph.operands[names[index]]
            return data.view(operand.dtype).reshape(operand.shape)
        return view(index).copy() if offsets[index] >= 0 else elsewhere[index]

    def write(index, value):
        if offsets[index] >= 0:
            view(index)[...] = value
        elsewhere[index] = value

    for index in subgraph.inputs:
        write(index, inputs[names[index]])
    steps = (step for step in compiled.plan.steps if step.device == "npu")
    for operator in subgraph.operators:
        if not is_npu(model, operator):
            given = [i for i in dict.fromkeys(operator.inputs) if i in elsewhere]
            results = Plain(_alone(model, operator, given))({i: read(i) for i in given})
            for index, value in zip(operator.outputs, results.values(), strict=True):
                write(index, value)
            continue
        step = next(steps)
        known = within_npu | {
            names[i]: read(i) for i in operator.inputs[4:] if names[i] in graph.operands
        }
        written = [name for op in step.operations for name in graph.by_name[op].writes]
        part = graph.part(step.operations, step.inputs, written)
        prepared = compiled.system.driver("npu").prepare(part, PrepareOptions())
        results = prepared.run([known[name] for name in step.inputs], [None] * len(written))
        within_npu = known | dict(zip(written, results, strict=True))
        for index in (i for i in operator.outputs if names[i] in within_npu):
            write(index, within_npu[names[index]])
    return {names[index]: read(index) for index in subgraph.outputs}


def _alone(model, operator, given):
    alone = copy.copy(model)
    first = copy.copy(model.subgraphs[0])
    first.operators, first.inputs, first.outputs = [operator], given, operator.outputs
    alone.subgraphs, alone.signatureDefs = [first, *model.subgraphs[1:]], None
    return packed(alone)
