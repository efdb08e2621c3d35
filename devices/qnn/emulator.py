"""Runs a compiled step on Qualcomm's emulator, in a child process: it prints, and may crash."""

from __future__ import annotations

import tempfile
from collections import deque
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from devices.hardware_limits import check_fit_in_int32
from devices.onnxruntime.io_binding import copied_into
from partitioner.driver import Value
from partitioner.errors import DeviceFailed
from partitioner.exporting.stock.provider import StockProvider
from partitioner.exporting.stock.sessions import SCRIPT
from partitioner.formats.onnx.passes.evaluation import runtime_message
from partitioner.graph import Graph
from partitioner.graph.dtypes import Array
from partitioner.isolation import CallFailed, IsolatedScript

_RUN_TIMEOUT_S = 3600

_emulator = IsolatedScript(SCRIPT)
# The child is told with the next run, so that closing never waits for another step's.
_closed: deque[str] = deque(maxlen=1024)


class EmulatedStep:
    def __init__(self, context: bytes, provider: StockProvider, sub_model: Graph) -> None:
        # A file, from which a child that has died and started again opens it anew.
        self._folder = tempfile.TemporaryDirectory(prefix="hetplan-", ignore_cleanup_errors=True)
        self._path = Path(self._folder.name, "context.onnx")
        self._path.write_bytes(context)
        self._provider = asdict(provider)
        self._inputs, self._outputs = sub_model.inputs, list(sub_model.outputs)
        self._read = sub_model.consumers.keys()

    def run(self, inputs: Sequence[Value], outputs: Sequence[Array | None]) -> Sequence[Value]:
        feeds = {n: value for n, value in zip(self._inputs, inputs, strict=True) if n in self._read}
        check_fit_in_int32(list(feeds), list(feeds.values()), "the QNN provider")
        arguments = str(self._path), self._provider, feeds, self._outputs, _closed.copy()
        try:
            results = _emulator.call("run", *arguments, timeout_s=_RUN_TIMEOUT_S)
        except CallFailed as cause:
            raise DeviceFailed(f"QNN's emulator failed: {runtime_message(cause)}") from cause
        return [
            result if target is None else copied_into(target, result)
            for result, target in zip(results, outputs, strict=True)
        ]

    def close(self) -> None:
        _closed.append(str(self._path))
        self._folder.cleanup()
