"""Rewrites a sub-model to lose what a device that stores float32 as float16 would lose."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from partitioner.graph import Graph, Operation, Weights
from partitioner.graph.dtypes import Array
from partitioner.graph.rewriting import Names, body_constants, names_in, with_bodies

# From its name, its input, its output and the output's dtype.
MakeCast = Callable[[str, str, str, str], Operation]
_LARGEST = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class _Rounded:
    source: Weights

    @property
    def digest(self) -> str:
        return f"{self.source.digest} as float16"

    def array(self) -> Array:
        values = self.source.array()
        # Converters clamp constants: a mask of -3e38 that became infinite would breed NaNs.
        clamped = np.where(np.isinf(values), values, np.clip(values, -_LARGEST, _LARGEST))
        return clamped.astype(np.float16).astype(np.float32)


def rounded_to_float16(sub_model: Graph, cast: MakeCast, first_setting: Mapping[str, int]) -> Graph:
    """Round what each operation reads and writes. Arithmetic within one stays float32.

    From a type's `first_setting` on, its float inputs are not data, and some decide a shape.
    """
    return _rounded(sub_model, cast, first_setting, *names_in(sub_model))


def _rounded(
    graph: Graph,
    cast: MakeCast,
    first_setting: Mapping[str, int],
    operation_names: Names,
    operand_names: Names,
) -> Graph:
    operands = dict(graph.operands)
    operations: list[Operation] = []
    rounded: dict[str, str] = {}

    def twin(name: str, dtype: str = "float32") -> str:
        twin_name = operand_names.claim(name)
        operands[twin_name] = replace(operands[name], name=twin_name, dtype=dtype)
        return twin_name

    def round_between(source: str, target: str) -> None:
        half = twin(target, "float16")
        for cast_input, cast_output in ((source, half), (half, target)):
            dtype = str(operands[cast_output].dtype)
            operations.append(cast(operation_names.claim("round"), cast_input, cast_output, dtype))

    def is_float32(name: str) -> bool:
        return bool(name) and (operands[name].dtype, operands[name].kind) == ("float32", "tensor")

    def read(name: str) -> str:
        if is_float32(name) and name not in rounded:
            rounded[name] = twin(name)
            if data := operands[name].data:
                operands[rounded[name]] = replace(operands[rounded[name]], data=_Rounded(data))
            else:
                round_between(name, rounded[name])
        return rounded.get(name, name)

    for op in graph.operations:
        if op.group:
            operations.append(op)
            continue
        if op.bodies:
            same = (cast, first_setting, operation_names, operand_names)
            op = with_bodies(op, {k: _rounded(b, *same) for k, b in op.bodies.items()})
        settings = first_setting.get(op.type, len(op.inputs))
        inputs = (*map(read, op.inputs[:settings]), *op.inputs[settings:])
        exact = {name: twin(name) for name in op.writes if is_float32(name)}
        outputs = tuple(exact.get(name, name) for name in op.outputs)
        operations.append(replace(op, inputs=inputs, outputs=outputs))
        for name, exact_name in exact.items():
            round_between(exact_name, name)
            rounded[name] = name
    operands |= body_constants(operations)
    used = {*graph.inputs, *graph.outputs, *(n for op in operations for n in op.reads + op.writes)}
    operands = {name: operand for name, operand in operands.items() if name in used}
    return replace(graph, operands=operands, operations=tuple(operations))
