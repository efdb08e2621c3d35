"""Holds hetplan to every node case of ONNX's backend suite that unsplit ONNX Runtime passes.

python -m tests.app.backend_suite [EVERY_NTH] [--openvino]
"""

import sys
import warnings
from collections import Counter

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.runner import Runner

from app import backend
from partitioner import compile_model
from partitioner.formats import specialise
from tests.support import FAST, device, loaded, system_of, unsplit

WAYS = ("whole", "cut", "routed")
# The suite gives even axes and sizes as inputs, where real models have constants.
OPENVINO_WAYS = ("as written", "with constants", "with free shapes")


def node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sorted(collect_testcases(None), key=lambda case: case.name)


def plain(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, list):
        return [plain(item) for item in value]
    return None if value is None else np.asarray(value)


def check(case, run):
    for inputs, expected in case.data_sets:
        Runner.assert_similar_outputs(
            plain(list(expected)), run(plain(list(inputs))), case.rtol, case.atol
        )


def onnxruntime_passes(case):
    names = [value.name for value in case.model.graph.input]
    try:
        check(
            case,
            lambda inputs: list(
                unsplit(case.model, dict(zip(names, inputs, strict=False))).values()
            ),
        )
    except Exception:
        return False
    return True


def through_identities(model):
    """The model between Identity nodes, so that even one node's operands cross the pool."""
    routed = onnx.ModelProto()
    routed.CopyFrom(model)
    graph, added = routed.graph, []
    for value in graph.input:
        added.append(
            helper.make_node("Identity", [f"in:{value.name}"], [value.name], f"in:{value.name}")
        )
        value.name = f"in:{value.name}"
    for index, value in enumerate(graph.output):
        added.append(helper.make_node("Identity", [value.name], [f"out:{index}"], f"out:{index}"))
        value.name = f"out:{index}"
    graph.node.extend(added)
    if not any(entry.domain in ("", "ai.onnx") for entry in routed.opset_import):
        routed.opset_import.append(helper.make_opsetid("", 17))
    if any(value.type.HasField("sequence_type") for value in [*graph.input, *graph.output]):
        for entry in routed.opset_import:  # Identity takes sequences from opset 14 on
            entry.version = max(entry.version, 14) if entry.domain == "" else entry.version
    return routed


def cut_everywhere(graph):
    """Pins that leave no two operations in one step, a quantised group aside."""
    pins, taken = {}, {}
    for op in graph.operations:
        unit = op.group.name if op.group else op.name
        pins[op.name] = taken.setdefault(unit, f"d{len(taken) % 250}")
    return pins


def run_case(case, way):
    """Raises if hetplan gives another answer, or needs a fallback to get there."""
    model = through_identities(case.model) if way == "routed" else case.model
    if way == "whole":
        prepared = backend.prepare(model, fallback=False)
    else:
        pins = cut_everywhere(specialise(loaded(model)))
        system = system_of(*map(device, dict.fromkeys(pins.values())))
        prepared = backend.prepare(
            model, system=system, strategy="priority", pins=pins, fallback=False
        )
        graph = prepared.compiled.graph
        for step in prepared.compiled.plan.steps:
            assert len({graph.by_name[name].group or name for name in step.operations}) == 1
    check(case, lambda inputs: list(prepared.run(inputs)))


def run_on_openvino(case, way):
    """Gives `refused`, `fell back` or `passed`, and raises if the answer is wrong."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    given, expected = (plain(list(values)) for values in case.data_sets[0])
    inputs = dict(zip((value.name for value in model.graph.input), given, strict=False))
    for value in model.graph.input[1:] if way == "with constants" else ():
        if isinstance(inputs.get(value.name), np.ndarray):
            tensor = numpy_helper.from_array(inputs.pop(value.name), value.name)
            model.graph.initializer.append(tensor)
            model.graph.input.remove(value)
    for value in model.graph.input[:1] if way == "with free shapes" else ():
        tensor = value.type.tensor_type
        # An int64 input may be a list of sizes, whose length is a rank.
        for dim in tensor.shape.dim if tensor.elem_type != onnx.TensorProto.INT64 else ():
            dim.Clear()
    spec = {"name": "ov", "driver": "openvino", "performance": FAST, "options": {"threads": 1}}
    with compile_model(loaded(model), system_of(spec), strategy="priority") as compiled:
        if not compiled.fallbacks and all(step.device != "ov" for step in compiled.plan.steps):
            return "refused"
        result = compiled.execute(inputs)
    outputs = [result.outputs[value.name] for value in model.graph.output]
    Runner.assert_similar_outputs(expected, outputs, case.rtol, case.atol)
    return "fell back" if result.report.fallbacks else "passed"


def count_on_openvino(cases):
    failures = 0
    for way in OPENVINO_WAYS:
        counts = Counter()
        for case in cases:
            try:
                counts[verdict := run_on_openvino(case, way)] += 1
            except Exception as error:
                counts["failed"] += 1
                verdict = f"{type(error).__name__}: {' '.join(str(error).split())[:260]}"
            if verdict not in ("passed", "refused"):
                print(f"  {case.name}: {verdict}", flush=True)
        print(f"{way}: {dict(counts)}", flush=True)
        failures += counts["failed"]
    return failures


def main(every, openvino):
    cases = node_cases()[::every]
    passing = list(filter(onnxruntime_passes, cases))
    print(f"ONNX Runtime passes {len(passing)} of {len(cases)}")
    if openvino:
        return count_on_openvino(passing)
    failures = 0
    for way in WAYS:
        passed = 0
        for case in passing:
            try:
                run_case(case, way)
                passed += 1
            except Exception as error:
                print(
                    f"  {case.name}: {type(error).__name__}: {' '.join(str(error).split())[:260]}"
                )
        print(f"{way}: hetplan passes {passed} of {len(passing)}", flush=True)
        failures += len(passing) - passed
    return failures


if __name__ == "__main__":
    numbers = [int(argument) for argument in sys.argv[1:] if argument != "--openvino"]
    sys.exit(bool(main(numbers[0] if numbers else 1, "--openvino" in sys.argv)))
