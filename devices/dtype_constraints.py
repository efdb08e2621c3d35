"""Holds an operation, alone or in a quantised group, against the dtypes that a device lists."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from devices.systems.schema import Constraints, Form
from partitioner.driver import Refusal
from partitioner.formats import format_of
from partitioner.graph import Graph, Operation
from partitioner.graph.dtypes import BITS, is_float

RulesOf = Callable[[str], Constraints | None]


def broken_dtypes(op: Operation, graph: Graph, rules: Form, rules_of: RulesOf) -> Iterator[Refusal]:
    quantised = rules.quantised_dtypes
    if quantised is not None and op.in_quantised_group:
        if not quantised:
            yield Refusal("quantised_dtypes", f"takes no quantised {op.type}")
            return
        for dtype in _quantised_dtypes(op, graph):
            if dtype not in quantised:
                reason = f"takes {', '.join(quantised)} for a quantised {op.type}, not {dtype}"
                yield Refusal("dtypes", reason, dtype)
    elif rules.dtypes is not None:
        # A format without groups keeps its scales on the tensors, so only the dtype tells.
        has_groups = bool(format_of(graph).quantisation.dequantizers)
        listed = rules.dtypes if has_groups else [*rules.dtypes, *(quantised or ())]
        yield from _listed(op, graph, list(dict.fromkeys(listed)), rules_of)


def _listed(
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
