"""Draws one model from a seed, and runs it on a driver and on ONNX Runtime's CPU kernels."""

import zlib
from contextlib import closing, suppress
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime

from devices.onnxruntime.session import open_session
from devices.openvino.table import OPSETS
from partitioner.driver import PrepareOptions, bind
from partitioner.errors import DeviceFailed, HetplanError
from partitioner.formats import specialise
from partitioner.formats.onnx.operators import known_types
from tests.devices.openvino.differential import arithmetic, layers, movement, patterns  # noqa: F401
from tests.devices.openvino.differential.builder import AWKWARD, Builder, Invalid
from tests.devices.openvino.differential.recipe import RECIPES
from tests.support import loaded

CHAIN = "chain"
SUBJECTS = (*RECIPES, CHAIN)
# These have many more forms than the rest, and so get more seeds.
WEIGHTS = {CHAIN: 20, "quantised": 4, "blocks": 4, "sizes": 10, "no-ops": 3, "attention": 2}
WEIGHTS |= dict.fromkeys(("Resize", "Conv", "ConvTranspose", "MaxPool", "AveragePool"), 3)
WEIGHTS |= dict.fromkeys(("Pad", "Slice", "If", "residuals"), 3)
# What these give is not close enough for another operation to build on.
_LAST_ONLY = ("Random", "Quantize", "QLinear", "quantised")
_LINKS = [name for name in RECIPES if not any(word in name for word in _LAST_ONLY)]
_LINKS += ["Add", "Mul", "Sub", "Conv", "MatMul", "Relu", "no-ops"] * 6
_LINKS += ["Reshape", "Transpose", "Concat", "Slice", "Gather"] * 6
_ROUNDS = ("Round", "Floor", "Ceil")
_TOLERANCES = {"float32": 1e-4, "float16": 1e-2}


class Verdict(NamedTuple):
    # `agreed`, `refused`, `unread`, `fell back` (on valid inputs), `invalid`, `wrong` or `crashed`.
    status: str
    detail: str = ""
    types: tuple[str, ...] = ()


def draw(subject, seed):
    """A model, and the inputs of each run."""
    rng = np.random.default_rng([zlib.crc32(subject.encode()), seed])
    oldest = max(known_types().get(subject, 11), OPSETS[0])
    b = Builder(rng, int(rng.integers(oldest, OPSETS[-1] + 1)))
    name = b.pick(*_LINKS) if subject == CHAIN else subject
    dtype, shape = b.pick(*RECIPES[name].dtypes), b.sizes(b.pick(*RECIPES[name].ranks))
    if shape and b.chance(0.03):
        shape[b.axis(len(shape))] = 0
    if dtype == "small":
        x = b.small_integers(shape, b.pick("int64", "int64", "int32"))
    else:
        x = b.input(shape, dtype)
    x = RECIPES[name].apply(b, name, x)
    for _ in range(b.between(2, 6) if subject == CHAIN else 0):
        source = x if b.chance(0.8) else b.pick(*b.results)
        dtypes = {str(source.dtype), "small" if source.dtype.kind == "i" else ""}
        fitting = [
            name
            for name in _LINKS
            if source.rank in RECIPES[name].ranks and not dtypes.isdisjoint(RECIPES[name].dtypes)
        ]
        with suppress(Invalid):
            if fitting and source.value.size:
                name = b.pick(*fitting)
                x = RECIPES[name].apply(b, name, source)
    read = {name for node in b.nodes for name in node.input}
    share = 0.5 if subject == "no-ops" else 0.15 if subject == CHAIN else 0
    outputs = [t.name for t in b.results if t.name not in read or b.chance(share)]
    sizes = sorted({n for tensor, _ in b.inputs.values() for n in tensor.shape})
    free = [n for n in sizes if b.chance(0.6)] if b.chance() else []
    first = {name: tensor.value for name, (tensor, _) in b.inputs.items()}
    runs = [first, b.feeds({}), b.feeds({})]
    # Whether a product overflows before it meets a zero depends on the order.
    is_arithmetic = RECIPES[name].apply.__module__ == arithmetic.__name__ and name != "ReduceProd"
    if len(b.nodes) == 1 and is_arithmetic:
        runs.append({key: _awkward(b, value) for key, value in first.items()})
    for others in ((1, 2, 6, 9), (0,), (1, 2, 6, 9), (0, 1)) if free else ():
        # The first shapes return each time, since a failure may leave stale ones behind.
        with suppress(ValueError):
            runs += [b.feeds({b.pick(*free): b.pick(*others)}), b.feeds({})]
    return b.model(outputs, free), runs


