"""The terms in which `table` says which forms of an operator OpenVINO takes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from partitioner.formats.onnx.operators import default_attribute
from partitioner.graph import Graph, Operand, Operation, Shape

_INDEXED = {"Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"}
# Whatever they read, an empty tensor may come of them.
_MAY_EMPTY = {"NonZero", "Range", "Slice", "Split", "TopK", "Resize", "If"}
_MAY_EMPTY |= {"Expand", "Tile", "ConstantOfShape", "Pad"}


class Empty(Enum):
    """How an operator has been shown to deal with an empty tensor."""

    NEVER = auto()
    # Its outputs are empty too.
    PASSES = auto()
    # It reads only the shape.
    MEASURES = auto()
    # Its output is empty only if every input is.
    JOINS = auto()
    # Its indices may be empty, but not what it picks from.
    PICKS = auto()
    # Its output is empty only if its first input is.
    UPDATES = auto()


@dataclass(frozen=True)
class Use:
    """One operation, as a rule sees it."""

    op: Operation
    graph: Graph

    def operand(self, position: int) -> Operand | None:
        name = self.op.inputs[position] if position < len(self.op.inputs) else ""
        return self.graph.operands[name] if name else None

    def shape(self, position: int = 0) -> Shape:
        operand = self.operand(position)
        return (operand and operand.shape) or ()

    @property
    def rank(self) -> int:
        return len(self.shape())

    @property
    def result(self) -> Operand:
        return self.graph.operands[self.op.writes[0]]

    def is_variable(self, position: int) -> bool:
        operand = self.operand(position)
        return operand is not None and not operand.constant

    def numbers(self, position: int) -> list[Any]:
        """A constant input's values. There are none if it is left out or not constant."""
        operand = self.operand(position)
        return list(operand.data.array().ravel().tolist()) if operand and operand.data else []

    def attribute(self, name: str, otherwise: Any = None) -> Any:
        value = self.op.attributes.get(name)
        if value is None:
            value = default_attribute(self.op.type, name, self.graph.opsets)
        return otherwise if value is None else value

    def setting(self, name: str, position: int) -> list[Any]:
        """A list that early opsets give as an attribute, and later ones as an input."""
        return list(self.op.attributes.get(name) or self.numbers(position))

    @property
    def opset(self) -> int:
        return self.graph.opsets.get("", 0)

    @property
    def may_empty(self) -> bool:
        return self.op.type in _MAY_EMPTY

    @property
    def indexed_axes(self) -> list[int]:
        if not self.op.type.endswith("ND"):
            return [self.attribute("axis", 0) % self.rank]
        first, count = self.attribute("batch_dims", 0), self.shape(1)[-1]
        assert isinstance(count, int)
        return list(range(first, first + count))

    @property
    def has_unchecked_indices(self) -> bool:
        """Whether only a run can tell that every index is in range."""
        return self.op.type in _INDEXED and (
            self.is_variable(1)
            or not all(isinstance(self.shape()[axis], int) for axis in self.indexed_axes)
        )


# Says what is wrong with a use, in words that follow "OpenVINO is not shown to agree on Pad".
Rule = Callable[[Use], Iterator[str]]


@dataclass(frozen=True)
class OpForm:
    """The uses of one operator that have been shown to agree with ONNX Runtime."""

    # By name, the values allowed, or None for any. One that is not listed must be absent.
    attributes: Mapping[str, Collection[Any] | None] = field(default_factory=dict)
    # The inputs that must be constant if they are given, and those that must be left out.
    constant: Collection[int] = ()
    absent: Collection[int] = ()
    outputs: int | None = 1
    # Of the first input.
    ranks: Collection[int] | None = None
    empty: Empty = Empty.NEVER
    rule: Rule | None = None
    # The least size of each of the first input's axes. A run checks those that are free.
    least: Callable[[Use], list[int]] | None = None
