"""What a run reports, and what observers are told while it goes."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from partitioner.driver import Value
from partitioner.plan import Plan


@dataclass(frozen=True, slots=True)
class StepReport:
    index: int
    # Where it ran, which is the host after a fallback.
    device: str
    # Measured on this machine. For a simulated device this is the processor's time, not its own.
    wall_us: float
    fell_back: bool
    cause: str | None
    planned_device: str
    # Whether a simulated device did any of its work, in a nested plan too.
    simulated: bool
    # The cost model's time on the planned device.
    estimated_us: float
    # Since the run began.
    started_us: float
    # Which those were. An If or Loop is a host step, whose nested steps may be on others.
    simulated_devices: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Fallback:
    device: str
    # `replanned`: the plan avoids the device. `step`: the host ran the step. `model`: the host
    # ran the whole model.
    scope: Literal["replanned", "step", "model"]
    cause: str
    step: int | None = None
    # The If or Loop in whose nested plan the step is.
    within: str | None = None


@dataclass(frozen=True, slots=True)
class RunReport:
    plan: Plan
    steps: list[StepReport]
    fallbacks: list[Fallback]
    # None for an output that is not a tensor.
    output_shapes: dict[str, tuple[int, ...] | None]
    wall_us: float
    # When the run began, on the clock of `time.perf_counter`, in microseconds.
    started_us: float
    # Of the inputs that are tensors.
    input_shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    # Those that the estimates are for. Where a size is left free, the plan assumes one.
    estimated_shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    # After `CompiledModel.repriced`: the plan's steps, with the estimates for `input_shapes`.
    priced: Plan | None = None

    @property
    def estimated_us(self) -> float:
        estimate = (self.priced or self.plan).estimate
        return estimate.makespan_us if self.plan.objective == "makespan" else estimate.latency_us

    @property
    def simulated_devices(self) -> list[str]:
        """Those that this machine's processor stood in for."""
        return sorted({name for step in self.steps for name in step.simulated_devices})

    def to_dict(self) -> dict[str, Any]:
        return {
            "plan": self.plan.to_dict(),
            "steps": [
                asdict(step) | {"simulated_devices": list(step.simulated_devices)}
                for step in self.steps
            ],
            "fallbacks": [asdict(fallback) for fallback in self.fallbacks],
            "input_shapes": {name: list(shape) for name, shape in self.input_shapes.items()},
            "estimated_shapes": {n: list(shape) for n, shape in self.estimated_shapes.items()},
            "output_shapes": {
                n: s if s is None else list(s) for n, s in self.output_shapes.items()
            },
            "wall_us": self.wall_us,
            "estimated_us": self.estimated_us,
            "simulated": self.simulated_devices,
        }


class Observer:
    """Override what you need. Calls come from the thread that does the work.

    `run` is a number that tells concurrent runs apart. An error raised here is logged, and the run
    goes on.
    """

    def run_started(self, run: int, plan: Plan) -> None:
        pass

    def step_started(self, run: int, index: int, device: str) -> None:
        pass

    def step_stopped(self, run: int, step: StepReport, error: BaseException | None) -> None:
        pass

    def run_stopped(self, run: int, report: RunReport, error: BaseException | None) -> None:
        pass


@dataclass(frozen=True, slots=True)
class RunResult:
    outputs: dict[str, Value]
    report: RunReport
