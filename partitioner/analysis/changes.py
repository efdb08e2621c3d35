"""Changes to a system, a model or the options, and planning as if they had been made."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from partitioner.analysis.findings import ChangeKind
from partitioner.driver import Driver, PrepareOptions, Refusal
from partitioner.graph import Graph, Operation
from partitioner.plan.refusals import Refused
from partitioner.planning.context import PlanningContext

_RULES_IN_WORDS = {
    "static_shapes": "dynamic shapes",
    "min_rank": "ranks below its min_rank",
    "max_rank": "ranks above its max_rank",
    "max_dim": "dimensions above its max_dim",
    "max_tensor_bytes": "tensors above its max_tensor_bytes",
}
# These mean something else for each operator type, and so are waived for one at a time.
_RULES_BY_TYPE = frozenset(
    {"constant_inputs", "attributes", "spatial_dims", "quantised_dtypes", "inputs", "outputs"}
)


class Waiver(NamedTuple):
    """One rule of a device, waived."""

    rule: str
    subject: str = ""
    # The operator type that it is waived for; "" for all.
    type: str = ""

    @classmethod
    def of(cls, refusal: Refusal, op: Operation) -> Waiver:
        if refusal.rule in ("type", "driver", "compiler"):
            return cls("type", op.type)
        return cls(refusal.rule, refusal.subject, op.type if refusal.rule in _RULES_BY_TYPE else "")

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
            "quantised_dtypes": f"quantised {self.type}",
            "inputs": f"{self.type} with any input {self.subject}",
            "outputs": f"{self.type} with any output {self.subject}",
        }.get(self.rule, f"what its rule {self.rule} refuses")


@dataclass(frozen=True)
class Change:
    kind: ChangeKind
    device: str | None = None
    waivers: frozenset[Waiver] = frozenset()
    # New values for fields of the device's Performance, and of the PlanOptions.
    performance: Mapping[str, Any] = field(default_factory=dict, compare=False)
    options: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @classmethod
    def waiving(cls, device: str, waivers: frozenset[Waiver]) -> Change:
        return cls("together" if len(waivers) > 1 else next(iter(waivers)).kind, device, waivers)


def with_change(context: PlanningContext, change: Change) -> PlanningContext:
    """The context as it would be. The real drivers are still asked about each graph only once."""
    system, device = context.system, change.device
    if device and change.performance:
        fields = {**system.overrides.get(device, {}), **change.performance}
        system = replace(system, overrides={**system.overrides, device: fields})

    def stands(rule: Refusal, op: Operation, driver: Driver, options: PrepareOptions) -> bool:
        if rule.rule == "body":
            return any(ask(driver, body, options) for body in op.bodies.values())
        return Waiver.of(rule, op) not in change.waivers

    def ask(driver: Driver, graph: Graph, options: PrepareOptions) -> Refused:
        refused = context.ask(driver, graph, options)
        if driver.name != device or not change.waivers:
            return refused
        return {
            name: left
            for name, rules in refused.items()
            if (left := [r for r in rules if stands(r, graph.by_name[name], driver, options)])
        }

    return replace(
        context, system=system, options=replace(context.options, **change.options), ask=ask
    )
