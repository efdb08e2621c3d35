"""The `onnxruntime` driver: the processor, or any execution provider, built in or plug-in."""

from __future__ import annotations

import platform
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Annotated, Any, Self

import onnxruntime
from pydantic import Field, model_validator

from devices.base import GUESSED_ACCELERATOR, BaseDriver
from devices.engines import CpuOptions, Engines
from devices.onnxruntime.builds import build_clash
from devices.onnxruntime.dialects import Dialect, short_name
from devices.onnxruntime.io_binding import OrtPrepared
from devices.onnxruntime.located import Located, locate, provider_name
from devices.onnxruntime.plugins import plugin_names
from devices.onnxruntime.profiler import ProfiledSession, profile_operations
from devices.onnxruntime.session import open_session
from devices.systems.schema import DeviceSpec
from partitioner.driver import Prepared, PrepareOptions, Value
from partitioner.errors import DeviceFailed, InvalidSystem
from partitioner.exporting.stock.provider import CPU_PROVIDER, StockProvider
from partitioner.formats import format_of
from partitioner.graph import Graph

if TYPE_CHECKING:
    from devices.onnxruntime.provider import Provider

# It serves operators that call a web service, and is no device.
_NOT_A_DEVICE = "AzureExecutionProvider"


class OrtOptions(CpuOptions):
    provider: str = CPU_PROVIDER
    library: str | None = None
    device_index: Annotated[int, Field(ge=0)] | None = None
    provider_options: dict[str, str | bool | int | float] = {}

    @property
    def full_name(self) -> str:
        return provider_name(self.provider, any_name=self.library is not None)

    @model_validator(mode="after")
    def _fit_the_provider(self) -> Self:
        if self.full_name == CPU_PROVIDER and (
            self.device_index or self.provider_options or self.library
        ):
            raise ValueError(
                "`library`, `device_index` and `provider_options` need a `provider` besides CPU"
            )
        if self.device_index is not None and "device_id" in self.provider_options:
            raise ValueError("`device_index` cannot go with the provider option `device_id`")
        return self


class OnnxRuntimeDriver(BaseDriver):
    version = onnxruntime.__version__
    thread_safe = True

    def __init__(self, spec: DeviceSpec) -> None:
        super().__init__(spec)
        self._options = given = self._read_options()
        self._engines = Engines(spec.name, given.threads)
        self._provider = None
        self.uses_engines = given.full_name == CPU_PROVIDER
        self.keeps_state = self.updates_in_place = self.uses_engines
        if not self.uses_engines:
            located = self._locate(given)
            self._provider = _provider_at(located, given.threads)
            self.absent = located.place.absent
            self.simulated = self.simulated or located.emulated or self.absent is not None
            self.judges_by_neighbours = self.absent is None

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
                for provider, obstacle in other_providers().items()
                if obstacle is None
            ),
        ]

    @classmethod
    def left_out(cls) -> Mapping[str, str]:
        return {short_name(name): why for name, why in other_providers().items() if why}

    @classmethod
    def installation_warning(cls) -> str | None:
        return build_clash()

    def unsupported(self, graph: Graph, options: PrepareOptions) -> Mapping[str, str]:
        # The processor has a kernel for every type that is not a vendor's.
        return self._provider.unsupported(graph, options.relaxed) if self._provider else {}

    def prepare(self, sub_model: Graph, options: PrepareOptions) -> Prepared:
        if self._provider:
            return self._provider.prepare(sub_model, options.relaxed)
        if self._delegates(sub_model):
            return self._engines.prepare(sub_model)
        return open_session(sub_model, self._options.threads)

    def prepare_traced(self, sub_model: Graph, options: PrepareOptions) -> Prepared:
        if self._delegates(sub_model) or self.simulated:
            return self.prepare(sub_model, options)
        return ProfiledSession(partial(self.open, relaxed=options.relaxed), sub_model)

    def profile(
        self, sub_model: Graph, options: PrepareOptions, inputs: Sequence[Value], runs: int
    ) -> Mapping[str, float]:
        if self.simulated:
            return {}
        if self._delegates(sub_model):
            return self._engines.profile(sub_model, inputs, runs)
        opener = partial(self.open, relaxed=options.relaxed)
        return profile_operations(opener, sub_model, inputs, runs)

    def open(
        self, sub_model: Graph, configure: Callable[[Any], None], relaxed: bool = False
    ) -> OrtPrepared:
        """The session that `prepare` would give, after `configure` has seen its SessionOptions."""
        if self._provider:
            return self._provider.open(sub_model, relaxed, configure)
        return open_session(sub_model, self._options.threads, configure=configure)

    def stock_provider(self, options: PrepareOptions) -> StockProvider:
        return self._provider.located.stock(options.relaxed) if self._provider else StockProvider()

    def compiled_step(self, sub_model: Graph, options: PrepareOptions) -> bytes:
        if not self._provider:
            raise DeviceFailed("the CPU's provider compiles nothing")
        return self._provider.compiled(sub_model, options.relaxed)

    def _read_options(self) -> OrtOptions:
        return self.parse_options(OrtOptions)

    def _locate(self, given: OrtOptions) -> Located:
        place = f"options of device {self.name!r}"
        try:
            dialect = Dialect(given.full_name, given.provider_options)
            located = locate(dialect, given.library, given.device_index)
        except ValueError as cause:
            raise InvalidSystem(f"{place}: {cause}") from cause
        if located.place.absent and self.spec.ops is None:
            raise InvalidSystem(
                f"{place}: {located.place.absent}. To plan for the device without it, list the "
                "types that it takes in `ops`"
            )
        return located

    def _delegates(self, sub_model: Graph) -> bool:
        """The processor takes every format, so that one system file serves them all."""
        return not self._provider and format_of(sub_model).engine != "onnxruntime"


@cache
def other_providers() -> Mapping[str, str | None]:
    """Each that is installed, with why it is no device of this machine if it is not.

    A build lists its providers whether or not their hardware is there.
    """
    names = dict.fromkeys([*onnxruntime.get_available_providers(), *plugin_names()])
    return {name: _obstacle(name) for name in names if name not in (CPU_PROVIDER, _NOT_A_DEVICE)}


def _obstacle(provider: str) -> str | None:
    located = locate(Dialect(provider, {}))
    emulated = "it is only emulated here, on the processor" if located.emulated else None
    return located.place.absent or emulated or _provider_at(located, 1).fault()


def _provider_at(located: Located, threads: int | None) -> Provider:
    # Not at the top: the processor needs none of the providers' rules.
    from devices.onnxruntime.provider import Provider
    from devices.qnn.htp import HtpProvider

    return (HtpProvider if located.dialect.qnn_backend == "htp" else Provider)(located, threads)