def _awkward(b, value):
    if value.dtype.kind != "f":
        return value
    choices = b.pick(AWKWARD[:1], AWKWARD[:11], AWKWARD, AWKWARD, (-np.inf, -np.inf, -np.inf, 1))
    return np.asarray(b.rng.choice(choices, value.shape), value.dtype)


def describe(model):
    """On one line, with the values of small constants."""
    graph = model.graph
    known = {t.name: onnx.numpy_helper.to_array(t) for t in graph.initializer}
    labels = {
        name: str(value.tolist()) if value.size < 9 else f"w{list(value.shape)}"
        for name, value in known.items()
    }
    for value in graph.input:
        tensor = value.type.tensor_type
        dims = ",".join(dim.dim_param or str(dim.dim_value) for dim in tensor.shape.dim)
        labels[value.name] = f"{onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)}[{dims}]"
    calls = []
    for node in graph.node:
        settings = [
            " ".join(onnx.helper.printable_attribute(each).split())
            if not each.HasField("g")
            else "|".join(inner.op_type for inner in each.g.node)
            for each in node.attribute
        ]
        arguments = [labels.get(name, name) for name in node.input] + settings
        calls.append(f"{','.join(node.output)} = {node.op_type}({', '.join(arguments)})")
    return f"opset {model.opset_import[0].version}: {'; '.join(calls)}"


def judge(driver, subject, seed, began=lambda: None):
    """`began` is called once only the driver is left to run."""
    try:
        model, runs = draw(subject, seed)
    except Invalid:
        return Verdict("invalid")
    verdict = _judge(driver, model, runs, subject == CHAIN, began)
    if verdict.status in ("wrong", "fell back", "unread"):
        return verdict._replace(detail=f"{verdict.detail} in {describe(model)}")
    return verdict


def _judge(driver, model, runs, in_part, began):
    try:
        whole = specialise(loaded(model))
        # A later output may hide a NaN, which the two runtimes need not pass on alike.
        everything = replace(whole, outputs=tuple(whole.producers))
        reference = open_session(everything, 1, configure=_unoptimised)
    except HetplanError:
        return Verdict("invalid")
    truths = [_truth(reference, everything, feeds) for feeds in runs]
    if all(isinstance(truth, str) for truth in truths):
        return Verdict("invalid")
    began()
    refused = driver.unsupported(whole, PrepareOptions())
    taken = list(takewhile(lambda name: name not in refused, whole.by_name))
    if not taken or (refused and not in_part):
        reason = next(iter(refused.values()), "it was folded")
        # A form that the table allows and OpenVINO cannot read may, at other sizes, be misread.
        return Verdict("unread" if reason.startswith("OpenVINO:") else "refused", reason)
    graph = whole.segment(taken)
    if not graph.outputs:
        return Verdict("invalid")
    try:
        prepared = driver.prepare(graph, PrepareOptions())
    except DeviceFailed as error:
        return Verdict("fell back", f"when preparing: {error}")
    with closing(prepared):
        return _compare(bind(prepared), graph, runs, truths, complete=not refused)


def _unoptimised(options):
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL


def _truth(reference, graph, feeds):
    """Every tensor by name, or why the kernels reject these inputs."""
    try:
        results = reference.run([feeds[n] for n in graph.inputs], [None] * len(graph.outputs))
    except HetplanError as error:
        return str(error)
    return dict(zip(graph.outputs, results, strict=True))


