"""ONNX's answers to the Format protocol."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from partitioner.formats.limits import ModelLimits
from partitioner.formats.onnx import caches, flops, if_and_loop
from partitioner.formats.onnx.decoder import decoder_layout
from partitioner.formats.onnx.external_data import ModelReader, write_model
from partitioner.formats.onnx.model_file import read_model_file
from partitioner.formats.onnx.operators import RANDOM_TYPES, default_attribute, is_known
from partitioner.formats.onnx.passes.all_passes import run_passes
from partitioner.formats.onnx.passes.quantised import QUANTISATION
from partitioner.formats.onnx.type_protos import ELEMENT_TYPES
from partitioner.formats.onnx.writer import write_onnx
from partitioner.formats.protocol import Format, ReadStep
from partitioner.formats.rounding import rounded_to_float16
from partitioner.formats.weights import WeightFile
from partitioner.graph import Graph, Operation
from partitioner.graph.rewriting import nested_operations

_FIRST_SETTING = {"Range": 0} | dict.fromkeys(
    ("Resize", "Upsample", "QuantizeLinear", "DequantizeLinear"), 1
)


class OnnxFormat(Format):
    engine = "onnxruntime"
    suffix = ".onnx"
    quantisation = QUANTISATION

    read = staticmethod(read_model_file)
    specialise = staticmethod(run_passes)
    write_step = staticmethod(write_model)
    knows = staticmethod(is_known)
    work = staticmethod(flops.work)
    is_fused = staticmethod(flops.is_fused)
    decoder_layout = staticmethod(decoder_layout)
    overwrites = staticmethod(caches.overwrites)
    control_flow = staticmethod(if_and_loop.control_flow)
    trip_count = staticmethod(if_and_loop.trip_count)
    run_control_flow = staticmethod(if_and_loop.run_control_flow)

    def sniff(self, head: bytes) -> bool:
        # Protobuf has no signature: only parsing tells.
        return True

    def step_reader(self, weights: Mapping[str, WeightFile], limits: ModelLimits) -> ReadStep:
        return ModelReader(weights, limits).read

    def digest(self, sub_model: Graph) -> str:
        return write_onnx(sub_model).digest

    def is_stateful(self, sub_model: Graph) -> bool:
        # Each run advances a seeded generator.
        return any("seed" in op.attributes for op in nested_operations(sub_model))

    def is_random(self, graph: Graph) -> bool:
        # What a function does, or an operation outside ONNX's own set, is not known.
        return bool(graph.native and graph.native.functions) or any(
            op.type in RANDOM_TYPES or ":" in op.type for op in nested_operations(graph)
        )

    def is_quantised(self, graph: Graph) -> bool:
        types = {op.type for op in nested_operations(graph)}
        return any("QuantizeLinear" in each or "QLinear" in each for each in types)

    def rounded_to_float16(self, sub_model: Graph) -> Graph:
        def cast(name: str, source: str, target: str, dtype: str) -> Operation:
            return Operation(name, "Cast", (source,), (target,), {"to": ELEMENT_TYPES[dtype]})

        return rounded_to_float16(sub_model, cast, _FIRST_SETTING)

    def default_attribute(self, op: Operation, name: str, graph: Graph) -> Any:
        return default_attribute(op.type, name, graph.opsets)
