"""Lets the steps that read one large weight share one copy of it.

The weight is fed as an input. Shared as an initializer, it would undo what the runtime's optimisers
do to it under the same name, and the results would be wrong.
"""

from __future__ import annotations

import threading
import weakref
from dataclasses import replace

from partitioner.formats.weights import LARGE_BYTES
from partitioner.graph import Graph, Weights
from partitioner.graph.dtypes import Array, fills_whole_bytes

# These kernels repack or fuse a constant, which is faster and makes a copy in any case.
_WANT_CONSTANTS = ("MatMul", "Gemm", "Conv", "LSTM", "GRU", "RNN", "Attention", "Linear", "Norm")

_copies: weakref.WeakValueDictionary[object, Array] = weakref.WeakValueDictionary()
_lock = threading.Lock()


def with_shared_weights(sub_model: Graph) -> tuple[Graph, dict[str, Array]]:
    """The sub-model with those weights as further inputs, and the values to feed them."""
    shared = {
        name: _shared_copy((operand.data.digest, operand.dtype, operand.shape), operand.data)
        for name, operand in sub_model.operands.items()
        if name in sub_model.shared_constants
        and operand.data
        and operand.estimated_bytes >= LARGE_BYTES
        and fills_whole_bytes(operand.dtype)
        and not any(
            op.bodies or any(part in op.type for part in _WANT_CONSTANTS)
            for op in sub_model.consumers.get(name, ())
        )
    }
    if not shared:
        return sub_model, shared
    as_inputs = {n: replace(sub_model.operands[n], constant=False, data=None) for n in shared}
    operands = {**sub_model.operands, **as_inputs}
    return replace(sub_model, operands=operands, inputs=(*sub_model.inputs, *shared)), shared


def _shared_copy(key: object, weights: Weights) -> Array:
    with _lock:
        array = _copies.get(key)
        if array is None:
            # A copy, since the original may map a file that its owner later overwrites.
            array = _copies[key] = weights.array().copy()
        return array
