"""The Open Inference Protocol's messages, with the binary tensor extension."""

from __future__ import annotations

import math
import struct
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import Field, Strict

from partitioner.documents import Schema
from partitioner.errors import suggest
from partitioner.formats import MAX_RANK
from partitioner.graph import format_shape
from partitioner.graph.dtypes import Array, dtype_of, numpy_dtype
from partitioner.plan import Record

from ... import Graph
from ...errors import InvalidInput
from ...types import Value
from .requests import Size
from .results import json_bytes
from .tensors import shaped, to_json

DATATYPES = {
    **{f"{sign}int{n}": f"{sign.upper()}INT{n}" for sign in ("", "u") for n in (8, 16, 32, 64)},
    **{f"float{bits}": f"FP{bits}" for bits in (16, 32, 64)},
    "bool": "BOOL",
    "bfloat16": "BF16",
    "string": "BYTES",
}
_DTYPES = {datatype: dtype for dtype, datatype in DATATYPES.items()}
# Ignoring one of these would give an answer other than the one asked for.
_UNSUPPORTED = ("classification", "shared_memory_region")
_STRING_LENGTH = struct.Struct("<I")

Parameters = dict[str, Any] | None


class InferInput(Schema):
    name: str
    shape: list[Annotated[Size, Strict()]] = Field(max_length=MAX_RANK)
    datatype: str = Field(json_schema_extra={"enum": [*_DTYPES]})
    parameters: Parameters = None
    data: Any = Field(default=None, description="Flat or nested, unless it follows as binary.")


class RequestedOutput(Schema):
    name: str
    parameters: Parameters = None


class InferRequest(Schema):
    id: str | None = None
    model_name: str | None = Field(default=None, description="Ignored: the path names the model.")
    model_version: str | None = Field(default=None, description="Ignored likewise.")
    parameters: Parameters = None
    inputs: list[InferInput]
    outputs: list[RequestedOutput] | None = None


class InferOutput(Record):
    name: str
    shape: list[int]
    datatype: str
    parameters: Parameters = None
    data: list[Any] | None = None


class InferResponse(Record):
    model_name: str
    model_version: str
    id: str | None = None
    outputs: list[InferOutput]


def decode_inputs(request: InferRequest, binary: memoryview) -> dict[str, Value]:
    tensors: list[InferInput | RequestedOutput] = [*request.inputs, *(request.outputs or ())]
    for tensor in tensors:
        for parameter in _UNSUPPORTED:
            if (tensor.parameters or {}).get(parameter):
                raise InvalidInput(f"{tensor.name!r}: the parameter {parameter!r} is not supported")
    inputs: dict[str, Value] = {}
    for given in request.inputs:
        name, size = given.name, (given.parameters or {}).get("binary_data_size")
        if name in inputs:
            raise InvalidInput(f"input {name!r} is given twice")
        if given.datatype not in _DTYPES:
            nearest = suggest(given.datatype, _DTYPES)
            raise InvalidInput(f"input {name!r}: unknown datatype {given.datatype!r:.40}{nearest}")
        if (size is None) == (given.data is None):
            raise InvalidInput(f"input {name!r} needs either `data` or `binary_data_size`")
        if size is None:
            inputs[name] = shaped(name, _DTYPES[given.datatype], given.data, given.shape)
            continue
        if type(size) is not int or not 0 <= size <= len(binary):
            raise InvalidInput(
                f"input {name!r} has a binary_data_size of {size!r:.40}, and {len(binary)} bytes "
                "of the body are left for it"
            )
        inputs[name], binary = _from_binary(given, binary[:size]), binary[size:]
    if binary:
        raise InvalidInput(f"the body has {len(binary)} bytes that belong to no input")
    return inputs


