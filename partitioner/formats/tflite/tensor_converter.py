"""Makes an operand of each tensor, checking it against its buffer."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from partitioner.errors import InvalidModel
from partitioner.formats.bit_packing import from_bytes
from partitioner.formats.limits import MAX_RANK, ModelLimits
from partitioner.formats.tflite import buffer_values
from partitioner.formats.tflite.flatbuffer import Flatbuffer, Span
from partitioner.formats.tflite.native import DTYPES, TensorRecord, as_list, record_of
from partitioner.formats.weights import LARGE_BYTES, FileWeights, MemoryWeights, Zeros
from partitioner.graph import Operand, Shape, Weights, format_shape


class TensorConverter:
    def __init__(self, flatbuffer: Flatbuffer, limits: ModelLimits) -> None:
        self._flatbuffer, self._limits = flatbuffer, limits
        # Tensors that share a buffer share their weights, and are written with one buffer again.
        self._weights: dict[object, Weights] = {}

    def operand(self, name: str, tensor: Any, is_given: bool) -> Operand:
        """A tensor that `is_given` is an input or an operator's output, whatever its buffer."""
        try:
            return self._operand(name, tensor, is_given)
        except ValueError as cause:
            raise InvalidModel(f"tensor {name!r:.200}: {cause}") from cause

    def _operand(self, name: str, tensor: Any, is_given: bool) -> Operand:
        record = TensorRecord(tensor)
        declared = record.declared_shape
        if tensor.type not in DTYPES:
            raise ValueError(f"its type, {tensor.type}, is not known to the installed LiteRT")
        if getattr(tensor, "externalBuffer", 0):
            raise ValueError("its values are in another file; convert the model into one file")
        if len(declared) > MAX_RANK or any(dim < 0 for dim in declared):
            raise ValueError(f"its shape cannot be {format_shape(declared[: MAX_RANK + 1])}")
        dtype, span = DTYPES[tensor.type], self._flatbuffer.span(tensor.buffer, f"tensor {name!r}")
        operand = Operand(name, dtype, declared, native=record)
        self._limits.check_operand(operand)
        _check_scales(tensor.quantization)
        if tensor.isVariable and is_given:
            raise ValueError("it is a variable, and also an input or an operator's output")
        if dtype is None:
            return operand
        if is_given:
            return replace(operand, shape=_signature(tensor, declared), assumed_shape=declared)
        if tensor.isVariable or not math.prod(declared):
            return without_values(operand, self._flatbuffer.read(span))
        if not span.length and not tensor.sparsity:
            return operand
        if dtype != "string" and not tensor.sparsity:
            return replace(operand, constant=True, data=self._dense(operand, span))
        content = self._flatbuffer.read(span)
        data = (
            buffer_values.strings(content, declared)
            if dtype == "string"
            else buffer_values.sparse(content, dtype, declared, tensor.sparsity)
        )
        return replace(operand, constant=True, data=data, native=replace(record, encoded=content))

    def _dense(self, operand: Operand, span: Span) -> Weights:
        dtype, shape, needed = str(operand.dtype), operand.estimated_shape, operand.estimated_bytes
        if span.length < needed:
            raise ValueError(
                f"{dtype} {format_shape(shape)} takes {needed:,} bytes, and its buffer has "
                f"{span.length:,}"
            )
        key, file = (span.offset, dtype, shape), self._flatbuffer.file
        if key not in self._weights:
            self._weights[key] = (
                FileWeights(file, span.offset, dtype, shape)
                if file and needed >= LARGE_BYTES
                else MemoryWeights(
                    from_bytes(self._flatbuffer.read(Span(span.offset, needed)), dtype, shape)
                )
            )
        return self._weights[key]


def without_values(operand: Operand, content: bytes = b"") -> Operand:
    """State or scratch space. A device holds it as it holds a constant, and it never crosses."""
    data = Zeros(str(operand.dtype), operand.estimated_shape)
    record = replace(record_of(operand), encoded=content)
    return replace(operand, constant=True, data=data, native=record)


def _signature(tensor: Any, declared: tuple[int, ...]) -> Shape | None:
    """The shape with None for each dimension that the file leaves open."""
    if not declared and not tensor.hasRank:  # a scalar, or of unknown rank
        return None
    signature = as_list(tensor.shapeSignature)
    if len(signature) != len(declared):
        return declared
    return tuple(None if given < 0 else dim for given, dim in zip(signature, declared, strict=True))


def _check_scales(quantisation: Any) -> None:
    """A count that does not suit the shape is left to the runtime, since they differ on that."""
    if not all(0 <= scale < math.inf for scale in as_list(quantisation and quantisation.scale)):
        raise ValueError("a scale of its quantisation is negative, infinite or not a number")
