"""All that preparing a step takes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from partitioner.driver import Driver, Prepared, PrepareOptions
from partitioner.graph import Graph
from partitioner.runtime.devices.ledger import Charge, charge_of


@dataclass(frozen=True)
class StepSource:
    """A step's users keep this, so that an idle step keeps no model."""

    driver: Driver
    sub_model: Graph
    options: PrepareOptions
    # The ledger counts a constant once among the steps that share this. None is not counted.
    owner: object = field(default_factory=object)
    prepare_with: Callable[[Driver, Graph, PrepareOptions], Prepared] | None = None
    # Its activations, as in `PlanStep.peak_bytes`.
    peak_bytes: int = 0

    @cached_property
    def charge(self) -> Charge:
        if self.owner is None:
            return Charge()
        counts_activations = self.driver.performance.capacity_bytes is not None
        return charge_of(self.sub_model, self.owner, self.peak_bytes * counts_activations)

    def prepare(self) -> Prepared:
        if self.prepare_with:
            return self.prepare_with(self.driver, self.sub_model, self.options)
        return self.driver.prepare(self.sub_model, self.options)
