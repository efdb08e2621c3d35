"""The operators that update a cache, and may do so in place."""

from __future__ import annotations

from collections.abc import Mapping

from partitioner.graph import Operand, Operation, Shape

GROUP_QUERY_ATTENTION = "com.microsoft:GroupQueryAttention"
# By type: for each output that is a cache, the position of the input that it updates.
_UPDATED = {
    GROUP_QUERY_ATTENTION: {1: 3, 2: 4},
    **{kind: {0: 0} for kind in ("TensorScatter", "ScatterND", "ScatterElements")},
}
# The position of that input of GroupQueryAttention.
TOTAL_LENGTH = 6


def updated_caches(op: Operation) -> dict[str, str]:
    """The inputs that it copies with some elements set, by output."""
    # A reduction adds to what is there, and a sliding cache moves it.
    if op.attributes.get("reduction", "none") != "none" or op.attributes.get(
        "sliding_window_cache"
    ):
        return {}
    return {
        op.outputs[target]: op.inputs[source]
        for target, source in _UPDATED.get(op.type, {}).items()
        if all(op.outputs[target : target + 1] or [""]) and all(op.inputs[source:][:1] or [""])
    }


def overwrites(op: Operation, source: str, target: str) -> bool:
    return updated_caches(op).get(target) == source


def cache_shapes(op: Operation, known: Mapping[str, Operand]) -> dict[str, Shape | None]:
    """GroupQueryAttention's cache keeps its length, or grows to the total if that is longer."""
    total = known.get(op.inputs[TOTAL_LENGTH]) if op.inputs[TOTAL_LENGTH:] else None
    lengths = total.data.array().ravel().tolist() if total and total.data else []
    shapes: dict[str, Shape | None] = {}
    for output, source in updated_caches(op).items():
        if len(past := known[source].shape or ()) == 4:
            length = max(past[2], *lengths) if lengths and isinstance(past[2], int) else None
            shapes[output] = (*past[:2], length, past[3])
    return shapes
