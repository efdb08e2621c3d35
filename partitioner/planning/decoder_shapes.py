"""The shapes at which one plan serves a language model's prefill and its decoding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from partitioner.errors import InvalidInput
from partitioner.formats.input_shapes import GivenDim, checked_dims
from partitioner.formats.protocol import DecoderLayout
from partitioner.graph import Graph
from partitioner.graph.ranges import Range, Varying

DEFAULT_CONTEXT = 2048
# A prompt goes through in chunks, which bound the activations: each token has a row of logits.
PREFILL_CHUNK = 64
# At fixed sizes, what is left of a prompt is padded to a chunk, or else goes token by token.
_PADDED_CHUNK, _UNPADDED_CHUNK = 32, 16


class DecoderShapes(NamedTuple):
    shapes: dict[str, tuple[GivenDim, ...]]
    # One new token at a full context, which is what costs go by.
    hints: dict[str, tuple[int, ...]]


def context_of(model: Graph, asked: int | None) -> int:
    limit = model.context_limit
    if asked and limit and asked > limit:
        raise InvalidInput(f"a context of {asked:,} tokens is past the {limit:,} of {model.name}")
    return asked or min(limit or DEFAULT_CONTEXT, DEFAULT_CONTEXT)


def decoder_shapes(
    layout: DecoderLayout, context: int, tokens: Sequence[GivenDim] | None, static: bool
) -> DecoderShapes:
    """With `static`, as few sizes as the layout allows, for a device that is prepared for each.

    The other inputs follow the shape of the `tokens`, if the caller has given one.
    """
    fixed = layout.has_fixed_cache
    static_chunk = _PADDED_CHUNK if fixed else _UNPADDED_CHUNK
    chunk = min(context, static_chunk if static else PREFILL_CHUNK)
    least = 1
    new: GivenDim = (1, chunk) if static else Range(1, chunk)
    if tokens is not None and len(dims := checked_dims(layout.tokens, tokens)) == 2:
        given = Range(dims[1], dims[1]) if isinstance(dims[1], int) else dims[1]
        if isinstance(given, Varying):
            new, chunk, least = given, given.high, given.low
    # The largest sizes must go together, so a cache that grows has room for a chunk more.
    total: GivenDim = Range(1, context if fixed else context - 1 + chunk)
    if layout.ignores_mask_length:
        total = context
    shapes: dict[str, tuple[GivenDim, ...]] = {}
    hints: dict[str, tuple[int, ...]] = {}
    for name, dim, typical in (
        (layout.tokens, new, least),
        (layout.positions, new, least),
        (layout.mask, total, context),
    ):
        if name:
            shapes[name], hints[name] = (1, dim), (1, typical)
    for name, dims in layout.caches.items():
        length = context if fixed else Range(0, context - 1)
        shapes[name] = tuple(length if dim is None else dim for dim in dims)
        if not fixed:
            hints[name] = tuple(context - least if dim is None else dim for dim in dims)
    return DecoderShapes(shapes, hints)
