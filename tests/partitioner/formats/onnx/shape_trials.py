"""Holds the shapes that hetplan takes as certain to those that ONNX Runtime's kernels give.

    python -m tests.partitioner.formats.onnx.shape_trials [VARIANTS_OF_EACH]

The seeds are ONNX's single-node backend cases, and one for each of the runtime's own operators
whose inference is believed. Each is varied in its opset, attributes, shapes and integer operands.
"""

import multiprocessing
import random
import resource
import sys
from collections import Counter
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from partitioner.errors import UserError
from partitioner.formats import fits, specialise
from partitioner.formats.onnx.operators import join_type
from tests.app.backend_suite import node_cases, plain
from tests.partitioner.formats.onnx.runtime_operators import RUNTIME_OPERATORS
from tests.support import loaded

EXTREMES = (2**63 - 1, -(2**63), 2**31 - 1)
WORDS = {
    "auto_pad": ["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"],
    "direction": ["forward", "reverse", "bidirectional"],
    "keep_aspect_ratio_policy": ["stretch", "not_larger", "not_smaller"],
    "coordinate_transformation_mode": ["half_pixel", "align_corners", "tf_crop_and_resize"],
    "reduction": ["none", "sum", "mean"],
}
# The length of each list, as a multiple of the number of spatial axes.
SPATIAL_LISTS = {"strides": 1, "dilations": 1, "pads": 2, "output_padding": 1, "output_shape": 1}


class Trial(NamedTuple):
    node: onnx.NodeProto
    opset: int
    values: dict

    @property
    def type(self):
        return join_type(self.node.domain, self.node.op_type)

    def model(self, constants=()):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), None)
            for name, value in self.values.items()
            if name not in constants
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in self.node.output if name]
        tensors = [numpy_helper.from_array(self.values[name], name) for name in constants]
        opsets = {"": 21, self.node.domain: self.opset}
        return helper.make_model(
            helper.make_graph([self.node], "trial", inputs, outputs, tensors),
            ir_version=10,
            opset_imports=[helper.make_opsetid(*entry) for entry in opsets.items()],
        )


def seeds():
    found = {}
    for case in node_cases():
        graph = case.model.graph
        node, inputs = graph.node[0], plain(list(case.data_sets[0][0]))
        if len(graph.node) > 1 or any(attribute.HasField("g") for attribute in node.attribute):
            continue
        if all(isinstance(x, np.ndarray) and x.dtype.isbuiltin == 1 for x in inputs):
            values = dict(zip((value.name for value in graph.input), inputs, strict=False))
            trial = Trial(node, case.model.opset_import[0].version, values)
            # The suite runs ahead of the runtime's kernels.
            older = (trial._replace(opset=min(trial.opset, opset)) for opset in (99, 26, 21, 16))
            if trial := next((each for each in older if kernel_outputs(each)), None):
                found.setdefault(trial.type, []).append(trial)
    for op_type, opset, inputs, outputs, attributes in RUNTIME_OPERATORS:
        domain, _, name = op_type.rpartition(":")
        names = ["" if value is None else f"x{i}" for i, value in enumerate(inputs)]
        results = [f"y{i}" for i in range(outputs)]
        node = helper.make_node(name, names, results, domain=domain, **attributes)
        values = {n: np.asarray(value) for n, value in zip(names, inputs, strict=True) if n}
        found.setdefault(op_type, []).append(Trial(node, opset, values))
    return found


def varied(trial, rng):
    node, opset, values = onnx.NodeProto(), trial.opset, dict(trial.values)
    node.CopyFrom(trial.node)
    if not node.domain and rng.random() < 0.4:
        opset = rng.randint(7, opset) if opset > 7 else opset
    for _ in range(rng.randint(0, 3)):
        rng.choice([vary_attribute, vary_size, vary_rank, vary_operand])(node, opset, values, rng)
    return Trial(node, opset, values)


def vary_attribute(node, opset, values, rng):
    given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    known = {each.name: each.type for each in node.attribute}
    if onnx.defs.has(node.op_type, opset, node.domain):
        schema = onnx.defs.get_schema(node.op_type, opset, node.domain)
        known |= {name: int(each.type) for name, each in sorted(schema.attributes.items())}
    kinds = onnx.AttributeProto
    names = [n for n, kind in known.items() if kind in (kinds.INT, kinds.INTS) or n in WORDS]
    if not names:
        return
    name = rng.choice(names)
    if name in WORDS:
        value = rng.choice(WORDS[name])
    elif known[name] == kinds.INT:
        value = rng.choice([0, 1, 1, 2, -1, -2, 3, given.get(name, 2) + 1])
    else:
        spatial = max(1, next((x.ndim for x in values.values()), 0) - 2)
        length = len(given.get(name, ())) or spatial * SPATIAL_LISTS.get(name, rng.randint(0, 1))
        value = [rng.choice([0, 1, 1, 2, 2, 3, 5, -1]) for _ in range(length)]
    kept = [each for each in node.attribute if each.name != name]
    del node.attribute[:]
    node.attribute.extend([*kept, helper.make_attribute(name, value, attr_type=known[name])])


