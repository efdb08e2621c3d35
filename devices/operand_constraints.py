"""Holds single inputs and outputs against a system file's `inputs` and `outputs`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from devices.systems.schema import Form, OperandRules
from partitioner.driver import Refusal
from partitioner.formats import format_of
from partitioner.graph import Dim, Graph, Operand, Operation, Shape, format_shape

# By a name in a pattern: the dimension that it first met.
Sizes = dict[str, Dim]


def broken_operand_rules(op: Operation, graph: Graph, rules: Form) -> Iterator[Refusal]:
    sizes: Sizes = {}
    # Outputs name the sizes first, so that a refusal blames an input, which a user can change.
    for side, names, entries in (
        ("output", op.outputs, rules.outputs),
        ("input", op.inputs, rules.inputs),
    ):
        for each in entries or ():
            for position in range(len(names)) if each.at is None else each.at:
                name = names[position] if position < len(names) else ""
                needs = f"needs {side} {position} of {op.type} to"
                if name and each.dtypes is not None:
                    dtype = _as_stored(graph.operands[name], op, graph)[0].dtype or "unknown"
                    if dtype not in each.dtypes:
                        listed = " or ".join(each.dtypes) or "of no dtype"
                        yield Refusal("dtypes", f"{needs} be {listed}; {name!r} is {dtype}", dtype)
                if lack := _lack(name, op, graph, each, sizes):
                    yield Refusal(f"{side}s", f"{needs} {lack}", str(position))


def _lack(name: str, op: Operation, graph: Graph, rules: OperandRules, sizes: Sizes) -> str | None:
    """The first rule, dtypes aside, that the operand breaks, as the end of a sentence."""
    if not name:
        return "be given" if rules.present else None
    if rules.present is False:
        return f"be omitted, not {name!r}"
    operand = graph.operands[name]
    patterns = rules.shapes
    if patterns is not None and not any(_bind(each, operand.shape, sizes) for each in patterns):
        allowed = " or ".join(format_shape([_known(d, sizes) for d in each]) for each in patterns)
        return f"be {allowed or 'of no shape'}; {name!r} is {format_shape(operand.shape)}"
    scale = _as_stored(operand, op, graph)[1] if rules.per_tensor else None
    if scale and (count := math.prod(scale.estimated_shape)) > 1:
        return f"have one scale; {name!r} has {count}"
    return _wrong_value(operand, rules)


def _as_stored(operand: Operand, op: Operation, graph: Graph) -> tuple[Operand, Operand | None]:
    """The integers and the scale that a float stands for within a quantised group."""
    if op.in_quantised_group:
        dequantizers = format_of(graph).quantisation.dequantizers
        source = graph.producers.get(operand.name)
        if source and source.group == op.group and source.type in dequantizers.values():
            return graph.operands[source.inputs[0]], graph.operands[source.inputs[1]]
        for reader in graph.consumers.get(operand.name, ()):
            quantises = reader.type in dequantizers and reader.inputs[0] == operand.name
            if quantises and reader.group == op.group and operand.name in op.writes:
                return graph.operands[reader.outputs[0]], graph.operands[reader.inputs[1]]
    return operand, None


def _bind(pattern: Sequence[Dim], shape: Shape | None, sizes: Sizes) -> bool:
    """Whether the shape fits. If so, `sizes` gains the pattern's new names."""
    if shape is None or len(shape) != len(pattern):
        return False
    bound = dict(sizes)
    for wanted, dim in zip(pattern, shape, strict=True):
        if isinstance(wanted, str) and wanted not in bound:
            bound[wanted] = dim
        elif wanted is not None:
            size = bound[wanted] if isinstance(wanted, str) else wanted
            if dim is None or dim != size:
                return False
    sizes.update(bound)
    return True


def _known(wanted: Dim, sizes: Sizes) -> Dim:
    return sizes.get(wanted, wanted) if isinstance(wanted, str) else wanted


def _wrong_value(operand: Operand, rules: OperandRules) -> str | None:
    """Values that are not known, such as a weightless constant's, break no rule."""
    limits_values = (rules.values, rules.min, rules.max) != (None, None, None)
    if not limits_values or operand.data is None or operand.dtype == "string":
        return None
    values = np.unique(operand.data.array().real.astype(np.float64))
    tests = []
    if rules.values is not None:
        # Constants are mostly stored in single precision.
        is_listed = np.isclose(values[:, None], rules.values, rtol=1e-6, atol=0).any(axis=1)
        tests.append((" or ".join(f"{each:g}" for each in rules.values) or "empty", is_listed))
    if rules.min is not None:
        tests.append((f"at least {rules.min:g}", values >= rules.min))
    if rules.max is not None:
        tests.append((f"at most {rules.max:g}", values <= rules.max))
    for wanted, holds in tests:
        if not holds.all():
            return f"be {wanted}; {operand.name!r} holds {values[~holds][0]:g}"
    return None
