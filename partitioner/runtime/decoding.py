"""Greedy decoding, on a session of a model that was planned for a context."""

from __future__ import annotations

import math
import operator
import statistics
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import TYPE_CHECKING, Literal

import numpy as np

from partitioner.errors import DeviceFailed, InvalidInput
from partitioner.formats import format_of
from partitioner.graph.dtypes import Array, numpy_dtype
from partitioner.graph.ranges import Listed, Range
from partitioner.runtime.report import Fallback

if TYPE_CHECKING:
    from partitioner.runtime.compiled import CompiledModel

Stop = Literal["stop_token", "max_tokens", "context"]


def checked_prompt(prompt: Sequence[int], context: int, vocabulary: int | None = None) -> list[int]:
    try:
        tokens = list(map(operator.index, prompt))
    except TypeError:
        raise InvalidInput(f"the prompt is a list of token ids, not {prompt!r:.60}") from None
    if not tokens:
        raise InvalidInput("the prompt has no tokens")
    if len(tokens) >= context:
        raise InvalidInput(
            f"the prompt has {len(tokens):,} tokens, which leaves no room in a context of "
            f"{context:,}; shorten it, or plan for a longer context"
        )
    # Gather would count a negative one from the end, without a word.
    for token in (t for t in tokens if not 0 <= t < (vocabulary or 2**31)):
        size = f" of {vocabulary:,}" if vocabulary else ""
        raise InvalidInput(f"the token {token} is not in the vocabulary{size}")
    return tokens


class TokenStream(Iterator[int]):
    """Each token is computed when it is asked for. Get one from `CompiledModel.generate`."""

    def __init__(
        self,
        compiled: CompiledModel,
        prompt: Sequence[int],
        max_tokens: int | None,
        stop_tokens: Collection[int],
    ) -> None:
        graph, context = compiled.graph, compiled.plan.options.context
        if context is None:
            raise InvalidInput(
                f"{graph.name} was not planned for generating; plan it with a context, or from "
                "its folder"
            )
        self._graph, self._context = graph, context
        self._layout = layout = format_of(graph).decoder_layout(graph, compiled.context.limits)
        tokens = graph.operands[layout.tokens]
        self._sizes = graph.ranges.get(tokens.name, {}).get(1) or Listed(tokens.largest_shape[1:])
        mask = graph.operands[layout.mask].static_shape if layout.mask else None
        self._mask_length = mask[1] if mask else None
        # Past its end the model would count the same tokens again, and give no error.
        if mask and not (layout.has_fixed_cache and mask[1] >= context):
            raise InvalidInput(
                f"{layout.mask!r} is planned as {list(mask)}, and must cover every length up to "
                f"the context of {context:,}; leave its shape out"
            )
        vocabulary = (graph.operands[layout.logits].shape or (None,))[-1]
        # Some exports keep only the last token's logits, which would then be a padding's.
        rows = math.prod(graph.operands[layout.logits].largest_shape[:-1])
        self._pads = layout.has_fixed_cache and rows == self._sizes.high
        self._vocabulary = vocabulary if isinstance(vocabulary, int) else None
        self._waiting = checked_prompt(prompt, context, self._vocabulary)
        if max_tokens is not None and max_tokens < 1:
            raise InvalidInput(f"max_tokens must be 1 or more: {max_tokens}")
        self._left, self._stops, self._position = max_tokens, frozenset(stop_tokens), 0
        # The inputs stay the same arrays for as long as their lengths do.
        self._inputs: dict[str, Array] = {}
        self._lengths, self._masked = (0, 0), 0
        self._session = compiled.session()
        self.stopped_by: Stop | None = None
        # Measured, for each token so far and for a stop token.
        self.seconds: list[float] = []

    @property
    def seconds_per_token(self) -> float | None:
        """The median while decoding. None until a token has followed the first."""
        return statistics.median(self.seconds[1:]) if self.seconds[1:] else None

    @property
    def fallbacks(self) -> list[Fallback]:
        return self._session.fallbacks

    def __next__(self) -> int:
        if self.stopped_by:
            raise StopIteration
        began = perf_counter()
        try:
            token = self._next_token()
        except BaseException:
            self.close()  # the cache and the position may no longer agree
            raise
        self.seconds.append(perf_counter() - began)
        self._waiting = [token]
        if token in self._stops:
            self.stopped_by = "stop_token"
        elif len(self.seconds) == self._left:
            self.stopped_by = "max_tokens"
        elif self._position + 1 == self._context:
            self.stopped_by = "context"
        if self.stopped_by:
            self.close()
        if self.stopped_by == "stop_token":
            raise StopIteration
        return token

    def close(self) -> None:
        """Let go of the cache. A stream that has ended, or that nothing refers to, does so too."""
        self._session.close()

    def _next_token(self) -> int:
        waiting = self._waiting
        while waiting:
            size = self._size_for(len(waiting), self._position)
            chunk, waiting = waiting[:size], waiting[size:]
            scores = self._scores(chunk, size)
            self._position += len(chunk)
        token = int(scores.argmax())
        if math.isnan(scores[token]):
            raise DeviceFailed(f"the model's scores after {self._position:,} tokens are NaN")
        return token

    def _size_for(self, count: int, position: int) -> int:
        sizes = self._sizes
        if isinstance(sizes, Range):
            fitting: Sequence[int] = [min(max(count, sizes.low), sizes.high)]
        else:
            fitting = sizes.sizes
        room = self._context - position if self._pads else count
        padded = [size for size in fitting if count <= size <= room]
        whole = [size for size in fitting if size <= count]
        if not (padded or whole):
            raise InvalidInput(
                f"{self._layout.tokens!r} was planned for {sizes} tokens at a time, and {count} "
                "cannot be padded to that; include 1"
            )
        return padded[0] if padded else whole[-1]

    def _scores(self, chunk: list[int], size: int) -> Array:
        """For the token after the chunk."""
        layout, position, end = self._layout, self._position, self._position + size
        lengths = size, self._mask_length or end
        if lengths != self._lengths:
            self._lengths, self._inputs = lengths, self._new_inputs(*lengths)
            self._masked = 0
        inputs = self._inputs
        inputs[layout.tokens][0] = chunk + [0] * (size - len(chunk))
        if layout.mask:
            inputs[layout.mask][0, self._masked : end] = 1
            self._masked = end
        if layout.positions:
            inputs[layout.positions][0] = range(position, end)
        logits = self._session._rerun(inputs, layout.logits)
        return np.asarray(logits.reshape(-1, logits.shape[-1])[len(chunk) - 1 - size])

    def _new_inputs(self, size: int, mask_length: int) -> dict[str, Array]:
        layout, operands = self._layout, self._graph.operands
        lengths = {layout.tokens: size, layout.positions: size, layout.mask: mask_length}
        return {
            name: np.zeros((1, length), numpy_dtype(str(operands[name].dtype)))
            for name, length in lengths.items()
            if name
        }


@dataclass(frozen=True, slots=True)
class Generation:
    prompt_tokens: list[int]
    # The new ones, without the token that stopped it.
    tokens: list[int]
    # Empty if there is no tokenizer.
    text: str
    stopped_by: Stop
    # Measured. The second is the median after the first token, and None if there was no other.
    seconds_to_first_token: float
    seconds_per_token: float | None
    fallbacks: list[Fallback]

    @classmethod
    def of(
        cls, ended: TokenStream, prompt: list[int], tokens: list[int], text: str = ""
    ) -> Generation:
        assert ended.stopped_by
        times = ended.seconds[0], ended.seconds_per_token
        return cls(prompt, tokens, text, ended.stopped_by, *times, ended.fallbacks)