def _compare(run, graph, runs, truths, complete):
    verdict, held = Verdict("invalid"), []
    types = tuple(sorted({op.type for op in graph.operations}))
    for turn, (feeds, truth) in enumerate(zip(runs, truths, strict=True)):
        inputs = [feeds[name].copy() for name in graph.inputs]
        held += [(array, array.copy()) for array in inputs]
        buffers = [
            np.full(o.static_shape, 77, o.dtype)
            if turn % 2 and o.static_shape is not None
            else None
            for o in map(graph.operands.get, graph.outputs)
        ]
        try:
            results = run(inputs, buffers)
        except DeviceFailed as error:
            # It is meant to give up on inputs that are invalid, and may on an empty tensor.
            if not isinstance(truth, str) and all(v.size for v in [*inputs, *truth.values()]):
                verdict = Verdict("fell back", f"run {turn}: {error}")
            continue
        if isinstance(truth, str):
            if complete and ("indice" in truth or "index" in truth):
                return Verdict("wrong", f"run {turn} gave values in spite of: {truth}")
            continue
        held += [(array, array.copy()) for array in results]
        if len(graph.operations) > 1 and _ill_conditioned(graph, truth):
            continue
        for name, result in zip(graph.outputs, results, strict=True):
            if fault := _difference(graph, name, result, truth):
                shapes = [array.shape for array in inputs]
                return Verdict("wrong", f"run {turn} on {shapes}: {name} {fault}")
        if verdict.status == "invalid":
            verdict = Verdict("agreed", types=types)
    if any(array.tobytes() != kept.tobytes() for array, kept in held):
        return Verdict("wrong", "an input or an earlier output was changed")
    return verdict


def _ill_conditioned(graph, truth):
    """Whether an operation reads a computed NaN, or an infinity that is not a mask.

    Or rounds a computed float16, which either runtime may carry in float32.
    """
    computed = {name: truth[name] for name in graph.consumers if name in graph.producers}
    return any(
        (value.dtype.kind == "f" and not (value < np.inf).all())
        or (value.dtype == "float16" and any(op.type in _ROUNDS for op in graph.consumers[name]))
        for name, value in computed.items()
    )


def _difference(graph, name, got, truth):
    wanted, types = truth[name], " ".join(op.type for op in graph.operations)
    if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
        return f"is {got.dtype} {got.shape}, not {wanted.dtype} {wanted.shape}"
    if "Random" in types and wanted.size > 5000:
        got, wanted = (np.percentile(a.astype("f4"), [10, 30, 50, 70, 90]) for a in (got, wanted))
        return (
            None
            if np.allclose(got, wanted, 0, np.ptp(wanted) / 10)
            else f"has deciles {got.tolist()}"
        )
    if "Random" in types:
        return None
    producer = graph.producers[name]
    if wanted.dtype.kind == "f":
        halved = any(operand.dtype == "float16" for operand in graph.operands.values())
        peak = np.abs(wanted[np.abs(wanted) < 1e30]).max(initial=0).astype("f8")
        share = _TOLERANCES["float16" if halved else "float32"]
        allowed = share * max(peak, 0.1)
        if producer.type == "DequantizeLinear" and producer.inputs[0] in graph.producers:
            scale = graph.operands[producer.inputs[1]].data
            allowed += scale.array().max() if scale else 0
        close = np.isclose(got.astype("f8"), wanted.astype("f8"), share, allowed, equal_nan=True)
    elif "Quantize" in producer.type or "QLinear" in producer.type:
        # A value halfway between two steps may go to either.
        close = np.abs(got.astype(int) - wanted) <= 1
    else:
        close = got == wanted
    if np.all(close):
        return None
    bad = ~np.asarray(close)
    return f"has {bad.sum()} of {bad.size} wrong: {got[bad][:3]}, not {wanted[bad][:3]}"
