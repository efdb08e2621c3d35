"""Where the HTP's compiler is not taken at its word.

It takes each of these forms, and Qualcomm's emulator then gives wrong numbers or crashes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from math import prod

from devices.openvino.forms import Use
from devices.qnn.integer_ranges import INT32, Range, integer_ranges
from devices.qnn.window_rules import average_pool, conv, conv_transpose, resize
from partitioner.graph import Graph

# By type, the input whose indices it never counts from the end.
_INDICES = {"GatherElements": 1, "ScatterElements": 1, "ScatterND": 1, "OneHot": 0}
# It computes their integers as float16 or float32.
_EXACT_UP_TO = {"Mod": 2**11, "CumSum": 2**24, "ReduceSum": 2**24}


def mistaken(graph: Graph) -> dict[str, str]:
    ranges, refused = integer_ranges(graph), {}
    for op in graph.operations:
        operands = [graph.operands[name] for name in op.reads + op.writes]
        if any(0 in (each.shape or ()) and not each.constant for each in operands):
            refused[op.name] = "QNN cannot run on an empty tensor"
        # The compiler itself refuses free shapes.
        elif all(each.static_shape is not None for each in operands):
            use = Use(op, graph)
            form = _FORMS[op.type](use) if op.type in _FORMS else None
            if form := form or next(_integer_faults(use, ranges), None):
                refused[op.name] = f"QNN takes {op.type} {form}, but gets it wrong"
    return refused


def _integer_faults(use: Use, ranges: Mapping[str, Range]) -> Iterator[str]:
    op = use.op
    # A Slice's bounds are clamped when it is compiled.
    for name in (op.inputs[:1] if op.type == "Slice" else op.reads) + op.writes:
        is_own = name in op.writes or use.graph.operands[name].constant
        is_wide = is_own and not ranges.get(name, INT32).fits_int32
        if is_wide and use.graph.operands[name].dtype == "int64":
            yield f"where {name!r} may need more than 32 bits"
    if op.type in _INDICES:
        indices = use.graph.operands[op.inputs[_INDICES[op.type]]]
        if not indices.constant and ranges.get(indices.name, INT32).low < 0:
            yield f"where {indices.name!r} may hold a negative index"
    if op.type in _EXACT_UP_TO and "int" in str(use.result.dtype):
        largest = max(abs(end) for name in op.reads for end in ranges.get(name, INT32))
        terms = 1 if op.type == "Mod" else prod(use.graph.operands[op.inputs[0]].estimated_shape)
        if largest * terms > _EXACT_UP_TO[op.type]:
            yield f"on integers that may exceed {_EXACT_UP_TO[op.type]}"


def _cast(use: Use) -> str | None:
    source, target = str(use.graph.operands[use.op.inputs[0]].dtype), use.result.dtype
    # It reads uint8 as bool, makes a negative number false, and saturates where ONNX wraps.
    wrong = source == "uint8" or ("int" in source and target in ("bool", "uint8"))
    return f"from {source} to {target}" if wrong and source != target else None


def _attention(use: Use) -> str | None:
    windows = (use.attribute(f"{side}_window_size", -1) for side in ("left", "right"))
    return "with a window" if max(windows) >= 0 else None


def _log_softmax(use: Use) -> str | None:
    return "over one class" if use.shape()[use.attribute("axis", -1)] == 1 else None


def _softmax(use: Use) -> str | None:
    """It takes a product with a constant into the Softmax, and loses the sign."""
    source = use.graph.producers.get(use.op.inputs[0])
    if source is None or source.type != "Mul":
        return None
    factors = (Use(source, use.graph).numbers(at) for at in (0, 1))
    is_negated = any(len(each) == 1 and each[0] < 0 for each in factors)
    return "after a product with a negative number" if is_negated else None


def scalar_exponent(use: Use) -> float | None:
    """Of a Pow, if it is one constant that leaves the base's shape alone."""
    exponents = use.numbers(1)
    return exponents[0] if len(exponents) == 1 and use.shape() == use.result.shape else None


def _pow(use: Use) -> str | None:
    """It goes wrong at -0, except for odd powers and those that `repairs` mends."""
    exponent = scalar_exponent(use) or 0
    is_right = exponent in (0.5, 2) or (exponent > 1 and exponent % 2 == 1)
    return None if is_right or use.op.in_quantised_group else "with this exponent"


def _clip(use: Use) -> str | None:
    """`repairs` needs a Max that broadcasts, and no quantised group."""
    is_beyond_repair = use.opset < (11 if use.op.in_quantised_group else 8)
    return "with its bounds as attributes" if is_beyond_repair else None


def _gather(use: Use) -> str | None:
    axis = use.attribute("axis") % use.rank
    if axis and len(use.shape(1)) > 1:
        return "by a table of indices, along an axis other than the first"
    if 0 < axis < use.rank - 1 and use.result.dtype in ("int32", "int64"):
        return "of integers, along an inner axis"
    return None


def _scatter(use: Use) -> str | None:
    reduces = use.attribute("reduction", "none") != "none"
    return "with a reduction of integers" if reduces and "int" in str(use.result.dtype) else None


def _in_mode(mode: str) -> Callable[[Use], str | None]:
    return lambda use: f"in the mode {mode}" if use.attribute("mode") == mode else None


# Each says which form a use has, if that is one that goes wrong.
_FORMS: Mapping[str, Callable[[Use], str | None]] = {
    "Attention": _attention,
    "AveragePool": average_pool,
    "Cast": _cast,
    "CastLike": _cast,
    "Clip": _clip,
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "Gather": _gather,
    "GridSample": _in_mode("nearest"),
    "LogSoftmax": _log_softmax,
    "LpPool": average_pool,
    "Pow": _pow,
    "Resize": resize,
    "ScatterElements": _scatter,
    "ScatterND": _scatter,
    "Softmax": _softmax,
    "SpaceToDepth": _in_mode("CRD"),
    "Upsample": resize,
}
