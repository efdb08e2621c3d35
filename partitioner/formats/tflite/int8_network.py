"""Writes an int8 convolutional network with seeded weights, as TFLite's converter would."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from partitioner.graph.dtypes import Array

# Scales and zero points. He's initialisation keeps activations near a variance of 1.
_SIGNED, _RELU6 = (8 / 127, 0), (6 / 255, -128)


class Int8Network:
    """A tensor is its index. Images are NHWC, with a batch of one."""

    def __init__(self, input_name: str, side: int, channels: int) -> None:
        self._rng = np.random.default_rng(0)
        self._graph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        self._model = schema.ModelT(3, [], [self._graph], "hetplan's example", [schema.BufferT()])
        self._codes: dict[str, int] = {}
        self.input = self._tensor(input_name, (1, side, side, channels), "int8", 1 / 127)
        self._graph.inputs.append(self.input)

    def channels(self, x: int) -> int:
        return int(self._graph.tensors[x].shape[-1])

    def conv(
        self, name: str, x: int, channels: int, size: int = 1, stride: int = 1, relu6: bool = True
    ) -> int:
        kernel = (channels, size, size, self.channels(x))
        return self._convolve("CONV_2D", schema.Conv2DOptionsT(), name, x, kernel, 0, stride, relu6)

    def depthwise(self, name: str, x: int, stride: int) -> int:
        options, kernel = (
            schema.DepthwiseConv2DOptionsT(depthMultiplier=1),
            (1, 3, 3, self.channels(x)),
        )
        return self._convolve("DEPTHWISE_CONV_2D", options, name, x, kernel, 3, stride, True)

    def add(self, name: str, x: int, y: int) -> int:
        result = self._tensor(name, self._graph.tensors[x].shape, "int8", *_SIGNED)
        return self._operator("ADD", 2, schema.AddOptionsT(), [x, y], result)

    def resize(self, name: str, x: int, side: int) -> int:
        size = self._constant(f"{name}/size", np.array([side, side], np.int32))
        result = self._tensor(name, (1, side, side, self.channels(x)), "int8")
        self._graph.tensors[result].quantization = self._graph.tensors[x].quantization
        options = schema.ResizeBilinearOptionsT(alignCorners=True)
        return self._operator("RESIZE_BILINEAR", 2, options, [x, size], result)

    def arg_max(self, name: str, x: int) -> int:
        axis = self._constant(f"{name}/axis", np.array(3, np.int32))
        result = self._tensor(name, self._graph.tensors[x].shape[:3], "int32")
        options = schema.ArgMaxOptionsT(schema.TensorType.INT32)
        return self._operator("ARG_MAX", 2, options, [x, axis], result)

    def finished(self, output: int) -> bytes:
        self._graph.outputs.append(output)
        builder = flatbuffers.Builder()
        builder.Finish(self._model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def _convolve(
        self,
        kind: str,
        options: Any,
        name: str,
        x: int,
        kernel: tuple[int, ...],
        channel_axis: int,
        stride: int,
        relu6: bool,
    ) -> int:
        source, channels = self._graph.tensors[x], kernel[channel_axis]
        # A uniform distribution's limit is √3 standard deviations.
        limit = math.sqrt(3 * (1 + relu6) * channels / math.prod(kernel))
        scales = np.full(channels, limit / 127, np.float32)
        values = self._rng.integers(-127, 128, kernel, np.int8)
        weights = self._constant(f"{name}/weights", values, scales, channel_axis)
        bias_scales = scales * np.float32(source.quantization.scale[0])
        offsets = self._rng.normal(0, 0.2, channels) / bias_scales
        bias = self._constant(f"{name}/bias", offsets.astype(np.int32), bias_scales)
        side = -(-source.shape[1] // stride)
        quantisation = _RELU6 if relu6 else _SIGNED
        result = self._tensor(name, (1, side, side, channels), "int8", *quantisation)
        options.strideH = options.strideW = stride
        if relu6:
            options.fusedActivationFunction = schema.ActivationFunctionType.RELU6
        return self._operator(kind, 3, options, [x, weights, bias], result)

    def _tensor(
        self, name: str, shape: Sequence[int], dtype: str, scale: Any = None, zero_point: int = 0
    ) -> int:
        tensor = schema.TensorT(list(shape), getattr(schema.TensorType, dtype.upper()), name=name)
        tensor.hasRank = True
        if scale is not None:
            scales = np.atleast_1d(scale).tolist()
            tensor.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=[zero_point] * len(scales)
            )
        self._graph.tensors.append(tensor)
        return len(self._graph.tensors) - 1

    def _constant(self, name: str, values: Array, scales: Any = None, axis: int = 0) -> int:
        index = self._tensor(name, values.shape, values.dtype.name, scales)
        tensor = self._graph.tensors[index]
        if tensor.quantization:
            tensor.quantization.quantizedDimension = axis
        tensor.buffer = len(self._model.buffers)
        self._model.buffers.append(schema.BufferT(np.frombuffer(values.tobytes(), np.uint8)))
        return index

    def _operator(
        self, kind: str, version: int, options: Any, inputs: list[int], result: int
    ) -> int:
        if kind not in self._codes:
            code = getattr(schema.BuiltinOperator, kind)
            self._codes[kind] = len(self._codes)
            self._model.operatorCodes.append(schema.OperatorCodeT(code, None, version, code))
        table = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
        operator = schema.OperatorT(self._codes[kind], inputs, [result], table, options)
        self._graph.operators.append(operator)
        return result
