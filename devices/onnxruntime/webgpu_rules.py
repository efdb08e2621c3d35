"""What the WebGPU provider takes, and then gets wrong or fails to run."""

from __future__ import annotations

from partitioner.graph import Graph, Operation

_UNIMPLEMENTED = {"Resize": "antialias", "BatchNormalization": "training_mode"}


def mistaken_by_webgpu(graph: Graph) -> dict[str, str]:
    return {op.name: fault for op in graph.operations if (fault := _fault(op, graph))}


def _fault(op: Operation, graph: Graph) -> str | None:
    if op.type == "Pow" and "int" in str(graph.operands[op.inputs[0]].dtype):
        return "WebGPU rounds an integer's power to float32"
    if op.type in _UNIMPLEMENTED and op.attributes.get(_UNIMPLEMENTED[op.type]):
        return f"WebGPU takes {op.type} with {_UNIMPLEMENTED[op.type]}, but cannot run it"
    if op.type == "Shape":
        return "the runtime may turn a Shape on WebGPU into work for the CPU"
    if op.type == "Conv" and (form := _conv_form(op, graph)):
        return f"WebGPU takes a Conv {form}, but gets it wrong"
    if op.type == "ConvTranspose" and op.attributes.get("group", 1) > 1:
        return "WebGPU takes a ConvTranspose with groups, but gets it wrong"
    if op.type == "MatMul":
        depth = (graph.operands[op.inputs[0]].shape or [None])[-1]
        if not isinstance(depth, int) or not depth:
            return "WebGPU crashes on a product over an empty axis, which this one may be"
    if op.attributes.get("ceil_mode") and graph.operands[op.outputs[0]].defies_inference:
        return "WebGPU keeps a pooling window that starts in the padding"
    inner = (fault for body in op.bodies.values() for fault in mistaken_by_webgpu(body).values())
    return next(inner, None)


def _conv_form(op: Operation, graph: Graph) -> str | None:
    """Its kernels take channels three or four at a time, and slip where they do not divide so."""
    weights = graph.operands[op.inputs[1]].static_shape
    if weights is None:
        return "whose weights have a free shape"
    (filters, channels, *kernel), groups = weights, op.attributes.get("group", 1)
    if groups > 1:
        each = filters // groups
        return f"with {each} filters in each group" if each > 1 and each % 4 else None
    sizes = (graph.operands[op.inputs[0]].shape or ())[2:]
    if list(sizes) == kernel and any(op.attributes.get("pads", ())):
        return "with padding, and a window of its input's size"
    steps = [*kernel, *op.attributes.get("strides", ())]
    is_pointwise = max(steps) == 1 and not any(op.attributes.get("pads", ()))
    slips = channels > 3 and channels % 3 == 0 and channels % 4 and filters % 4 == 0
    return f"from {channels} channels to {filters}" if slips and not is_pointwise else None
