"""Writes a small network layer by layer, with seeded weights, in float32 or as quantised groups."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from partitioner.formats.loading import load_model
from partitioner.formats.weights import MemoryWeights
from partitioner.graph import Graph
from partitioner.graph.dtypes import Array, dtype_of
from partitioner.graph.rewriting import with_weights

_STEP = np.array(0.02, np.float32)


class ProbeBuilder:
    def __init__(self, name: str, shape: tuple[int, ...], *, quantised: bool = False) -> None:
        self._name, self._quantised = name, quantised
        self._operands: list[dict[str, Any]] = [{"name": "x", "dtype": "float32", "shape": shape}]
        self._operations: list[dict[str, Any]] = []
        self._weights: dict[str, Array] = {}
        self._rng = np.random.default_rng(0)
        self.input = self._requantised("x")

    def model(self, output: str) -> Graph:
        wiring = {"inputs": ["x"], "outputs": [output]}
        parts = {"operands": self._operands, "operations": self._operations}
        sized = load_model({"name": self._name, "opset": 20, **parts, **wiring})
        return with_weights(sized, lambda o: o.data or MemoryWeights(self._weights[o.name]))

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self._requantised(self._plain(kind, *inputs, **attributes))

    def several(self, kind: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        """An operation with this many outputs, which are not quantised."""
        outputs = [f"t{len(self._operations)}.{position}" for position in range(count)]
        wiring = {"inputs": inputs, "outputs": outputs}
        self._operations.append({"type": kind, "attributes": attributes, **wiring})
        return outputs

    def constant(self, values: Array) -> str:
        name = f"c{len(self._operands)}"
        operand = {"name": name, "dtype": dtype_of(values), "shape": values.shape}
        # Shape inference reads the small ones. The others would be slow as lists.
        is_small = values.size <= 8
        self._operands.append(
            operand | ({"data": values.tolist()} if is_small else {"constant": True})
        )
        self._weights[name] = values
        return name

    def sizes(self, *values: int) -> str:
        return self.constant(np.array(values, np.int64))

    def weight(self, *shape: int, fan_in: int = 1) -> str:
        """Scaled so that values neither overflow nor become subnormal, which would be slow."""
        spread = math.sqrt(3 / fan_in)
        if not self._quantised:
            return self.constant((self._rng.random(shape, np.float32) * 2 - 1) * np.float32(spread))
        integers = self.constant(self._rng.integers(-63, 64, shape, np.int8))
        scale = self.constant(np.array(spread / 63, np.float32))
        return self._plain("DequantizeLinear", integers, scale, self.constant(np.array(0, np.int8)))

    def conv(
        self,
        x: str,
        channels: int,
        out: int,
        kernel: tuple[int, ...],
        group: int = 1,
        step: int = 1,
    ) -> str:
        fan_in = channels // group * math.prod(kernel)
        weight = self.weight(out, channels // group, *kernel, fan_in=fan_in)
        bias = [] if self._quantised else [self.weight(out, fan_in=100)]
        form = {"pads": [side // 2 for side in kernel] * 2, "strides": [step] * len(kernel)}
        return self.op("Conv", x, weight, *bias, group=group, kernel_shape=list(kernel), **form)

    def linear(self, x: str, width: int, out: int) -> str:
        product = self.op("MatMul", x, self.weight(width, out, fan_in=width))
        return product if self._quantised else self.op("Add", product, self.weight(out, fan_in=100))

    def relu(self, x: str) -> str:
        """A quantiser folds it into the range of the tensor before."""
        return x if self._quantised else self.op("Relu", x)

    def _plain(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self.several(kind, 1, *inputs, **attributes)[0]

    def _requantised(self, x: str) -> str:
        if not self._quantised:
            return x
        scale = self.constant(_STEP), self.constant(np.array(128, np.uint8))
        return self._plain("DequantizeLinear", self._plain("QuantizeLinear", x, *scale), *scale)
