"""Holds an operation against the constraints in a system file."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from devices.systems.schema import Constraints
from partitioner.driver import Refusal
from partitioner.formats import format_of
from partitioner.graph import Graph, Operand, Operation, format_shape
from partitioner.graph.dtypes import BITS, is_float

RulesOf = Callable[[str], Constraints | None]


def broken_constraints(
    op: Operation, graph: Graph, rules_of: RulesOf, listed_as: str | None = None
) -> Iterator[Refusal]:
    """`rules_of` gives the device's constraints for a type.

    Under its alias, an operation's attributes have other meanings, and its data may come later.
    """
    if (rules := rules_of(listed_as or op.type)) is None:
        return
    by_alias = listed_as not in (None, op.type)
    leading = graph.operands[op.leading_operand]
    touched = [graph.operands[name] for name in op.reads + op.writes]
    if rules.dtypes is not None:
        yield from _dtypes(op, graph, rules.dtypes, rules_of)
    yield from _ranks(op, leading, touched, rules)
    yield from _sizes(touched, rules)
    for position in rules.constant_inputs or ():
        name = op.inputs[position] if position < len(op.inputs) else ""
        if name and not _is_constant(name, graph) and not (by_alias and name == leading.name):
            reason = f"needs input {position} of {op.type} to be constant, and {name!r} is not"
            yield Refusal("constant_inputs", reason, str(position))
    for attribute, allowed in () if by_alias else (rules.attributes or {}).items():
        value = op.attributes.get(attribute)
        if value is None:
            value = format_of(graph).default_attribute(op, attribute, graph)
        if value is not None and not any(_same(value, choice) for choice in allowed):
            wanted = f"in {allowed}" if allowed else "unset"
            yield Refusal("attributes", f"needs {attribute} {wanted}, not {value!r}", attribute)


def _dtypes(
    op: Operation, graph: Graph, listed: Sequence[str], rules_of: RulesOf
) -> Iterator[Refusal]:
    leading = graph.operands[op.leading_operand].dtype
    group = op.group if op.in_quantised_group else None
    needed = _quantised_dtypes(op, graph) if group else [leading or "unknown"]
    spared = group is not None and (group.dtype in listed or leading in listed)
    listed_for = op.type
    if group and leading in listed and is_float(leading) and not any(map(_is_narrow, listed)):
        # Such a list speaks of the member's float side only. The device's quantised types are
        # then those that it dequantises, which the group's DequantizeLinears check of themselves.
        inverse = format_of(graph).quantisation.dequantizers.get(op.type)
        rules = rules_of(inverse) if inverse else None
        if inverse is None or rules is None or rules.dtypes is None:
            return
        listed, listed_for = rules.dtypes, inverse
    for dtype in needed:
        if dtype not in listed:
            reason = f"takes {', '.join(listed) or 'no dtype'} for {listed_for}, not {dtype}"
            yield Refusal("dtypes", reason, dtype, spares_stored_plans=spared)


def _quantised_dtypes(member: Operation, graph: Graph) -> list[str]:
    """The types that a member of a group really handles, although the members pass floats.

    An int32 bias has none: it is added to the accumulator, whatever the device's types.
    """
    assert member.group is not None
    quantisation = format_of(graph).quantisation
    if member.type in quantisation.dequantizers:
        return [str(graph.operands[member.outputs[0]].dtype)]
    core = graph.by_name[member.group.name]
    if member.type in quantisation.dequantizers.values():
        dtype = str(graph.operands[member.inputs[0]].dtype)
        read_at = [at for at, name in enumerate(core.inputs) if name == member.outputs[0]]
        is_bias = read_at == [quantisation.bias_positions.get(core.type)]
        return [] if dtype == "int32" and is_bias else [dtype]
    # As outside a group, the core does not answer for its weights' types.
    dtypes = [
        dtype
        for name in core.reads
        if (source := graph.producers.get(name)) and source.group == core.group
        if name == core.leading_operand or not graph.operands[source.inputs[0]].constant
        for dtype in _quantised_dtypes(source, graph)
    ]
    return list(dict.fromkeys(dtypes)) or [str(member.group.dtype)]


def _is_narrow(dtype: str) -> bool:
    """Whether tensors are quantised to this type."""
    return BITS[dtype] <= 16 and dtype not in ("bool", "float16", "bfloat16")


def _ranks(
    op: Operation, leading: Operand, touched: list[Operand], rules: Constraints
) -> Iterator[Refusal]:
    rank = None if leading.shape is None else len(leading.shape)
    if rules.min_rank and (rank is None or rank < rules.min_rank):
        yield Refusal("min_rank", f"needs rank {rules.min_rank} or more; {_show(leading)}")
    if rules.spatial_dims is not None and (rank is None or rank - 2 not in rules.spatial_dims):
        allowed = " or ".join(f"{count}-D" for count in rules.spatial_dims)
        yield Refusal("spatial_dims", f"takes only {allowed} {op.type}; {_show(leading)}")
    if rules.max_rank is not None:
        for operand in touched:
            if operand.shape is None or len(operand.shape) > rules.max_rank:
                yield Refusal("max_rank", f"takes up to rank {rules.max_rank}; {_show(operand)}")
                break


def _sizes(touched: list[Operand], rules: Constraints) -> Iterator[Refusal]:
    if rules.static_shapes:
        dynamic = [operand for operand in touched if operand.static_shape is None]
        if dynamic:
            yield Refusal("static_shapes", f"needs static shapes; {_show(dynamic[0])}")
    if rules.max_dim is not None:
        for operand in touched:
            if any(isinstance(dim, int) and dim > rules.max_dim for dim in operand.shape or ()):
                reason = f"takes dimensions up to {rules.max_dim}; {_show(operand)}"
                yield Refusal("max_dim", reason)
                break
    if rules.max_tensor_bytes is not None:
        largest = max(touched, key=lambda operand: operand.estimated_bytes)
        if largest.estimated_bytes > rules.max_tensor_bytes:
            yield Refusal(
                "max_tensor_bytes",
                f"takes tensors up to {rules.max_tensor_bytes} bytes; "
                f"{largest.name!r} has {largest.estimated_bytes}",
            )


def _show(operand: Operand) -> str:
    return f"{operand.name!r} is {format_shape(operand.shape)}"


def _is_constant(name: str, graph: Graph) -> bool:
    """Quantised weights reach their operation through a DequantizeLinear, and are constant too."""
    if graph.operands[name].constant:
        return True
    producer = graph.producers.get(name)
    return (
        producer is not None
        and producer.type.endswith(tuple(format_of(graph).quantisation.dequantizers.values()))
        and all(graph.operands[source].constant for source in producer.reads)
    )


def _same(value: Any, choice: Any) -> bool:
    if isinstance(value, list | tuple) and isinstance(choice, list | tuple):
        return len(value) == len(choice) and all(map(_same, value, choice))
    if isinstance(value, float) and isinstance(choice, int | float):
        # Attributes are stored in single precision.
        return math.isclose(value, choice, rel_tol=1e-6)
    return bool(value == choice)
