"""Between ONNX's types and tensors and ours."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper

from partitioner.errors import InvalidModel
from partitioner.graph import Dim, Kind, Operand
from partitioner.graph.dtypes import BITS, dtype_of

DTYPES: dict[int, str] = {
    code: dtype_of(np.empty(0, helper.tensor_dtype_to_np_dtype(code)))
    for code in helper.get_all_tensor_dtypes()
}
DTYPES = {code: dtype for code, dtype in DTYPES.items() if dtype in BITS}
ELEMENT_TYPES = {dtype: code for code, dtype in DTYPES.items()}


def text(value: str | bytes) -> str:
    """Protobuf hands over bytes where a string is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="backslashreplace")


def normal_dim(dim: Dim) -> Dim:
    """Exporters write an unknown dimension as -1, `?` or an empty name."""
    if isinstance(dim, str):
        return None if dim.strip() in ("", "?", "-1", "None") else dim
    return None if dim is None or dim < 0 else dim


def operand_from_type(name: str, proto: onnx.TypeProto) -> Operand:
    field = proto.WhichOneof("value")
    if field is None:
        return Operand(name)
    if field == "tensor_type":
        tensor = proto.tensor_type
        shape = tuple(map(_dim, tensor.shape.dim)) if tensor.HasField("shape") else None
        return Operand(name, DTYPES.get(tensor.elem_type), shape)
    native = onnx.TypeProto()
    native.CopyFrom(proto)
    if field == "map_type":
        return Operand(
            name,
            operand_from_type(name, proto.map_type.value_type).dtype,
            kind="map",
            native=_shapeless(native),
        )
    if field == "sparse_tensor_type":
        raise InvalidModel(
            f"operand {name!r} is declared as a sparse tensor. hetplan reads sparse constants, "
            "but passes only dense tensors in, out and between operations; declare it as dense"
        )
    if field not in ("sequence_type", "optional_type"):
        raise InvalidModel(f"operand {name!r} is of an unsupported kind, {field}")
    inner = operand_from_type(name, getattr(proto, field).elem_type)
    kind: Kind = "sequence"
    if field == "optional_type":
        kind = "optional" if inner.kind == "tensor" else "optional_sequence"
    return replace(inner, shape=None, kind=kind, native=_shapeless(native))


def _shapeless(proto: onnx.TypeProto) -> onnx.TypeProto:
    """What a container says of its elements' shapes is too often wrong to build on."""
    field = proto.WhichOneof("value")
    if field == "tensor_type":
        proto.tensor_type.ClearField("shape")
    elif field == "map_type":
        _shapeless(proto.map_type.value_type)
    elif field in ("sequence_type", "optional_type"):
        _shapeless(getattr(proto, field).elem_type)
    return proto


def _dim(dim: onnx.TensorShapeProto.Dimension) -> Dim:
    return normal_dim(dim.dim_value if dim.HasField("dim_value") else text(dim.dim_param))


def type_of(operand: Operand) -> onnx.TypeProto:
    if operand.native is not None:
        native: onnx.TypeProto = operand.native
        return native
    if operand.dtype is None:
        return onnx.TypeProto()
    # Without names: ONNX Runtime would plan its memory on equal names meaning equal sizes.
    shape = operand.shape and [dim if isinstance(dim, int) else None for dim in operand.shape]
    return helper.make_tensor_type_proto(ELEMENT_TYPES[operand.dtype], shape)


def parse_type(spelling: str) -> onnx.TypeProto:
    """ONNX Runtime's notation, such as `seq(map(int64,tensor(float)))`."""
    match = re.fullmatch(r"(\w+)\((.*)\)", spelling)
    outer, inner = match.groups() if match else ("tensor", spelling)
    if outer == "seq":
        return helper.make_sequence_type_proto(parse_type(inner))
    if outer == "optional":
        return helper.make_optional_type_proto(parse_type(inner))
    if outer == "map":
        key, _, value = inner.partition(",")
        return helper.make_map_type_proto(parse_type(key).tensor_type.elem_type, parse_type(value))
    return helper.make_tensor_type_proto(onnx.TensorProto.DataType.Value(inner.upper()), None)
