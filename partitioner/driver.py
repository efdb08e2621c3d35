"""The protocol that devices implement, and System: the drivers at hand and which is the host."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from partitioner.errors import InvalidSystem, suggest
from partitioner.graph import Graph, Shape
from partitioner.graph.dtypes import Array

# An array; a list for a sequence; None for an empty optional; a dict for a map.
Value = Any


@dataclass(frozen=True, slots=True)
class Refusal:
    """Why a device will not take an operation."""

    # `type`, `pin`, `class`, `driver`, `compiler`, or the name of a constraint such as `dtypes`.
    rule: str
    reason: str
    # What would have to be allowed: the type, the dtype, the attribute's name...
    subject: str = ""
    # Version 0.1 did not apply the rule here, so a stored plan that breaks it must still open.
    spares_stored_plans: bool = False


@dataclass(frozen=True, slots=True)
class Ratio:
    """Time and energy as multiples of the host's."""

    time: float = 1.0
    energy: float = 1.0


@dataclass(frozen=True, slots=True)
class Seen:
    """The operations that a speed was fitted on: their types, and the most that one had."""

    types: Sequence[str]
    mflop: float
    weight_mb: float
    activation_mb: float


@dataclass(frozen=True, slots=True)
class Speed:
    """An operation's time in absolute terms: the sum of each of these times what it has of it."""

    operation_us: float = 0.0
    convolution_us_per_mflop: float = 0.0
    depthwise_us_per_mflop: float = 0.0
    matmul_us_per_mflop: float = 0.0
    other_us_per_mflop: float = 0.0
    weight_us_per_mb: float = 0.0
    activation_us_per_mb: float = 0.0
    reorder_us_per_mb: float = 0.0
    # In place of the device's own, for a model whose arithmetic is mostly of this class.
    launch_us: float | None = None
    # For a device whose times come from a vendor's compiler: what to multiply them by.
    compiler_factor: float = 1.0
    # `stated` or `fitted`; from what; and for a fit, its median leave-one-out error as a share.
    basis: str = "stated"
    source: str = ""
    error: float | None = None
    seen: Seen | None = None


@dataclass(frozen=True, slots=True)
class Performance:
    """How fast and how hungry a device is, and how much it holds."""

    # By class: `float32`, `relaxed`, `quant8`. None means ratios of 1 in every class.
    classes: Mapping[str, Ratio] | None = None
    # Overrides by operation type, then by `time` or `energy`.
    by_type: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    launch_us: float = 0.0
    transfer_gb_s: float | None = None
    memory_bytes: int | None = None
    max_steps: int | None = None
    # By class. Where it gives the times, the ratios give only energy.
    speed: Mapping[str, Speed] | None = None
    # For all that it holds at once: constants, state, and its largest step's activations.
    capacity_bytes: int | None = None


@dataclass(frozen=True, slots=True)
class PrepareOptions:
    objective: str = "latency"
    # Whether float32 may be computed as float16.
    relaxed: bool = False


class Prepared(Protocol):
    """A sub-model, ready to run.

    It may also offer `bind() -> Run`: a private `run` for one pool, called by one thread at a time,
    which may skip setting up an argument that is the same object as in its previous call.
    """

    def run(self, inputs: Sequence[Value], outputs: Sequence[Array | None]) -> Sequence[Value]:
        """Compute the sub-model's outputs, by position. Arrays are C-contiguous.

        Where `outputs` holds an array, write that output into it and return that array. Where it
        holds None, return a new value. Never write to an input.
        """

    def close(self) -> None: ...


class DeviceBuffer(ABC):
    """A session's state, where the host cannot address it. A driver's `new_buffer()` gives one.

    It takes an array's place among the inputs and outputs of that driver's steps.
    """

    shape: tuple[int, ...]

    @abstractmethod
    def read(self) -> Array:
        """A copy. Raises DeviceFailed if the device has lost it."""

    @abstractmethod
    def write(self, values: Array) -> None: ...


def on_host(value: Value) -> Value:
    return value.read() if isinstance(value, DeviceBuffer) else value


