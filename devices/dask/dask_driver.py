"""The `dask` driver: any other driver, on another machine."""

from __future__ import annotations

import itertools
import logging
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import distributed
import numpy as np

from devices.base import BaseDriver
from devices.dask.connection import Connection, DaskOptions, Link
from devices.dask.device_thread import StillBusy
from devices.dask.payload import pack
from devices.dask.remote_buffer import RemoteBuffer
from devices.systems.reach import SIMULATING_DRIVERS
from devices.systems.schema import DeviceSpec
from partitioner.driver import DeviceBuffer, Prepared, PrepareOptions, Refusal, Value
from partitioner.errors import DeviceFailed
from partitioner.formats import format_of
from partitioner.graph import Graph, Weights
from partitioner.graph.dtypes import Array

# Weights travel in messages of about this size, which bounds the memory that both ends need.
_MESSAGE_BYTES = 32 << 20

_log = logging.getLogger("hetplan")
_step_numbers = itertools.count()
# Two systems that describe one device share its actor, and so the weights that it holds.
_links: weakref.WeakValueDictionary[str, Link] = weakref.WeakValueDictionary()
_links_lock = threading.Lock()


class DaskDriver(BaseDriver):
    """It connects when it is first asked something."""

    version = distributed.__version__
    thread_safe = True
    keeps_state = updates_in_place = True

    def __init__(self, spec: DeviceSpec) -> None:
        super().__init__(spec)
        options = self.parse_options(DaskOptions)
        self.simulated = options.driver in SIMULATING_DRIVERS
        self._unanswered = False
        inner = spec.model_dump() | {"driver": options.driver, "options": options.options}
        with _links_lock:
            self._link = _links.setdefault(self.identity, Link(options, inner))

    @property
    def identity(self) -> str:
        # The driver on the worker may read any field.
        return f"{super().identity} {self.spec.model_dump_json(exclude={'options'})}"

    def refusals(self, graph: Graph, options: PrepareOptions) -> Mapping[str, Sequence[Refusal]]:
        if not graph.priced:
            timeout, parcel = self._link.options.prepare_timeout_s, pack(graph, with_values=False)
            try:
                answer: Mapping[str, Sequence[Refusal]] = self._link.connection().call(
                    timeout, "refusals", parcel[0], options
                )
                self._unanswered = False
                return answer
            except DeviceFailed as error:
                if not self._unanswered:
                    _log.warning("Planning for %r by its system file: %r", self.name, str(error))
                self._unanswered = True
        return super().refusals(graph, options)

    def prepare(self, sub_model: Graph, options: PrepareOptions) -> Prepared:
        return _RemoteStep(self._link, sub_model, options, self._unanswered)

    def new_buffer(self) -> DeviceBuffer:
        return RemoteBuffer(self._link)


class _RemoteStep:
    def __init__(
        self, link: Link, sub_model: Graph, options: PrepareOptions, unasked: bool
    ) -> None:
        self._link, self._options = link, options
        # A driver may get wrong what it would have refused, had it answered during planning.
        self._question = pack(sub_model, with_values=False)[0] if unasked else None
        self._graph, self._weights = pack(sub_model)
        self._number = next(_step_numbers)
        self._prepared_on: Connection | None = None
        self._state_on: Connection | None = None
        self._has_variables = format_of(sub_model).has_variables(sub_model)
        # A failure here would keep the step off the device for good. Each run tries again.
        with suppress(StillBusy):
            self._connection()

    def run(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> Sequence[Value]:
        timeout = self._link.options.run_timeout_s
        connection = self._connection()
        if self._has_variables:
            self._state_on = self._state_on or connection
            if connection is not self._state_on:
                raise DeviceFailed("the worker has been away, and the step's state is lost")
        sent = [v.as_input(connection) if isinstance(v, RemoteBuffer) else v for v in inputs]
        keys = [v.key if isinstance(v, RemoteBuffer) else None for v in outputs]
        results = connection.call(timeout, "run", self._number, sent, keys)
        for value in inputs:
            if isinstance(value, RemoteBuffer):
                value.is_held_by(connection, value.shape)
        for result, target in zip(results, outputs, strict=True):
            if isinstance(target, RemoteBuffer):
                target.is_held_by(connection, result)
        return [_delivered(*pair) for pair in zip(results, outputs, strict=True)]

    def close(self) -> None:
        connection, self._prepared_on = self._prepared_on, None
        if connection:
            connection.tell("close", self._number)

    def _connection(self) -> Connection:
        """One on which this step is prepared. A worker that has returned knows nothing of it."""
        connection = self._link.connection()
        if connection is not self._prepared_on:
            with self._link.sending:
                if connection is not self._prepared_on:
                    self._prepare(connection)
                    self._prepared_on = connection
        return connection

    def _prepare(self, connection: Connection) -> None:
        timeout, number = self._link.options.prepare_timeout_s, self._number
        if self._question is not None:
            refused = connection.call(timeout, "refusals", self._question, self._options)
            for name, rules in refused.items():
                raise DeviceFailed(f"it refuses {name!r}: {rules[0].reason}")
        try:
            missing = connection.call(timeout, "begin", number, list(self._weights))
            for arrays in _messages({key: self._weights[key] for key in missing}):
                connection.call(timeout, "receive", number, arrays)
            connection.call(timeout, "prepare", number, self._graph, self._options)
        except BaseException:
            connection.tell("close", number)
            raise


def _messages(weights: Mapping[str, Weights]) -> Iterator[dict[str, Array]]:
    arrays, size = {}, 0
    for key, source in weights.items():
        arrays[key] = source.array()
        size += arrays[key].nbytes
        if size >= _MESSAGE_BYTES:
            yield arrays
            arrays, size = {}, 0
    if arrays:
        yield arrays


def _delivered(result: Value, target: Value) -> Value:
    if target is None or isinstance(target, RemoteBuffer):
        return target or result
    if (result.shape, result.dtype) != (target.shape, target.dtype):
        raise DeviceFailed(
            f"an output is {result.dtype} {result.shape}, not {target.dtype} {target.shape}"
        )
    np.copyto(target, result)
    return target
