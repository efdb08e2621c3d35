"""Runs a compiled model on many items: read ahead, joined into batches, and answered in order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from partitioner.driver import Value
from partitioner.errors import InvalidInput
from partitioner.graph import Graph
from partitioner.runtime.arguments import Request
from partitioner.runtime.compiled import CompiledModel, Inputs, Outputs
from partitioner.runtime.scheduling.pipeline import in_order
from partitioner.runtime.scheduling.stacking import BatchItem, Stacker

MAX_WORKERS = 256

Preprocess = Callable[[Any], Inputs]
Postprocess = Callable[[Any, Outputs], Any]
# Each item with its inputs, or with why it has none. Those that have inputs run as one.
Batch = list[tuple[Any, BatchItem | Exception]]


@dataclass(frozen=True, slots=True)
class ItemResult:
    item: Any
    # The outputs by name, or what `postprocess` made of them. None after an error.
    value: Any = None
    error: Exception | None = None


def run_batch(
    compiled: CompiledModel,
    items: Iterable[Any],
    *,
    preprocess: Preprocess | None = None,
    postprocess: Postprocess | None = None,
    batch_size: int | None = None,
    workers: int = 1,
    preload: bool = False,
) -> Iterator[ItemResult]:
    """Yield a result for each item, in order. An item that fails does not stop the rest.

    `preprocess(item)` gives the inputs by name; without it, the items are such inputs already.
    `postprocess(item, outputs)` gives the result's value. Up to `workers` threads call each hook.
    With `preload`, every item is preprocessed before the first one runs.
    """
    runner = BatchRunner(compiled.model, preprocess, postprocess, batch_size, workers)
    return runner.results(runner.batches(items, preload), partial(compiled.run, fresh_state=True))


class BatchRunner:
    """The two halves of `run_batch`, for a caller that compiles once it has seen a batch."""

    def __init__(
        self,
        model: Graph,
        preprocess: Preprocess | None,
        postprocess: Postprocess | None,
        batch_size: int | None,
        workers: int,
    ) -> None:
        if not 1 <= workers <= MAX_WORKERS:
            raise InvalidInput(f"the number of workers must be from 1 to {MAX_WORKERS}: {workers}")
        self._model, self._workers = model, workers
        self._preprocess, self._postprocess = preprocess, postprocess
        self._stacker = None if batch_size is None else Stacker(model, batch_size)

    def batches(self, items: Iterable[Any], preload: bool = False) -> Iterator[Batch]:
        reads = in_order((partial(self._read, item) for item in items), self._workers)
        if preload:
            yield from list(self._grouped(reads))
        else:  # a thread of its own keeps the next batches ready while this one runs
            yield from in_order((batch.copy for batch in self._grouped(reads)), 2)

    def inputs_of(self, batch: Batch) -> dict[str, Value] | None:
        """What the model would be called with. None if no item of the batch could be read."""
        entries = _entries(batch)
        if not entries:
            return None
        return self._stacker.join(entries) if self._stacker else entries[0].inputs

    def check_outputs(self, batch: Batch) -> None:
        """Raises InvalidInput if batches like this one could not be parted into items again."""
        if self._stacker and self._stacker.size > 1:
            self._stacker.output_axes(_entries(batch)[0])

    def results(
        self, batches: Iterable[Batch], run: Callable[[Inputs], Outputs]
    ) -> Iterator[ItemResult]:
        for done in in_order((partial(self._run, batch, run) for batch in batches), self._workers):
            yield from done

    def _read(self, item: Any) -> tuple[Any, BatchItem | Exception]:
        try:
            inputs: Mapping[str, Value] = self._preprocess(item) if self._preprocess else item
            if self._stacker:
                return item, self._stacker.entry(inputs)
            return item, BatchItem(Request(self._model, inputs).inputs)
        except Exception as error:
            return item, error

    def _grouped(self, reads: Iterable[tuple[Any, BatchItem | Exception]]) -> Iterator[Batch]:
        """Only neighbours share a batch, so that no result waits for an item far behind it."""
        stacker = self._stacker
        batch: Batch = []
        entries: list[BatchItem] = []
        for item, entry in reads:
            if stacker and isinstance(entry, BatchItem):
                overfull = stacker.load([*entries, entry]) > stacker.size
                if entries and (overfull or entry.kind != entries[0].kind):
                    yield batch
                    batch, entries = [], []
                entries.append(entry)
            batch.append((item, entry))
            if not (stacker and entries) or stacker.load(entries) == stacker.size:
                yield batch
                batch, entries = [], []
        if batch:
            yield batch

    def _run(self, batch: Batch, run: Callable[[Inputs], Outputs]) -> list[ItemResult]:
        entries = _entries(batch)
        try:
            inputs = self.inputs_of(batch)
            outputs = [] if inputs is None else [run(inputs)]
            if self._stacker and outputs:
                outputs = self._stacker.split(outputs[0], entries)
        except Exception as error:
            if len(entries) == 1:
                return failed(batch, error)
            # One item's values can spoil a whole batch, and the others must not pay for that.
            return [result for one in batch for result in self._run([one], run)]
        remaining = iter(outputs)
        return [
            self._finish(item, next(remaining))
            if isinstance(entry, BatchItem)
            else ItemResult(item, error=entry)
            for item, entry in batch
        ]

    def _finish(self, item: Any, outputs: Outputs) -> ItemResult:
        if self._postprocess is None:
            return ItemResult(item, outputs)
        try:
            return ItemResult(item, self._postprocess(item, outputs))
        except Exception as error:
            return ItemResult(item, error=error)


def failed(batch: Batch, error: Exception | None) -> list[ItemResult]:
    """An item that could not be read keeps its own error."""
    return [
        ItemResult(item, error=error if isinstance(entry, BatchItem) else entry)
        for item, entry in batch
    ]


def _entries(batch: Batch) -> list[BatchItem]:
    return [entry for _, entry in batch if isinstance(entry, BatchItem)]
