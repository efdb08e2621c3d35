"""Holds an operation against the constraints in a system file."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from devices.dtype_constraints import RulesOf, broken_dtypes
from devices.operand_constraints import broken_operand_rules
from devices.systems.schema import Form
from partitioner.driver import Refusal
from partitioner.formats import format_of
from partitioner.graph import Graph, Operand, Operation, format_shape
from partitioner.graph.ranges import Range


def broken_constraints(
    op: Operation, graph: Graph, rules_of: RulesOf, listed_as: str | None = None
) -> Iterator[Refusal]:
    """`rules_of` gives the device's constraints for a type.

    Where no form fits, the nearest one's refusals are given: they are the least to waive.
    """
    if (rules := rules_of(listed_as or op.type)) is None:
        return
    by_alias = listed_as not in (None, op.type)
    found = list(_broken(op, graph, rules, rules_of, by_alias))
    if rules.forms:
        by_form = (list(_broken(op, graph, f, rules_of, by_alias)) for f in rules.forms)
        for refusal in min(by_form, key=len):
            found.append(replace(refusal, reason=f"{refusal.reason} (in its nearest form)"))
    # Several rules may miss one thing, such as a dtype.
    distinct: dict[tuple[str, str], Refusal] = {}
    for refusal in found:
        distinct.setdefault((refusal.rule, refusal.subject), refusal)
    yield from distinct.values()


def _broken(
    op: Operation, graph: Graph, rules: Form, rules_of: RulesOf, by_alias: bool
) -> Iterator[Refusal]:
    """Under its alias, attributes and positions have other meanings, and data may come later."""
    leading = graph.operands[op.leading_operand]
    touched = [graph.operands[name] for name in op.reads + op.writes]
    yield from broken_dtypes(op, graph, rules, rules_of)
    yield from _ranks(op, leading, touched, rules)
    yield from _sizes(touched, rules, graph)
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
    if (rules.inputs or rules.outputs) and not by_alias:
        yield from broken_operand_rules(op, graph, rules)


def _ranks(
    op: Operation, leading: Operand, touched: list[Operand], rules: Form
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


def _sizes(touched: list[Operand], rules: Form, graph: Graph) -> Iterator[Refusal]:
    if rules.static_shapes:
        # TFLite fixes even a range at one size, and prepares again for another.
        dynamic = [
            o for o in touched if o.static_shape is None or (o.widest_shape and _has_range(graph))
        ]
        if dynamic:
            yield Refusal("static_shapes", f"needs static shapes; {_show(dynamic[0])}")
    if rules.max_dim is not None:
        for operand in touched:
            dims = operand.widest_shape or operand.shape or ()
            if any(isinstance(dim, int) and dim > rules.max_dim for dim in dims):
                reason = f"takes dimensions up to {rules.max_dim}; {_show(operand)}"
                yield Refusal("max_dim", reason)
                break
    if rules.max_tensor_bytes is not None:
        largest = max(touched, key=lambda operand: operand.largest_bytes)
        if largest.largest_bytes > rules.max_tensor_bytes:
            yield Refusal(
                "max_tensor_bytes",
                f"takes tensors up to {rules.max_tensor_bytes} bytes; "
                f"{largest.name!r} has {largest.largest_bytes}",
            )


def _has_range(graph: Graph) -> bool:
    return any(isinstance(dim, Range) for axes in graph.ranges.values() for dim in axes.values())


def _show(operand: Operand) -> str:
    if operand.widest_shape is not None:
        return f"{operand.name!r} varies, up to {format_shape(operand.widest_shape)}"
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
