"""Graphs as ONNX files that keep their weights in one file beside them, and back."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper

from partitioner.errors import InvalidModel, NotRunnable
from partitioner.formats.limits import ModelLimits
from partitioner.formats.onnx.initializers import TensorReader
from partitioner.formats.onnx.passes.unreliable_shapes import is_safer_without_shapes
from partitioner.formats.onnx.reader import read_onnx
from partitioner.formats.onnx.type_protos import operand_from_type, parse_type, type_of
from partitioner.formats.onnx.writer import model_proto
from partitioner.formats.weights import MemoryWeights, WeightFile, WeightStore
from partitioner.graph import Graph, Operand, Shape, Weights

# How much a file declares of its tensors' shapes.
Detail = Literal["sizes", "ranks", "none"]

# Shape inference reads only the constants that are in the model's own file.
_EXTERNAL_FROM_BYTES = 1024


def store_weights(
    model: onnx.ModelProto, external: Mapping[str, Weights], store: WeightStore
) -> None:
    """Point the model's larger initializers at the store. Only one is in memory at a time."""
    for tensor in model.graph.initializer:
        if tensor.name in external:
            offset, length = store.add(external[tensor.name])
        elif len(content := tensor.raw_data) >= _EXTERNAL_FROM_BYTES:
            offset, length = store.add(MemoryWeights(np.frombuffer(content, np.uint8)))
        else:
            continue
        tensor.ClearField("raw_data")
        tensor.ClearField("external_data")
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": store.location, "offset": offset, "length": length}.items():
            tensor.external_data.add(key=key, value=str(value))


def write_model(sub_model: Graph, path: Path, store: WeightStore) -> None:
    details, vendor = details_to_try(sub_model), any(op.vendor for op in sub_model.operations)
    for detail in details if len(details) > 1 and not vendor else ():
        path.write_bytes(_serialised(sub_model, store, detail))
        if _opens(path):
            return
    path.write_bytes(_serialised(sub_model, store, details[0]))


def details_to_try(graph: Graph) -> list[Detail]:
    """The first with which the file opens is the one to keep."""
    # Runtimes check every branch against the sizes declared, even one that those sizes rule out.
    has_bodies = any(op.bodies for op in graph.operations)
    details: list[Detail] = ["sizes", "ranks", "none"] if has_bodies else ["sizes"]
    # They also build on the sizes that their inference gets wrong.
    return (details[1:] or ["ranks"]) if is_safer_without_shapes(graph) else details


def with_detail(graph: Graph, detail: Detail, but_for: Collection[str] = ()) -> Graph:
    def declared(shape: Shape | None) -> Shape | None:
        if shape is None or detail == "sizes":
            return shape
        return (None,) * len(shape) if detail == "ranks" else None

    operands = {
        name: o if o.constant or name in but_for else replace(o, shape=declared(o.shape))
        for name, o in graph.operands.items()
    }
    return replace(graph, operands=operands)


def _serialised(graph: Graph, store: WeightStore, detail: Detail) -> bytes:
    graph = with_detail(graph, detail)
    model, external = model_proto(graph)
    declare_types(model.graph, graph)
    graph.native.metadata.restore(model)
    store_weights(model, external, store)
    return model.SerializeToString(deterministic=True)


def declare_types(proto: onnx.GraphProto, graph: Graph, *, with_shapes: bool = True) -> None:
    """Record what is known of the inner tensors, so that a reader need infer nothing."""
    outputs = {value.name for value in proto.output}
    listed = {value.name: value for value in proto.value_info}
    for node, op in zip(proto.node, graph.operations, strict=False):
        for name, written in zip(op.outputs, node.output, strict=True):
            if name and written not in outputs and graph.operands[name].dtype is not None:
                operand = graph.operands[name]
                value = listed.get(written) or proto.value_info.add(name=written)
                value.type.CopyFrom(
                    type_of(operand if with_shapes else replace(operand, shape=None))
                )
        for attribute in node.attribute:
            if attribute.name in op.bodies:
                declare_types(attribute.g, op.bodies[attribute.name], with_shapes=False)


def _opens(path: Path) -> bool:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    except Exception:  # the runtime's errors have no common base
        return False
    return True


class ModelReader(TensorReader):
    """Reads models whose external data may lie in the given open files, and nowhere else."""

    def __init__(self, files: Mapping[str, WeightFile], limits: ModelLimits) -> None:
        super().__init__(None, limits)
        self._allowed = files

    def read(self, content: bytes, name: str) -> Graph:
        try:
            model = onnx.ModelProto.FromString(content)
        except DecodeError as cause:
            raise InvalidModel(f"it is not an ONNX model ({cause})") from cause
        return read_onnx(model, name, self, self._limits)

    def _open(self, name: str, location: str) -> WeightFile:
        if location not in self._allowed:
            raise InvalidModel(f"constant {name!r} keeps its data in {location!r}, a foreign file")
        return self._allowed[location]


def container_type(operand: Operand) -> str:
    """ONNX's notation for what is not a tensor, such as `seq(tensor(float))`."""
    return _spelt(type_of(operand))


def container_operand(name: str, spelling: str) -> Operand:
    try:
        return operand_from_type(name, parse_type(spelling))
    except (ValueError, RecursionError) as cause:
        raise InvalidModel(f"{name!r} has the unknown type {spelling!r:.80}") from cause


def _spelt(proto: onnx.TypeProto) -> str:
    def element(code: int) -> str:
        return helper.tensor_dtype_to_string(code).rpartition(".")[2].lower()

    match proto.WhichOneof("value"):
        case "sequence_type":
            return f"seq({_spelt(proto.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_spelt(proto.optional_type.elem_type)})"
        case "map_type":
            return f"map({element(proto.map_type.key_type)},{_spelt(proto.map_type.value_type)})"
        case "tensor_type":
            return f"tensor({element(proto.tensor_type.elem_type)})"
    raise NotRunnable("a sequence, map or optional of unknown type cannot be written to a file")