def refilled(value, shape):
    return np.resize(
        value if value.size else np.array(["" if value.dtype == object else 0], value.dtype), shape
    )


def vary_size(node, opset, values, rng):
    """One size changes wherever it occurs, or in one operand alone."""
    if sizes := sorted({size for value in values.values() for size in value.shape}):
        old, new = rng.choice(sizes), rng.choice([0, 1, 1, 2, 3, 7, 10])
        for name in rng.choice([list(values), [rng.choice(list(values))]]):
            value = values[name]
            shape = [new if size == old and rng.random() < 0.8 else size for size in value.shape]
            values[name] = refilled(value, shape)


def vary_rank(node, opset, values, rng):
    cut = rng.choice([lambda s: (), lambda s: s[1:], lambda s: s[:-1], lambda s: (1, *s)])
    for name in rng.choice([list(values), list(values)[:1], list(values)[1:], list(values)[-1:]]):
        values[name] = refilled(values[name], cut(values[name].shape))


def vary_operand(node, opset, values, rng):
    if short := [name for name, x in values.items() if 0 < x.size <= 8 and x.dtype.kind in "if"]:
        value = values[name := rng.choice(short)].copy()
        choices = [-3, -2, -1, 0, 1, 2, 3, 5, 9]
        if value.dtype.kind == "f":
            choices += [0.1, 0.3, 0.7, 0.9, 1.3, 5 / 3, 0.5]
        elif node.op_type == "Slice" and value.dtype == np.int64:
            choices += EXTREMES
        for _ in range(rng.randint(1, 2)):
            value.flat[rng.randrange(value.size)] = rng.choice(choices)
        values[name] = value


def kernel_outputs(trial):
    """None if the kernel refuses. It is told no shape, so that inference has no say."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(trial.model().SerializeToString(), options)
        return session.run(None, trial.values)
    except Exception:
        return None


def disagreement(trial, outputs, rng):
    """What hetplan is wrongly certain of, with some operands constant and some sizes unbound."""
    names = list(trial.values)
    constants = rng.choice([names[1:], names[1:], [], [n for n in names if rng.random() < 0.5]])
    hidden = rng.choice([0, 0, 0.3])
    shapes = {
        name: [None if size and rng.random() < hidden else size for size in value.shape]
        for name, value in trial.values.items()
        if name not in constants
    }
    try:
        graph = specialise(loaded(trial.model(constants)), shapes)
    except UserError:  # ONNX forbids much that the kernels let pass
        return None
    for name, value in zip(graph.outputs, outputs, strict=True):
        certain = graph.operands[name].shape
        if isinstance(value, np.ndarray) and not fits(certain, value.shape):
            operands = {
                n: shapes.get(n, x.tolist() if x.size < 9 else x.shape)
                for n, x in trial.values.items()
            }
            return (
                f"{onnx.printer.to_text(trial.node).strip()} in opset {trial.opset} on {operands}: "
                f"{name} is {value.shape}, not {certain}"
            )
    return None


def run_trials(op_type, originals, count, first=0):
    """For each variant that the kernel takes, None or what is wrong."""
    for number in range(first, count):
        rng = random.Random(f"{op_type} {number}")
        trial = varied(rng.choice(originals), rng)
        if (outputs := kernel_outputs(trial)) is not None:
            yield disagreement(trial, outputs, rng)


def in_a_child(op_type, originals, first, count, results):
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
    for number in range(first, count):
        results.send(list(run_trials(op_type, originals, number + 1, number)))


def main(count):
    """In child processes, because some variants crash the kernel itself."""
    onnxruntime.set_default_logger_severity(4)
    tally = Counter()
    for op_type, originals in seeds().items():
        done = 0
        while done < count:
            reader, writer = multiprocessing.Pipe(duplex=False)
            child = multiprocessing.get_context("fork").Process(
                target=in_a_child, args=(op_type, originals, done, count, writer)
            )
            child.start()
            writer.close()
            try:
                while done < count and reader.poll(20):
                    for fault in reader.recv():
                        tally["wrong" if fault else "right"] += 1
                        print(*[fault, "\n"] if fault else [], end="", flush=True)
                    done += 1
            except EOFError:
                pass
            if done < count:
                tally["crashed or stalled"] += 1
                print(f"{op_type}, variant {done}: crashed or stalled", flush=True)
                done += 1
            child.kill()
            child.join()
    print(dict(tally))
    return tally["wrong"]


if __name__ == "__main__":
    sys.exit(bool(main(int(sys.argv[1]) if sys.argv[1:] else 300)))