def decode_raw(model: Graph, planned: Graph, content: bytes) -> dict[str, Value]:
    """Triton's raw binary request: the one input's bytes, whose number must settle its shape."""
    needed = [name for name in model.inputs if name not in model.defaults]
    if len(needed) != 1:
        raise _not_raw(f"the model has {len(needed)} inputs, not one")
    operand = model.operands[needed[0]]
    name, dtype, shape = operand.name, str(operand.dtype), operand.shape
    if operand.kind != "tensor" or dtype not in DATATYPES:
        raise _not_raw(f"this protocol has no datatype for input {name!r}")
    if shape is None or sum(not isinstance(dim, int) for dim in shape) > 1:
        shape = planned.operands[name].shape
    fixed = [dim for dim in shape or () if isinstance(dim, int)]
    if shape is None or len(shape) - len(fixed) > 1:
        raise _not_raw(f"input {name!r} has more than one free dimension; plan it with a shape")
    if dtype == "string":  # one element, without its length before it
        if math.prod(fixed) != 1:
            raise _not_raw(f"it holds one text, and input {name!r} is {format_shape(shape)}")
        content, free = _STRING_LENGTH.pack(len(content)) + content, 1
    else:
        slice_bytes = math.prod(fixed) * numpy_dtype(dtype).itemsize
        free = len(content) // max(slice_bytes, 1)
        if len(content) != slice_bytes * (1 if len(fixed) == len(shape) else free):
            wanted = f"{DATATYPES[dtype]} {format_shape(shape)}"
            raise _not_raw(f"its {len(content)} bytes do not fit input {name!r}, {wanted}")
    sizes = [dim if isinstance(dim, int) else free for dim in shape]
    given = InferInput(name=name, shape=sizes, datatype=DATATYPES[dtype])
    return {name: _from_binary(given, memoryview(content))}


def _not_raw(reason: str) -> InvalidInput:
    return InvalidInput(f"Inference-Header-Content-Length: 0 makes a raw request, but {reason}")


def encode_response(
    model_name: str, request: InferRequest, outputs: Mapping[str, Value]
) -> tuple[bytes, int | None]:
    """The body, and the length of its JSON if binary tensors follow that."""
    by_default = (request.parameters or {}).get("binary_data_output", False)
    wishes = {wanted.name: wanted.parameters or {} for wanted in request.outputs or ()}
    described, blobs = [], []
    for name, value in outputs.items():
        if not isinstance(value, np.ndarray) or dtype_of(value) not in DATATYPES:
            raise InvalidInput(
                f"this protocol has no datatype for output {name!r}; use POST /plans/{{id}}/run"
            )
        entry = {"name": name, "datatype": DATATYPES[dtype_of(value)], "shape": value.shape}
        if wishes.get(name, {}).get("binary_data", by_default):
            blobs.append(_to_binary(value))
            described.append(entry | {"parameters": {"binary_data_size": len(blobs[-1])}})
        else:
            described.append(entry | {"data": to_json(value.reshape(-1))})
    identity = {} if request.id is None else {"id": request.id}
    header = json_bytes(
        {"model_name": model_name, "model_version": "1", **identity, "outputs": described}
    )
    return b"".join([header, *blobs]), len(header) if blobs else None


def _from_binary(given: InferInput, content: memoryview) -> Array:
    dtype = _DTYPES[given.datatype]
    if dtype == "string":
        return shaped(given.name, dtype, _strings(given.name, content), given.shape)
    needed = math.prod(given.shape) * numpy_dtype(dtype).itemsize
    if needed != len(content):
        raise InvalidInput(
            f"input {given.name!r} has {len(content)} bytes, and {given.datatype} {given.shape} "
            f"takes {needed}"
        )
    # Any byte but 0 is true, and kernels assume that a true is 1.
    flat = np.frombuffer(content, "u1") != 0 if dtype == "bool" else None
    try:
        return (np.frombuffer(content, numpy_dtype(dtype)) if flat is None else flat).reshape(
            given.shape
        )
    except ValueError as cause:
        raise InvalidInput(f"input {given.name!r}: {cause}") from cause


def _strings(name: str, content: memoryview) -> list[str]:
    strings = []
    try:
        while content:
            end = _STRING_LENGTH.size + _STRING_LENGTH.unpack_from(content)[0]
            if end > len(content):
                raise struct.error
            strings.append(str(content[_STRING_LENGTH.size : end], "utf-8"))
            content = content[end:]
    except (struct.error, UnicodeDecodeError) as cause:
        raise InvalidInput(
            f"input {name!r}: element {len(strings)} is not a 4-byte length followed by UTF-8 text"
        ) from cause
    return strings


def _to_binary(array: Array) -> bytes:
    if dtype_of(array) != "string":
        return array.tobytes()
    texts = (item if isinstance(item, bytes) else str(item).encode() for item in array.flat)
    return b"".join(_STRING_LENGTH.pack(len(text)) + text for text in texts)