class Run(Protocol):
    def __call__(
        self, inputs: Sequence[Value], outputs: Sequence[Array | None], /
    ) -> Sequence[Value]: ...


def bind(prepared: Prepared) -> Run:
    """A `run` for one pool."""
    binder: Callable[[], Run] | None = getattr(prepared, "bind", None)
    return binder() if binder else prepared.run


class Driver(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def performance(self) -> Performance: ...

    @property
    def identity(self) -> str:
        """Differs whenever preparing could give something else: driver, version, options."""

    @property
    def simulated(self) -> bool:
        """Whether its measured times say nothing about the device that it stands for."""

    @property
    def thread_safe(self) -> bool:
        """If not, the runtime never lets two threads into the driver at once."""

    def refusals(self, graph: Graph, options: PrepareOptions) -> Mapping[str, Sequence[Refusal]]:
        """By operation name, every rule that stops this device taking it. Others are absent."""

    def prepare(self, sub_model: Graph, options: PrepareOptions) -> Prepared: ...


@dataclass(frozen=True)
class TimedPlan:
    """The plan that was fastest when timed whole, and what it was planned for."""

    objective: str
    pins: Mapping[str, str]
    pool_limit: int | None
    # Each step's device and operations.
    steps: Sequence[tuple[str, Sequence[str]]]
    measured_us: float


@dataclass(frozen=True)
class Measurements:
    """What tuning found for one model at one set of shapes."""

    sha256: str
    model_name: str
    model_sha256: str
    shapes: Mapping[str, Shape | None]
    relaxed: bool
    # Microseconds by device, then by operation name.
    times: Mapping[str, Mapping[str, float]]
    timed: TimedPlan | None = None
    # By device, then by operation name: why it failed there, although the driver took it.
    failed: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # The devices whose times another tool took, elsewhere.
    imported: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class SystemWarning:
    """Something legal in a system file that is probably a slip."""

    warning: str
    # The type that looks misspelt, if that is the slip.
    op_type: str | None = None
    # It is a slip only with a model of this format, so only such a plan mentions it.
    only_for_format: str | None = None


@dataclass(frozen=True)
class System:
    name: str
    host: str
    drivers: tuple[Driver, ...]
    sha256: str = ""
    # The system file that it was built from, normalised.
    document: Mapping[str, Any] = field(default_factory=dict, repr=False)
    measurements: Measurements | None = field(default=None, repr=False)
    findings: tuple[SystemWarning, ...] = field(default=(), repr=False)
    # By device: fields of its Performance that were measured, or that are supposed to differ.
    overrides: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, repr=False)
    # By device: the launch time of the class that the model at hand mostly is.
    class_launch_us: Mapping[str, float] = field(default_factory=dict, repr=False)
    # Of a built-in system: gives its other revisions, by hash.
    find_revision: Callable[[str], System | None] | None = field(
        default=None, repr=False, compare=False
    )
    # Called in place of each driver's `prepare`, when a trace is wanted.
    prepare_with: Callable[[Driver, Graph, PrepareOptions], Prepared] | None = field(
        default=None, repr=False
    )

    @property
    def warnings(self) -> list[str]:
        return [finding.warning for finding in self.findings if not finding.only_for_format]

    @property
    def device_names(self) -> list[str]:
        return [driver.name for driver in self.drivers]

    @property
    def simulated(self) -> list[str]:
        return [driver.name for driver in self.drivers if driver.simulated]

    def performance(self, device: str) -> Performance:
        stated = self.driver(device).performance
        launch_us = self.class_launch_us.get(device, stated.launch_us)
        return replace(stated, **{"launch_us": launch_us, **self.overrides.get(device, {})})

    def at_revision(self, sha256: str) -> System:
        """The revision that a stored file names. Itself, if it has no such revision."""
        if sha256 == self.sha256 or self.measurements or not self.find_revision:
            return self
        found = self.find_revision(sha256)
        return replace(found, prepare_with=self.prepare_with) if found else self

    def driver(self, device: str) -> Driver:
        for driver in self.drivers:
            if driver.name == device:
                return driver
        raise InvalidSystem(
            f"system {self.name!r} has no device {device!r}{suggest(device, self.device_names)}"
        )
