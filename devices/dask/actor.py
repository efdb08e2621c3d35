"""The worker's end of the `dask` driver: it holds the real driver, its steps and their weights."""

from __future__ import annotations

import pickle
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np

from devices.dask.device_thread import thread_of
from devices.dask.payload import Kept, unpack
from devices.registry import create_driver
from devices.systems.schema import DeviceSpec
from partitioner.driver import Prepared, PrepareOptions, Refusal, Run, Value, bind
from partitioner.errors import DeviceFailed, HetplanError, describe
from partitioner.formats.weights import ScratchWeights
from partitioner.graph import Weights
from partitioner.graph.dtypes import Array


@dataclass
class _HeldStep:
    weights: dict[str, Weights] = field(default_factory=dict)
    # The driver keeps its own copy of a weight, so ours waits in a file for the next step.
    spill: ScratchWeights = field(default_factory=ScratchWeights)
    prepared: Prepared | None = None
    run: Run | None = None


class DeviceActor:
    """The driver is only ever entered from its own thread, so it need not be thread-safe."""

    def __init__(self, spec: Mapping[str, Any], client_version: str, closing_s: float) -> None:
        """A device that takes longer than `closing_s` to close steps counts as stuck."""
        if client_version != version("hetplan"):
            raise DeviceFailed(
                f"the worker has hetplan {version('hetplan')}, not {client_version} like its client"
            )
        self._spec, self._closing_s = DeviceSpec.model_validate(spec), closing_s
        self._device_thread = thread_of(self._spec.model_dump_json())
        self._steps: dict[int, _HeldStep] = {}
        self._state: dict[int, Array] = {}
        self._held: weakref.WeakValueDictionary[str, Weights] = weakref.WeakValueDictionary()

    # Dask runs a coroutine on the worker's event loop, and not on the thread that all actors share.
    async def call(self, request: bytes, timeout_s: float) -> bytes:
        try:
            answer: bytes = await self._device_thread.call(
                partial(self._answer, request), timeout_s
            )
        except DeviceFailed as error:
            return pickle.dumps(error)
        return answer

    async def tell(self, request: bytes) -> None:
        self._device_thread.post(partial(self._answer, request), self._closing_s)

    def _answer(self, request: bytes) -> bytes:
        """Pickled by us, since Dask would turn tuples into lists and rebuild arrays by its rules.

        An error is an answer like any other, so that the client can tell it from a lost worker.
        """
        try:
            method, arguments = pickle.loads(request)
            return pickle.dumps(getattr(self, f"_{method}")(*arguments), pickle.HIGHEST_PROTOCOL)
        except HetplanError as error:
            return pickle.dumps(error)
        except BaseException as error:  # a driver's `sys.exit` must not end the thread
            return pickle.dumps(DeviceFailed(describe(error)))

    def _start(self) -> None:
        self._driver = create_driver(self._spec)
        if not self._driver.thread_safe:
            # System files that differ in other fields may still describe this one device.
            self._device_thread = thread_of(self._driver.identity)
        closing = partial(_close_all, self._steps)
        weakref.finalize(self, self._device_thread.post, closing, self._closing_s).atexit = False

    def _refusals(self, graph: bytes, options: PrepareOptions) -> dict[str, Sequence[Refusal]]:
        return dict(self._driver.refusals(unpack(graph, {}), options))

    def _begin(self, number: int, keys: Sequence[str]) -> list[str]:
        """Gives the keys of the weights that are not here yet."""
        here = {key: weights for key in keys if (weights := self._held.get(key))}
        self._steps[number] = _HeldStep(here)
        return [key for key in keys if key not in here]

    def _receive(self, number: int, arrays: Mapping[str, Array]) -> None:
        step = self._steps[number]
        for key, values in arrays.items():
            step.weights[key] = self._held[key] = step.spill.keep(values)

    def _prepare(self, number: int, graph: bytes, options: PrepareOptions) -> None:
        step = self._steps[number]
        step.prepared = self._driver.prepare(unpack(graph, step.weights), options)
        step.run = bind(step.prepared)

    def _run(self, number: int, inputs: Sequence[Value], keys: Sequence[int | None]) -> list[Value]:
        """An output that has a key stays here, and only its shape goes back."""
        run, kept = self._steps[number].run, [each for each in inputs if isinstance(each, Kept)]
        assert run is not None
        state = {
            k: self._state[k] if new is None else np.require(new, None, ["C", "W"])
            for k, new in kept
        }
        in_place = state if getattr(self._driver, "updates_in_place", False) else {}
        results = run(
            [state[each.key] if isinstance(each, Kept) else each for each in inputs],
            [None if key is None else in_place.get(key) for key in keys],
        )
        pairs = list(zip(keys, results, strict=True))
        self._state |= state | {key: result for key, result in pairs if key is not None}
        return [result if key is None else result.shape for key, result in pairs]

    def _read(self, key: int) -> Array:
        return self._state[key]

    def _drop(self, key: int) -> None:
        self._state.pop(key, None)

    def _close(self, number: int) -> None:
        step = self._steps.pop(number, None)
        if step and step.prepared:
            step.prepared.close()


def _close_all(steps: Mapping[int, _HeldStep]) -> None:
    for step in steps.values():
        if step.prepared:
            step.prepared.close()
