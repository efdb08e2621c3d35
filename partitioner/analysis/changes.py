"""Changes to a system, a model or the options, and planning as if they had been made."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from partitioner.analysis.findings import ChangeKind
from partitioner.driver import Driver, Performance, Prepared, PrepareOptions, Refusal, System
from partitioner.graph import Graph, Operation

_RULES_IN_WORDS = {
    "static_shapes": "dynamic shapes",
    "min_rank": "ranks below its min_rank",
    "max_rank": "ranks above its max_rank",
    "max_dim": "dimensions above its max_dim",
    "max_tensor_bytes": "tensors above its max_tensor_bytes",
}


class Lift(NamedTuple):
    """One rule of a device, waived."""

    rule: str
    subject: str = ""
    # The operator type that it is waived for; "" for all.
    type: str = ""

    @classmethod
    def of(cls, refusal: Refusal, op: Operation) -> Lift:
        if refusal.rule in ("type", "driver"):
            return cls("type", op.type)
        by_type = refusal.rule in ("constant_inputs", "attributes", "spatial_dims")
        return cls(refusal.rule, refusal.subject, op.type if by_type else "")

    @property
    def kind(self) -> ChangeKind:
        if self.rule == "type":
            return "operator"
        return "dtype" if self.rule == "dtypes" else "constraint"

    def __str__(self) -> str:
        if self.kind != "constraint":
            return self.subject
        return {
            **_RULES_IN_WORDS,
            "constant_inputs": f"{self.type} whose input {self.subject} is not constant",
            "attributes": f"{self.type} with any {self.subject}",
            "spatial_dims": f"{self.type} in any number of dimensions",
        }.get(self.rule, f"what its rule {self.rule} refuses")


@dataclass(frozen=True)
class Change:
    kind: ChangeKind
    device: str | None = None
    lifts: frozenset[Lift] = frozenset()
    # New values for fields of the device's Performance, and of the PlanOptions.
    performance: Mapping[str, Any] = field(default_factory=dict, compare=False)
    options: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @classmethod
    def lifting(cls, device: str, lifts: frozenset[Lift]) -> Change:
        return cls("together" if len(lifts) > 1 else next(iter(lifts)).kind, device, lifts)


class WhatIf:
    """Makes changed systems. The real drivers are asked about each graph only once."""

    def __init__(self, system: System) -> None:
        self._system = system
        self._answers: dict[object, tuple[Graph, Mapping[str, Sequence[Refusal]]]] = {}

    def system(self, change: Change) -> System:
        drivers = tuple(
            _Changed(self, driver, change if driver.name == change.device else Change(change.kind))
            for driver in self._system.drivers
        )
        return replace(self._system, drivers=drivers)

    def answer(
        self, driver: Driver, graph: Graph, options: PrepareOptions
    ) -> Mapping[str, Sequence[Refusal]]:
        key = (driver.name, id(graph), options)
        if key not in self._answers:  # holding the graph keeps its id from being used again
            self._answers[key] = graph, driver.refusals(graph, options)
        return self._answers[key][1]


class _Changed:
    def __init__(self, what_if: WhatIf, driver: Driver, change: Change) -> None:
        self._what_if, self._driver, self._lifts = what_if, driver, change.lifts
        self.name, self.identity = driver.name, driver.identity
        self.simulated, self.thread_safe = driver.simulated, driver.thread_safe
        self.performance: Performance = replace(driver.performance, **change.performance)

    def refusals(self, graph: Graph, options: PrepareOptions) -> Mapping[str, Sequence[Refusal]]:
        refused = self._what_if.answer(self._driver, graph, options)
        if not self._lifts:
            return refused
        return {
            name: left
            for name, rules in refused.items()
            if (left := list(self._still_standing(rules, graph.by_name[name], options)))
        }

    def prepare(self, sub_model: Graph, options: PrepareOptions) -> Prepared:
        return self._driver.prepare(sub_model, options)

    def _still_standing(
        self, rules: Sequence[Refusal], op: Operation, options: PrepareOptions
    ) -> Iterator[Refusal]:
        for rule in rules:
            if rule.rule != "body":
                if Lift.of(rule, op) not in self._lifts:
                    yield rule
            elif any(self.refusals(body, options) for body in op.bodies.values()):
                yield rule
