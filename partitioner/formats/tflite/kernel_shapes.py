"""Carries the inputs' shapes through a graph, by asking each operation's kernel.

A file declares every shape, but LiteRT believes none of them, and they hold for one size of input.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from partitioner.errors import DeviceFailed, InvalidModel
from partitioner.formats.limits import ModelLimits
from partitioner.formats.protocol import Hints
from partitioner.formats.tflite import kernel_trials
from partitioner.formats.tflite.native import can_cross, is_variable, record_of
from partitioner.formats.tflite.operator_types import RANDOM_TYPES, RESOURCE_OPERANDS, SIZING_INPUTS
from partitioner.formats.weights import LARGE_BYTES, MemoryWeights
from partitioner.graph import Graph, Operand, Operation, Shape, format_shape
from partitioner.graph.dtypes import Array, numpy_dtype
from partitioner.graph.rewriting import with_bodies
from partitioner.isolation import CallFailed, ChildDied, ChildKilled

Operands = dict[str, Operand]
# By type: how many of its inputs come before those that its bodies take.
_CALLERS = {"IF": 1, "WHILE": 0, "STABLEHLO_WHILE": 0, "STABLEHLO_COMPOSITE": 0, "CALL_ONCE": 0}


class KernelShapes:
    def __init__(
        self, hints: Hints, limits: ModelLimits, is_resized: bool, is_resizable: bool
    ) -> None:
        self._is_resizable = is_resizable
        self._hints, self._limits, self._is_resized = hints, limits, is_resized
        # What follows from shapes alone, as constants.
        self.known: Operands = {}
        self.assumptions: dict[str, str] = {}

    def run(self, graph: Graph, inputs: Sequence[Operand]) -> Graph:
        operands = dict(graph.operands)
        for name, given in zip(graph.inputs, inputs, strict=True):
            operands[name] = _shaped(operands[name], given.shape, given.estimated_shape)
        operations = []
        for op in graph.operations:
            op, outputs = self._visit(op, operands)
            for operand in outputs:
                operands[operand.name] = operand = self._with_assumption(operand, op, operands)
                if operand.static_shape is not None:
                    self._limits.check_operand(operand)
            self._evaluate(op, operands)
            operations.append(op)
        return replace(graph, operands=operands, operations=tuple(operations))

    def _visit(self, op: Operation, operands: Operands) -> tuple[Operation, list[Operand]]:
        outputs = [operands[name] for name in op.writes if not record_of(operands[name]).is_token]
        if op.type in _CALLERS:
            return self._through_bodies(op, operands, outputs)
        if op.vendor:
            refusal = f"LiteRT has no kernel for the custom operator {op.type}"
            return replace(op, engine_refusal=refusal), self._as_declared(op, operands, outputs)
        if op.type in RESOURCE_OPERANDS or any(operands[name].dtype is None for name in op.reads):
            return op, self._as_declared(op, operands, outputs)
        own = self._with_known(op, operands)
        if any(
            name and not own[name].constant
            for name in op.inputs[SIZING_INPUTS.get(op.type, slice(0))]
        ):
            return op, [_open(operand) for operand in outputs]
        is_certain = all(operands[name].static_shape is not None for name in op.reads)
        try:
            shapes = kernel_trials.output_shapes(op, own)
        except CallFailed as error:
            if is_certain:
                op = replace(op, engine_refusal=self._refusal(op, error))
            return op, self._as_declared(op, operands, outputs)
        return op, [
            _shaped(operand, shape, shape)
            if is_certain and shape is not None
            else _open(operand, shape)
            for operand, shape in zip(outputs, shapes, strict=True)
        ]

    def _refusal(self, op: Operation, error: CallFailed) -> str:
        """TFLite Micro runs some files that LiteRT will not, but only at their own shapes."""
        if isinstance(error, ChildKilled):
            raise DeviceFailed(f"LiteRT did not finish checking {op.name!r}: {error}")
        if isinstance(error, ChildDied):
            raise InvalidModel(
                f"operation {op.name!r} is inconsistent: when LiteRT checked its operands and "
                f"options, {error}"
            )
        if self._is_resized:
            raise InvalidModel(f"operation {op.name!r}: {kernel_trials.in_short(error)}")
        remedy = "; if the file's starting size is at fault, give another" * self._is_resizable
        return f"LiteRT refuses it: {kernel_trials.in_short(error).rstrip('.')}{remedy}"

    def _as_declared(
        self, op: Operation, operands: Operands, outputs: list[Operand]
    ) -> list[Operand]:
        """Where no kernel can be asked, the file is believed for the inputs that it declares."""
        inputs = (operands[name] for name in op.reads if not operands[name].constant)
        if any(each.static_shape != record_of(each).declared_shape for each in inputs):
            return [_open(operand) for operand in outputs]
        # An open dimension follows from the inputs, unless the operator is one that is not known.
        stays_open = op.vendor or op.type == "READ_VARIABLE" or self._is_resized
        return [
            each
            if stays_open or each.shape is None
            else _shaped(each, each.estimated_shape, each.estimated_shape)
            for each in outputs
        ]

    def _through_bodies(
        self, op: Operation, operands: Operands, outputs: list[Operand]
    ) -> tuple[Operation, list[Operand]]:
        arguments = [operands[name] for name in op.inputs[_CALLERS[op.type] :] if name]
        _check_call(op, arguments, outputs)
        bodies = {key: self.run(body, arguments) for key, body in op.bodies.items()}
        results = [_results(body) for key, body in bodies.items() if key != "cond"]
        if "cond" in bodies:  # a loop's shapes are certain only if no trip changes them
            if any(a.shape != b.shape for a, b in zip(arguments, results[0], strict=True)):
                arguments = [_shaped(each, None, each.estimated_shape) for each in arguments]
                self.known = {n: o for n, o in self.known.items() if n in operands}
                bodies = {key: self.run(body, arguments) for key, body in op.bodies.items()}
            results = [arguments]
        settled = []
        for operand, *given in zip(outputs, *results, strict=True):
            shapes = {each.static_shape for each in given}
            shape = given[0].estimated_shape
            is_certain = shapes == {shape}
            settled.append(_shaped(operand, shape, shape) if is_certain else _open(operand, shape))
        refusals = (o.engine_refusal for body in bodies.values() for o in body.operations)
        refusal = next(filter(None, refusals), None)
        return replace(with_bodies(op, bodies), engine_refusal=refusal), settled

    def _with_assumption(self, operand: Operand, op: Operation, operands: Operands) -> Operand:
        if operand.static_shape is not None or operand.dtype is None:
            return operand
        name, likely = operand.name, format_shape(operand.estimated_shape)
        if name in self._hints:
            hint = self._hints[name]
            self.assumptions[name] = f"{name!r} is taken to be {format_shape(hint)}, as hinted"
            return replace(operand, assumed_shape=hint, hinted=True)
        if all(operands[each].static_shape is not None for each in op.reads):
            self.assumptions[name] = (
                f"the shape of {name!r} is known only at run time; assumed {likely}"
            )
        return operand

    def _with_known(self, op: Operation, operands: Operands) -> Operands:
        return {name: self.known.get(name) or operands[name] for name in op.reads + op.writes}

    def _evaluate(self, op: Operation, operands: Operands) -> None:
        """Shape arithmetic: SHAPE or RANK, and all that follows from them and from constants."""
        own = self._with_known(op, operands)
        inputs, outputs = [own[name] for name in op.reads], [own[name] for name in op.writes]
        if op.engine_refusal or op.bodies or op.type in RANDOM_TYPES:
            return
        if not all(
            can_cross(o) and o.poolable and o.estimated_bytes < LARGE_BYTES for o in outputs
        ):
            return
        values: Sequence[Array]
        if op.type in ("SHAPE", "RANK") and (shape := inputs[0].static_shape) is not None:
            dtype = numpy_dtype(str(outputs[0].dtype))
            values = [np.array(shape if op.type == "SHAPE" else len(shape), dtype)]
        elif any(each.name in self.known for each in inputs) and all(
            each.constant and not is_variable(each) for each in inputs
        ):
            try:
                values = kernel_trials.output_values(op, own)
            except CallFailed:
                return
        else:
            return
        for operand, value in zip(outputs, values, strict=False):
            data = MemoryWeights(value)
            self.known[operand.name] = replace(operand, shape=value.shape, constant=True, data=data)


def _results(body: Graph) -> list[Operand]:
    return [body.operands[name] for name in body.outputs]


def _check_call(op: Operation, arguments: list[Operand], outputs: list[Operand]) -> None:
    if not op.bodies:
        raise InvalidModel(f"operation {op.name!r} names no subgraph to run")
    for key, body in op.bodies.items():
        wanted = (len(arguments), 1 if key == "cond" else len(outputs))
        if (len(body.inputs), len(body.outputs)) != wanted or (
            key == "cond" and len(arguments) != len(outputs)
        ):
            raise InvalidModel(
                f"operation {op.name!r} has {len(arguments)} arguments and {len(outputs)} results, "
                f"and its {key} subgraph takes {len(body.inputs)} and gives {len(body.outputs)}"
            )


def _shaped(operand: Operand, shape: Shape | None, likely: tuple[int, ...]) -> Operand:
    return replace(operand, shape=shape, assumed_shape=likely)


def _open(operand: Operand, likely: tuple[int, ...] | None = None) -> Operand:
    """Of unknown size. Of what the file says, only the dimensions beside an open one are kept."""
    shape = operand.shape
    if operand.static_shape is not None:
        shape = (None,) * len(operand.static_shape) or None
    if likely is not None and shape is not None and len(likely) != len(shape):
        shape = None
    return _shaped(operand, shape, operand.estimated_shape if likely is None else likely)
