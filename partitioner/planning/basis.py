"""What the time of each operation, launch and transfer on a device rests on."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from partitioner.costs.compiler import compiler_of
from partitioner.costs.ratios import RatioCosts
from partitioner.costs.speeds import SpeedChoice, SpeedCosts, main_class
from partitioner.driver import Speed
from partitioner.graph import Graph, Operation
from partitioner.plan import Record
from partitioner.planning.context import PlanningContext


class Basis(Record):
    device: str
    kind: Literal["measured", "imported", "compiler", "fitted", "stated", "generic"] = Field(
        description="`generic` is the estimate from FLOPs and bytes, for a host of unknown speed."
    )
    source: str = Field(description="For `compiler`, its name and version.")
    error: float | None = Field(
        default=None, description="A fit's median leave-one-out error, as a share."
    )


class Bases:
    """For one device, and the context's graph or a body within it. It follows SystemCosts."""

    def __init__(self, context: PlanningContext, graph: Graph, device: str) -> None:
        system, relaxed = context.system, context.options.relaxed
        performance, measurements = system.performance(device), system.measurements
        self._device, self._graph, self._relaxed = device, graph, relaxed
        self._speeds, self._launch_us = performance.speed or {}, performance.launch_us
        stated = RatioCosts(device, performance, device == system.host, relaxed)
        self._costs = SpeedCosts(stated, self._speeds)
        self._choice = SpeedChoice(graph, self._speeds, relaxed)
        self._timed = measurements.times.get(device, {}) if measurements else {}
        self._timed_overheads = system.overrides.get(device, {})

        self._by_timing = (
            Basis(device=device, kind="imported", source="times that another tool took")
            if measurements and device in measurements.imported
            else Basis(device=device, kind="measured", source="timed by hetplan tune")
        )
        self._by_class = {kind: self._by_speed(speed) for kind, speed in self._speeds.items()}
        self._by_model = Basis(device=device, kind="stated", source="the model's cost_us")
        self._by_file = Basis(device=device, kind="stated", source="the system file")
        self._by_ratio = (
            Basis(device=device, kind="generic", source="from each operation's FLOPs and bytes")
            if stated.is_host
            else Basis(device=device, kind="stated", source=f"a ratio to {system.host}'s time")
        )
        self._by_compiler = None
        if (compiler := compiler_of(system, graph)) and compiler.name == device:
            error = self._speeds.get("quant8", Speed()).error
            self._by_compiler = Basis(
                device=device, kind="compiler", source=compiler.compiler, error=error
            )

    def of(self, op: Operation) -> Basis:
        if op.name in self._timed:
            return self._by_timing
        if self._by_compiler:
            return self._by_compiler
        if self._costs.stated.is_stated(op):
            return self._by_model
        if not self._speeds or self._costs.is_given(op):
            return self._by_ratio
        whole = op.bodies and main_class(
            self._graph.segment([op.name]), self._speeds, self._relaxed
        )
        return self._by_class.get(whole or self._choice(op) or "", self._by_ratio)

    def of_launch(self) -> Basis:
        if "launch_us" in self._timed_overheads:
            return self._by_timing
        own = (kind for kind, speed in self._speeds.items() if speed.launch_us == self._launch_us)
        return self._by_class.get(next(own, ""), self._by_file)

    def of_transfer(self) -> Basis:
        return self._by_timing if "transfer_gb_s" in self._timed_overheads else self._by_file

    def _by_speed(self, speed: Speed) -> Basis:
        return Basis(
            device=self._device,
            kind="fitted" if speed.basis == "fitted" else "stated",
            source=speed.source or "the system file",
            error=speed.error,
        )
