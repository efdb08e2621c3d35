"""Adds operations to a step on its way to OpenVINO, which reads each in any opset."""

from __future__ import annotations

from typing import Any

import numpy as np

from partitioner.formats.weights import MemoryWeights
from partitioner.graph import Graph, Operand, Operation
from partitioner.graph.rewriting import Names


class Builder:
    def __init__(self, graph: Graph, names: tuple[Names, Names]) -> None:
        self.operands = dict(graph.operands)
        self.operations: list[Operation] = []
        self._operation_names, self._operand_names = names

    def add(self, op_type: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        """Gives the name of its result."""
        output = output or self.operand()
        name = self._operation_names.claim(f"added for {output}")
        self.operations.append(Operation(name, op_type, inputs, (output,), attributes))
        return output

    def operand(self) -> str:
        name = self._operand_names.claim("added")
        self.operands[name] = Operand(name)
        return name

    def constant(self, values: Any, dtype: str | None = "int64") -> str:
        name, array = self._operand_names.claim("added"), np.array(values, dtype)
        self.operands[name] = Operand(name, dtype, array.shape, True, MemoryWeights(array))
        return name
