"""ONNX's answers to the Format protocol."""

from __future__ import annotations

from partitioner.formats.onnx import flops, if_and_loop
from partitioner.formats.onnx.model_file import read_model_file
from partitioner.formats.onnx.operators import RANDOM_TYPES
from partitioner.formats.onnx.passes.all_passes import run_passes
from partitioner.formats.onnx.writer import write_onnx
from partitioner.formats.protocol import Format
from partitioner.graph import Graph
from partitioner.graph.rewriting import nested_operations


class OnnxFormat(Format):
    read = staticmethod(read_model_file)
    specialise = staticmethod(run_passes)
    work = staticmethod(flops.work)
    control_flow = staticmethod(if_and_loop.control_flow)
    trip_count = staticmethod(if_and_loop.trip_count)
    run_control_flow = staticmethod(if_and_loop.run_control_flow)

    def sniff(self, head: bytes) -> bool:
        # Protobuf has no signature: only parsing tells.
        return True

    def digest(self, sub_model: Graph) -> str:
        return write_onnx(sub_model).digest

    def is_stateful(self, sub_model: Graph) -> bool:
        # Each run advances a seeded generator.
        return any("seed" in op.attributes for op in nested_operations(sub_model))

    def is_random(self, graph: Graph) -> bool:
        # What a function does, or an operation outside ONNX's own set, is not known.
        return bool(graph.native.functions) or any(
            op.type in RANDOM_TYPES or ":" in op.type for op in nested_operations(graph)
        )
