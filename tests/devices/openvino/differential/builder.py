"""Draws a small ONNX model, an operation at a time, and the inputs for several runs of it."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from partitioner.formats.onnx.operators import find_schema, split_type
from tests.support import unsplit

# Ties, the edges of domains, and what overflows an exponential.
AWKWARD = (0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 3, -3, 6, 20, -20, 100, -100, 1e4, -1e4)


class Invalid(Exception):
    """ONNX Runtime does not run what was drawn."""


@dataclass(frozen=True)
class Tensor:
    name: str
    value: np.ndarray

    @property
    def shape(self):
        return self.value.shape

    @property
    def rank(self):
        return self.value.ndim

    @property
    def dtype(self):
        return self.value.dtype


def values(rng, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < rng.choice([0, 0.5, 0.5, 0.5, 1]))
    if dtype.kind == "f":
        drawn = rng.normal(0, 1.5, shape)
        return np.asarray(np.round(drawn * 2) / 2 if rng.random() < 0.2 else drawn, dtype)
    limits = np.iinfo(dtype)
    return np.asarray(rng.integers(limits.min, limits.max, shape, dtype, endpoint=True))


def declare(name, dtype, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


class Builder:
    def __init__(self, rng, opset):
        self.rng, self.opset = rng, opset
        self.nodes, self.constants, self.results = [], [], []
        # By name: the tensor, and a function from a shape to other values for it.
        self.inputs = {}
        # Inputs that list sizes or axes, so that their own shape is never free.
        self.lists = set()
        self._count = 0
        # Values laid along the wrong axis raise no error where all sizes are equal.
        self.only_size = self.pick(2, 3, 4) if self.chance(0.2) else None

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability=0.5):
        return bool(self.rng.random() < probability)

    def maybe(self, *choices):
        return self.pick(*choices) if self.chance(0.6) else None

    def between(self, low, high, count=None):
        return self.rng.integers(low, high, count, endpoint=True).tolist()

    def sizes(self, rank):
        if self.only_size:
            return [self.only_size] * rank
        return [self.pick(1, 2, 3, 3, 4, 5, 5, 8, 17 if rank < 5 else 2) for _ in range(rank)]

    def axis(self, rank):
        return self.between(-rank * (self.opset >= 11), max(rank - 1, 0))

    def axes(self, rank):
        chosen = self.rng.permutation(rank)[: self.between(min(rank, 1), rank)].tolist()
        return [axis - rank * (self.opset >= 11 and self.chance(0.3)) for axis in chosen]

    def name(self):
        self._count += 1
        return f"t{self._count}"

    def constant(self, value, dtype=None):
        tensor = Tensor(self.name(), np.asarray(value, dtype))
        self.constants.append(tensor)
        return tensor

    def input(self, shape, dtype, draw=None):
        draw = draw or (lambda shape: values(self.rng, shape, dtype))
        tensor = Tensor(self.name(), np.asarray(draw(tuple(shape)), dtype))
        self.inputs[tensor.name] = (tensor, draw)
        return tensor

    def small_integers(self, shape, dtype):
        """Values that change from run to run, and yet are known to be small."""
        switch = self.op("Cast", self.input(shape, bool), to=code(dtype))
        scaled = self.op("Mul", switch, self.constant(self.between(-9, 9), dtype))
        return self.op("Add", scaled, self.constant(self.between(-9, 9, shape[-1:]), dtype))

    def operand(self, shape, dtype, constant=0.5, draw=None):
        """A constant, an input, or an earlier result that fits."""
        fitting = [t for t in self.results if (t.shape, t.dtype) == (tuple(shape), dtype)]
        if fitting and not draw and self.chance(0.4):
            return self.pick(*fitting)
        if not self.chance(constant):
            return self.input(shape, dtype, draw)
        if draw:
            return self.constant(draw(tuple(shape)), dtype)
        if np.dtype(dtype).kind in "iu" and np.dtype(dtype).itemsize > 1:
            return self.constant(self.rng.integers(-9, 10, shape).astype(dtype))
        return self.constant(values(self.rng, shape, dtype))

    def weight(self, shape, dtype):
        return self.operand(shape, dtype, constant=0.85)

    def setting(self, draw, dtype="int64", constant=0.65):
        """Sizes, axes or bounds: a constant, or an input that `draw` gives anew at each run."""
        if self.chance(constant):
            return self.constant(draw(), dtype)
        first = np.asarray(draw(), dtype)
        tensor = Tensor(self.name(), first)
        self.inputs[tensor.name] = (tensor, lambda _: draw())
        self.lists.add(tensor.name)
        return tensor

    def op(self, op_type, *inputs, outputs=1, **parameters):
        """A parameter becomes an attribute or an input, as the opset has it, or is left out."""
        schema = find_schema(op_type, {"": self.opset})
        if schema is None and ":" not in op_type:
            raise Invalid
        inputs, attributes = list(inputs), {}
        positions = {each.name: at for at, each in enumerate(schema.inputs if schema else ())}
        for key, value in parameters.items():
            if value is None:
                continue
            if schema is None or key in schema.attributes:
                value = value() if callable(value) else value
                attributes[key] = value.value.tolist() if isinstance(value, Tensor) else value
            elif key in positions:
                if not isinstance(value, Tensor):
                    value = self.setting(value if callable(value) else lambda value=value: value)
                inputs += [None] * (positions[key] + 1 - len(inputs))
                inputs[positions[key]] = value
        while inputs and inputs[-1] is None:
            inputs.pop()
        domain, bare_type = split_type(op_type)
        names = [self.name() for _ in range(outputs)]
        reads = [tensor.name if tensor else "" for tensor in inputs]
        try:
            node = helper.make_node(bare_type, reads, names, f"to {names[0]}", None, domain)
            node.attribute.extend(helper.make_attribute(*each) for each in attributes.items())
        except ValueError as error:
            raise Invalid from error
        results = self.add(node, [tensor for tensor in inputs if tensor])
        return results[0] if outputs == 1 else results

    def add(self, node, reads):
        feeds = {tensor.name: tensor.value for tensor in reads}
        declared = [declare(name, value.dtype, value.shape) for name, value in feeds.items()]
        try:
            computed = unsplit(self._model([node], declared, node.output, ()), feeds)
        except Exception as error:
            raise Invalid from error
        if any(value.size > 200_000 for value in computed.values()):
            raise Invalid
        self.nodes.append(node)
        self.results += (results := [Tensor(*each) for each in computed.items()])
        return results

    def model(self, outputs, free_sizes):
        """Each dimension of an input that has one of `free_sizes` is left open."""
        declared = [
            declare(
                name,
                tensor.dtype,
                [
                    f"n{n}" if n in free_sizes and name not in self.lists else n
                    for n in tensor.shape
                ],
            )
            for name, (tensor, _) in self.inputs.items()
        ]
        return self._model(self.nodes, declared, outputs, self.constants)

    def feeds(self, resized):
        """New values for every input, with each size in `resized` replaced."""
        return {
            name: np.array(draw(tuple(resized.get(n, n) for n in tensor.shape)), tensor.dtype)
            for name, (tensor, draw) in self.inputs.items()
        }

    def _model(self, nodes, inputs, outputs, constants):
        graph = helper.make_graph(
            nodes,
            "drawn",
            inputs,
            [onnx.ValueInfoProto(name=name) for name in outputs],
            [numpy_helper.from_array(tensor.value, tensor.name) for tensor in constants],
        )
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
