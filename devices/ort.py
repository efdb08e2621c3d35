"""The `onnxruntime` driver."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any

import onnxruntime
from pydantic import Field

from devices.base import BaseDriver
from devices.ort_prepared import OrtPrepared
from devices.ort_profile import OrtProfiling
from devices.ort_session import open_session
from devices.schema import DeviceSpec
from partitioner.driver import Prepared, PrepareOptions
from partitioner.formats.documents import Schema
from partitioner.graph import Graph


class CpuOptions(Schema):
    # Absent or 0: one for each core.
    threads: Annotated[int, Field(ge=0, le=256)] | None = None


class OnnxRuntimeDriver(OrtProfiling, BaseDriver):
    version = onnxruntime.__version__
    thread_safe = True

    def __init__(self, spec: DeviceSpec) -> None:
        super().__init__(spec)
        self._options = self.parse_options(CpuOptions)

    def prepare(self, sub_model: Graph, options: PrepareOptions) -> Prepared:
        return open_session(sub_model, self._options.threads)

    def open(self, sub_model: Graph, configure: Callable[[Any], None]) -> OrtPrepared:
        return open_session(sub_model, self._options.threads, configure=configure)
