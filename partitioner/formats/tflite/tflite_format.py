"""TFLite's answers to the Format protocol. Those that need LiteRT import it when they are asked."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from partitioner.driver import Value
from partitioner.errors import InvalidModel, install_hint
from partitioner.formats.limits import ModelLimits
from partitioner.formats.protocol import (
    ASSUMED_TRIPS,
    ControlFlow,
    Format,
    Hints,
    ModelFile,
    Quantisation,
    ReadStep,
    RunBody,
)
from partitioner.formats.recorded import Recorded
from partitioner.formats.rounding import rounded_to_float16
from partitioner.formats.tflite import workloads
from partitioner.formats.tflite.operator_types import NEAREST_ONNX, RANDOM_TYPES, STOCK_CUSTOM_TYPES
from partitioner.formats.weights import WeightFile, WeightStore
from partitioner.graph import Graph, Operand, Operation
from partitioner.graph.rewriting import nested_graphs, nested_operations

_FIRST_SETTING = {"RANGE": 0, "NON_MAX_SUPPRESSION_V4": 2, "NON_MAX_SUPPRESSION_V5": 2}


class TfliteFormat(Format):
    engine = "litert"
    suffix = ".tflite"
    # Tensors carry their own scales, so there are no groups of floats between integers.
    quantisation = Quantisation()
    host_takes_vendor_operations = True

    work = staticmethod(workloads.work)

    def sniff(self, head: bytes) -> bool:
        return head[4:8] == b"TFL3"

    def read(self, source: ModelFile, limits: ModelLimits) -> Graph:
        _check_installed()
        from partitioner.formats.tflite.tflite_reader import read_tflite

        return read_tflite(source, limits)

    def specialise(
        self, graph: Graph, hints: Hints, limits: ModelLimits, recorded: Recorded
    ) -> Graph:
        from partitioner.formats.tflite.tflite_passes import specialise_tflite

        return specialise_tflite(graph, hints, limits, recorded)

    def write_step(self, sub_model: Graph, path: Path, store: WeightStore) -> None:
        """With its own weights, since no stock runtime looks for them in another file."""
        from partitioner.formats.tflite.native import OPERATION_NAMES
        from partitioner.formats.tflite.tflite_writer import TfliteWriter, operand_name

        writer = TfliteWriter(operand_name)
        writer.add_graph(sub_model)
        writer.describe(sub_model.native)
        writer.add_metadata(OPERATION_NAMES, json.dumps(writer.operations[0]).encode())
        path.write_bytes(writer.finish().content(sub_model.native.attachments))

    def step_reader(self, weights: Mapping[str, WeightFile], limits: ModelLimits) -> ReadStep:
        _check_installed()
        from partitioner.formats.tflite.tflite_reader import read_step

        return partial(read_step, limits=limits)

    def digest(self, sub_model: Graph) -> str:
        from partitioner.formats.tflite.tflite_writer import runnable_file

        return runnable_file(sub_model)[0].digest

    def is_stateful(self, sub_model: Graph) -> bool:
        return self.has_variables(sub_model) or self.is_random(sub_model)

    def has_variables(self, graph: Graph) -> bool:
        from partitioner.formats.tflite.native import has_variables

        return has_variables(graph)

    def can_cross(self, operand: Operand) -> bool:
        from partitioner.formats.tflite.native import can_cross

        return can_cross(operand)

    def is_random(self, graph: Graph) -> bool:
        return any(op.type in RANDOM_TYPES for op in nested_operations(graph))

    def is_quantised(self, graph: Graph) -> bool:
        from partitioner.formats.tflite.native import record_of

        operands = (o for inner in nested_graphs(graph) for o in inner.operands.values())
        scales = (getattr(record_of(o).tensor.quantization, "scale", None) for o in operands)
        return any(each is not None and len(each) for each in scales)

    def rounded_to_float16(self, sub_model: Graph) -> Graph:
        from partitioner.formats.tflite.native import builtin_record

        def cast(name: str, source: str, target: str, dtype: str) -> Operation:
            return Operation(name, "CAST", (source,), (target,), native=builtin_record("CAST"))

        return rounded_to_float16(sub_model, cast, _FIRST_SETTING)

    def knows(self, op_type: str) -> bool:
        return op_type in _known_types()

    def default_attribute(self, op: Operation, name: str, graph: Graph) -> Any:
        # Unpacking fills in the schema's defaults.
        return None

    def control_flow(self, op: Operation) -> ControlFlow | None:
        return None

    def trip_count(self, op: Operation, graph: Graph) -> tuple[int, str | None]:
        if op.type == "CALL_ONCE":
            return 0, None
        if "cond" in op.bodies:
            return ASSUMED_TRIPS, f"{op.type} {op.name!r} runs its body {ASSUMED_TRIPS} times"
        return 1, f"{op.type} {op.name!r} costs its dearer branch" if len(op.bodies) > 1 else None

    def run_control_flow(
        self, op: Operation, value_of: Callable[[str], Value], run_body: RunBody
    ) -> dict[str, Value]:
        raise InvalidModel(f"{op.name!r} runs whole: TFLite's subgraphs have no plans of their own")


def _is_installed() -> bool:
    return find_spec("ai_edge_litert") is not None


def _check_installed() -> None:
    if not _is_installed():
        raise InvalidModel(f"a TFLite model needs LiteRT; run: {install_hint('tflite')}")


@cache
def _known_types() -> frozenset[str]:
    known = frozenset({*NEAREST_ONNX, *STOCK_CUSTOM_TYPES})
    if not _is_installed():
        return known
    from partitioner.formats.tflite.native import OPERATOR_NAMES

    return known.union(OPERATOR_NAMES.values())
