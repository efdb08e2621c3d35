"""Example models, with seeded weights. They compute, but have learnt nothing."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from devices.systems import DEFAULT_SYSTEM, SystemSpec, chip_format, install_command, read_system

from ..types import Dim

Description = dict[str, Any]


@dataclass(frozen=True)
class Example:
    name: str
    description: str
    # A description, or the bytes of a model file.
    describe: Callable[[], Description | bytes]
    # Good values for its dynamic dimensions.
    shapes: dict[str, list[int]] = field(default_factory=dict)
    system: str = DEFAULT_SYSTEM

    @property
    def install(self) -> str | None:
        return install_command(read_system(self.system))


class _Network:
    """Each operation's output is named after it."""

    def __init__(self, name: str, input_name: str, dtype: str, shape: Sequence[Dim]) -> None:
        self._name, self._input = name, input_name
        self._rng = np.random.default_rng(0)
        self._operands: list[Description] = [{"name": input_name, "dtype": dtype, "shape": shape}]
        self._operations: list[Description] = []

    def constant(self, name: str, data: Any, dtype: str = "float32") -> str:
        self._operands.append({"name": name, "dtype": dtype, "shape": np.shape(data), "data": data})
        return name

    def weights(self, name: str, shape: Sequence[int], fan_in: int) -> str:
        values = self._rng.normal(0, math.sqrt(1 / fan_in), shape)
        return self.constant(f"{name}.weight", values.round(3).tolist())

    def op(self, name: str, op_type: str, *inputs: str, **attributes: Any) -> str:
        wiring = {"inputs": inputs, "outputs": [f"{name}.out"], "attributes": attributes}
        self._operations.append({"name": name, "type": op_type, **wiring})
        return f"{name}.out"

    def conv(self, name: str, x: str, into: int, out: int, size: int = 3, stride: int = 1) -> str:
        kernel = self.weights(name, (out, into, size, size), into * size * size)
        return self.op(name, "Conv", x, kernel, pads=[size // 2] * 4, strides=[stride] * 2)

    def dense(self, name: str, x: str, into: int, out: int) -> str:
        return self.op(name, "MatMul", x, self.weights(name, (into, out), into))

    def finished(self, **outputs: str) -> Description:
        for operation in self._operations:
            for name, old in outputs.items():
                if operation["outputs"] == [old]:
                    operation["outputs"] = [name]
        return {
            "name": self._name,
            "opset": 18,
            "operands": self._operands,
            "operations": self._operations,
            "inputs": [self._input],
            "outputs": list(outputs),
        }


def _tiny() -> Description:
    return {
        "name": "tiny",
        "description": "Two layers for the NPU, and between them an activation that it lacks. "
        "`cost_us` states the times of much larger layers.",
        "opset": 17,
        "operands": [
            {"name": "x", "dtype": "float32", "shape": [1, 2]},
            {"name": "w1", "dtype": "float32", "shape": [2, 2], "data": [[1, 2], [3, 4]]},
            {"name": "w2", "dtype": "float32", "shape": [2, 2], "data": [[8, 0], [0, 11]]},
        ],
        "operations": [
            _costed("dense1", "MatMul", ["x", "w1"], "h", 4000),
            _costed("act", "Softsign", ["h"], "a", 50),
            _costed("dense2", "MatMul", ["a", "w2"], "y", 4000),
        ],
        "inputs": ["x"],
        "outputs": ["y"],
    }


def _costed(name: str, op_type: str, inputs: list[str], output: str, cost_us: int) -> Description:
    return {
        "name": name,
        "type": op_type,
        "inputs": inputs,
        "outputs": [output],
        "cost_us": cost_us,
    }


def _detector() -> Description:
    net = _Network("detector", "image", "float32", (1, 3, 256, 256))
    x = net.op("stem.relu", "Relu", net.conv("stem.conv", "image", 3, 24, stride=2))
    width = 24
    for stage, (out, stride) in enumerate([(24, 1), (40, 2), (40, 1), (64, 2)], 1):
        name = f"stage{stage}"
        x = net.op(f"{name}.relu", "Relu", net.conv(f"{name}.down", x, width, out, stride=stride))
        y = net.op(f"{name}.mish", "Mish", net.conv(f"{name}.conv1", x, out, out))
        y = net.conv(f"{name}.conv2", y, out, out)
        gate = net.conv(f"{name}.gate", net.op(f"{name}.pool", "GlobalAveragePool", y), out, out, 1)
        y = net.op(f"{name}.scale", "Mul", y, net.op(f"{name}.sigmoid", "Sigmoid", gate))
        x, width = net.op(f"{name}.add", "Add", x, y), out
    boxes = net.op("boxes.swish1", "HardSwish", net.conv("boxes.conv1", x, width, 48))
    boxes = net.op("boxes.swish2", "HardSwish", net.conv("boxes.conv2", boxes, 48, 48))
    classes = net.op("classes.mish", "Mish", net.conv("classes.conv1", x, width, 48))
    classes = net.op("classes.relu", "Relu", net.conv("classes.conv2", classes, 48, 48))
    classes = net.conv("classes.logits", classes, 48, 8, 1)
    return net.finished(
        boxes=net.conv("boxes.offsets", boxes, 48, 4, 1),
        scores=net.op("classes.softmax", "Softmax", classes, axis=1),
    )


def _encoder() -> Description:
    width, net = 64, _Network("encoder", "tokens", "int64", (1, "sequence"))
    x = net.op("embed", "Gather", net.weights("embed", (256, width), 1), "tokens")
    ones, scale = net.constant("ones", [1.0] * width), net.constant("scale", width**-0.5)
    for name in ("layer1", "layer2"):
        query, key, value = (net.dense(f"{name}.{part}", x, width, width) for part in "qkv")
        key = net.op(f"{name}.transpose", "Transpose", key, perm=[0, 2, 1])
        y = net.op(f"{name}.scale", "Mul", net.op(f"{name}.scores", "MatMul", query, key), scale)
        y = net.op(f"{name}.attend", "MatMul", net.op(f"{name}.softmax", "Softmax", y), value)
        x = net.op(f"{name}.norm1", "LayerNormalization", net.op(f"{name}.add1", "Add", x, y), ones)
        y = net.op(f"{name}.relu", "Relu", net.dense(f"{name}.up", x, width, 4 * width))
        y = net.dense(f"{name}.down", y, 4 * width, width)
        x = net.op(f"{name}.norm2", "LayerNormalization", net.op(f"{name}.add2", "Add", x, y), ones)
    axes = net.constant("axes", [1], "int64")
    return net.finished(embedding=net.op("pool", "ReduceMean", x, axes, keepdims=0))


def _segmenter() -> bytes:
    """DeepLabV3's shape: MobileNetV2's blocks, then each pixel's class at the image's own size."""
    from partitioner.formats.tflite.int8_network import Int8Network

    side, blocks = 193, [(24, 2), (24, 1), (32, 2), (32, 1), (64, 1), (64, 1), (96, 1), (96, 1)]
    net = Int8Network("image", side, channels=3)
    x = net.conv("stem", net.input, 32, size=3, stride=2)
    for block, (channels, stride) in enumerate(blocks, 1):
        name = f"block{block}"
        y = net.conv(f"{name}/expand", x, 6 * net.channels(x))
        y = net.depthwise(f"{name}/depthwise", y, stride)
        y = net.conv(f"{name}/project", y, channels, relu6=False)
        x = net.add(f"{name}/add", x, y) if stride == 1 and channels == net.channels(x) else y
    logits = net.conv("logits", net.conv("head", x, 256), 21, relu6=False)
    return net.finished(net.arg_max("labels", net.resize("upsampled", logits, side)))


EXAMPLES = {
    example.name: example
    for example in (
        Example(
            "segmenter",
            "An int8 TFLite network that labels each pixel. It ends in an ARG_MAX, which an "
            "Ethos-U65 takes and is slow at.",
            _segmenter,
            system="ethos-u65",
        ),
        Example("tiny", "Three operations, of which the NPU lacks the middle one.", _tiny),
        Example("detector", "A convolutional detector with Mish activations.", _detector),
        Example(
            "encoder",
            "A two-layer transformer for any number of tokens.",
            _encoder,
            {"tokens": [1, 1024]},
        ),
    )
}
CHIP_EXAMPLE = EXAMPLES["segmenter"]


def system_for_chip_example(configured: SystemSpec | None) -> str | None:
    """The operator's, if one is given. None if that is no such chip, or the extra is missing."""
    if CHIP_EXAMPLE.install or (configured and chip_format(configured) != "tflite"):
        return None
    return configured.name if configured else CHIP_EXAMPLE.system
