"""Drives a branch or a loop whose bodies have plans of their own."""

from __future__ import annotations

from collections.abc import Callable

from partitioner.driver import Value
from partitioner.formats import format_of
from partitioner.formats.protocol import RunBody
from partitioner.graph import Operation


def run_control_flow(
    op: Operation, value_of: Callable[[str], Value], run_body: RunBody
) -> dict[str, Value]:
    """The operation's outputs by name."""
    return format_of(next(iter(op.bodies.values()))).run_control_flow(op, value_of, run_body)
