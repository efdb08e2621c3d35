"""A whole format and its engine. Every tensor is a float32 vector of one length.

A file is the signature and then JSON. Some operators bear ONNX's names and mean something else, so
that code which still goes by those names gives itself away.
"""

import hashlib
import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from devices.base import BaseDriver
from partitioner.formats import Format, Quantisation, Workload
from partitioner.graph import Graph, Operand, Operation
from partitioner.graph.rewriting import nested_operations

SIGNATURE = b"TOY1"
KERNELS = {"plus": np.add, "grind": np.sin, "If": np.negative, "Loop": np.abs}
FLOPS_PER_ELEMENT = {"grind": 1_000_000}
TRIPS = 3


def toy_file(length, inputs, outputs, *operations):
    """An operation is its name, type, inputs and output, and then for `thrice` its body."""
    return SIGNATURE + json.dumps([length, [inputs, outputs, operations]]).encode()


def _graph(length, inputs, outputs, listed):
    operations = tuple(
        Operation(
            name,
            kind,
            tuple(reads),
            (out,),
            bodies={"each": _graph(length, *body[0])} if body else {},
        )
        for name, kind, reads, out, *body in listed
    )
    names = [*inputs, *(op.outputs[0] for op in operations)]
    operands = {name: Operand(name, "float32", (length,)) for name in names}
    return Graph("toy", operands, operations, tuple(inputs), tuple(outputs), format="toy")


def _listed(graph):
    operations = [
        [op.name, op.type, op.inputs, op.outputs[0], *map(_listed, op.bodies.values())]
        for op in graph.operations
    ]
    return [graph.inputs, graph.outputs, operations]


def _content(graph):
    length = graph.operands[graph.outputs[0]].shape[0]
    return SIGNATURE + json.dumps([length, _listed(graph)]).encode()


def _parsed(content, name):
    length, listed = json.loads(content[len(SIGNATURE) :])
    return replace(_graph(length, *listed), name=name, sha256=hashlib.sha256(content).hexdigest())


class ToyFormat(Format):
    engine, suffix, quantisation = "toy", ".toy", Quantisation()

    def sniff(self, head):
        return head.startswith(SIGNATURE)

    def read(self, source, limits):
        return _parsed(source.content, source.name or "toy")

    def specialise(self, graph, hints, limits, recorded):
        return graph

    def write_step(self, sub_model, path, store):
        path.write_bytes(_content(sub_model))

    def step_reader(self, weights, limits):
        return _parsed

    def digest(self, sub_model):
        return hashlib.sha256(_content(sub_model)).hexdigest()

    def is_stateful(self, sub_model):
        return False

    is_random = is_quantised = is_stateful

    def rounded_to_float16(self, sub_model):
        return sub_model

    def knows(self, op_type):
        return op_type in (*KERNELS, "thrice")

    def default_attribute(self, op, name, graph):
        return None

    def work(self, op, graph):
        (length,) = graph.operands[op.outputs[0]].shape
        return Workload(length * FLOPS_PER_ELEMENT.get(op.type, 1), 8 * length)

    def control_flow(self, op):
        return "loop" if op.type == "thrice" else None

    def trip_count(self, op, graph):
        return TRIPS, None

    def run_control_flow(self, op, value_of, run_body):
        value = value_of(op.inputs[0])
        for _ in range(TRIPS):
            (value,) = run_body("each", {op.bodies["each"].inputs[0]: value})
        return {op.outputs[0]: value}


def _compute(graph, inputs):
    values = dict(zip(graph.inputs, inputs, strict=True))
    for op in graph.operations:
        if op.bodies:
            values |= ToyFormat().run_control_flow(
                op, values.get, lambda key, given, op=op: _compute(op.bodies[key], given.values())
            )
        else:
            values[op.outputs[0]] = KERNELS[op.type](*map(values.get, op.inputs))
    return [values[name] for name in graph.outputs]


class ToyEngine(BaseDriver):
    thread_safe = True

    def prepare(self, sub_model, options):
        assert all(ToyFormat().knows(op.type) for op in nested_operations(sub_model))

        def run(inputs, outputs):
            results = _compute(sub_model, inputs)
            for position, output in enumerate(outputs):
                if output is not None:
                    output[...], results[position] = results[position], output
            return results

        return SimpleNamespace(run=run, close=lambda: None)
