"""A driver for an imaginary chip, with a vendor operation of its own. NumPy plays the chip."""

import numpy as np
from pydantic import BaseModel

from hetplan.drivers import BaseDriver

KERNELS = {
    "Add": np.add,
    "MatMul": np.matmul,
    "Relu": lambda x: np.maximum(x, 0),
    "acme:SoftClip": lambda x, limit=1.0: limit * np.tanh(x / limit),
}


class AcmeOptions(BaseModel, extra="forbid"):
    max_elements: int = 1_000_000


class AcmeDriver(BaseDriver):
    version = "1.0"

    def __init__(self, spec):
        super().__init__(spec)
        self.options = self.parse_options(AcmeOptions)

    def unsupported(self, graph, options):
        reasons = {}
        for op in graph.operations:
            operands = [graph.operands[name] for name in op.reads + op.writes]
            if op.type not in KERNELS:
                reasons[op.name] = f"has no kernel for {op.type}"
            elif any(operand.dtype != "float32" for operand in operands):
                reasons[op.name] = "computes in float32 only"
            elif any(np.prod(o.estimated_shape) > self.options.max_elements for o in operands):
                reasons[op.name] = f"takes up to {self.options.max_elements} elements"
        return reasons

    def prepare(self, sub_model, options):
        return AcmeStep(sub_model)


class AcmeStep:
    def __init__(self, graph):
        self.graph = graph
        self.constants = {name: o.data.array() for name, o in graph.operands.items() if o.constant}

    def run(self, inputs, outputs):
        values = self.constants | dict(zip(self.graph.inputs, inputs, strict=True))
        targets = dict(zip(self.graph.outputs, outputs, strict=True))
        for op in self.graph.operations:
            result = KERNELS[op.type](*(values[name] for name in op.inputs), **op.attributes)
            if (target := targets.get(op.outputs[0])) is not None:
                target[...] = result
            values[op.outputs[0]] = np.asarray(result) if target is None else target
        return [values[name] for name in self.graph.outputs]

    def close(self):
        self.constants = {}
