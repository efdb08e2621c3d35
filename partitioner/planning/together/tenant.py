"""One of several models, and what is asked for it alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from partitioner.driver import System
from partitioner.errors import InvalidInput
from partitioner.formats import Shapes
from partitioner.graph import Graph
from partitioner.plan.options import LEAST_FACTOR, MOST_FACTOR, PlanKeywords


@dataclass(frozen=True)
class Tenant:
    """For `plan_models`. An option that is given here outranks that for all the models."""

    model: Graph
    shapes: Shapes | None = None
    hints: Mapping[str, Sequence[int]] | None = None
    pins: Mapping[str, str] | None = None
    state: Mapping[str, str] | None = None
    context: int | None = None
    pool_limit: int | None = None
    deadline_us: float | None = None
    # What its cost is multiplied by in the sum; under `throughput`, its requests a second.
    weight: float | None = None
    rate: float | None = None
    # The same system `with_costs` that were measured for this model.
    system: System | None = None

    def keywords(self, shared: PlanKeywords) -> PlanKeywords:
        own = {name: getattr(self, name, None) for name in PlanKeywords.__annotations__}
        return cast(PlanKeywords, {**shared, **{k: v for k, v in own.items() if v is not None}})

    def factor(self, objective: str) -> float:
        """Its weight or its rate, whichever the objective goes by."""
        wanted, other = ("rate", "weight") if objective == "throughput" else ("weight", "rate")
        if getattr(self, other) is not None:
            raise InvalidInput(
                f"the objective {objective!r} goes by each model's {wanted}, and not by a {other}"
            )
        factor = 1.0 if getattr(self, wanted) is None else getattr(self, wanted)
        if not (isinstance(factor, int | float) and LEAST_FACTOR <= factor <= MOST_FACTOR):
            raise InvalidInput(
                f"the {wanted} must be from {LEAST_FACTOR:g} to {MOST_FACTOR:g}: {factor!r:.40}"
            )
        return float(factor)
