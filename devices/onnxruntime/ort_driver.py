"""The `onnxruntime` driver: the processor, or any installed execution provider."""

from __future__ import annotations

import platform
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Self

import onnxruntime
from pydantic import AfterValidator, Field, model_validator

from devices.base import GUESSED_ACCELERATOR, BaseDriver
from devices.engines import CpuOptions, Engines
from devices.onnxruntime.io_binding import OrtPrepared
from devices.onnxruntime.profiler import ProfiledSession, profile_operations
from devices.onnxruntime.provider import Provider, installed_provider, other_providers, short_name
from devices.onnxruntime.session import CPU_PROVIDER, open_session
from devices.systems.schema import DeviceSpec
from partitioner.driver import Prepared, PrepareOptions, Value
from partitioner.formats import format_of
from partitioner.graph import Graph


class OrtOptions(CpuOptions):
    provider: Annotated[str, AfterValidator(installed_provider)] = CPU_PROVIDER
    device_index: Annotated[int, Field(ge=0)] | None = None
    provider_options: dict[str, str | bool | int | float] = {}

    @model_validator(mode="after")
    def _fit_the_provider(self) -> Self:
        if self.provider == CPU_PROVIDER and (self.device_index or self.provider_options):
            raise ValueError("`device_index` and `provider_options` need a `provider` besides CPU")
        if self.device_index is not None and "device_id" in self.provider_options:
            raise ValueError("`device_index` cannot go with the provider option `device_id`")
        return self


class OnnxRuntimeDriver(BaseDriver):
    version = onnxruntime.__version__
    thread_safe = True

    def __init__(self, spec: DeviceSpec) -> None:
        super().__init__(spec)
        self._options = given = self.parse_options(OrtOptions)
        self._engines = Engines(spec.name, given.threads)
        self._provider = None
        self.uses_engines = given.provider == CPU_PROVIDER
        if given.provider != CPU_PROVIDER:
            index = {} if given.device_index is None else {"device_id": given.device_index}
            self._provider = Provider(given.provider, given.provider_options | index, given.threads)

    @classmethod
    def discover(cls) -> Sequence[Mapping[str, Any]]:
        processor = f"The {platform.machine()} processor, through ONNX Runtime."
        return [
            {"name": "cpu", "description": processor, "launch_us": 10},
            *(
                {
                    "name": f"ort-{short_name(provider).lower()}",
                    "description": f"ONNX Runtime's {short_name(provider)} provider.",
                    "options": {"provider": provider},
                    **GUESSED_ACCELERATOR,
                }
                for provider in other_providers()
            ),
        ]

    def unsupported(self, graph: Graph, options: PrepareOptions) -> Mapping[str, str]:
        # The processor has a kernel for every type that is not a vendor's.
        return self._provider.unsupported(graph, options.relaxed) if self._provider else {}

    def prepare(self, sub_model: Graph, options: PrepareOptions) -> Prepared:
        if self._provider:
            return self._provider.open(sub_model, options.relaxed)
        if self._delegates(sub_model):
            return self._engines.prepare(sub_model)
        return open_session(sub_model, self._options.threads)

    def prepare_traced(self, sub_model: Graph, options: PrepareOptions) -> Prepared:
        if self._delegates(sub_model):
            return self._engines.prepare(sub_model)
        return ProfiledSession(self.open, sub_model)

    def profile(
        self, sub_model: Graph, options: PrepareOptions, inputs: Sequence[Value], runs: int
    ) -> Mapping[str, float]:
        if self._delegates(sub_model):
            return self._engines.profile(sub_model, inputs, runs)
        return profile_operations(self.open, sub_model, inputs, runs)

    def open(self, sub_model: Graph, configure: Callable[[Any], None]) -> OrtPrepared:
        """The session that `prepare` would give, after `configure` has seen its SessionOptions."""
        if self._provider:
            return self._provider.open(sub_model, False, configure)
        return open_session(sub_model, self._options.threads, configure=configure)

    def _delegates(self, sub_model: Graph) -> bool:
        """The processor takes every format, so that one system file serves them all."""
        return not self._provider and format_of(sub_model).engine != "onnxruntime"
