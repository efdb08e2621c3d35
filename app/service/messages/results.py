"""What runs and executions answer."""

from __future__ import annotations

import json
from typing import Any

from pydantic import Field

from partitioner.plan import Plan, Record

from ...types import Fallback, State, StepReport
from .tensors import TensorSummary

_VALUES = 'Nested lists by name, with "NaN", "Infinity" and "-Infinity" as text.'


def json_bytes(document: Any) -> bytes:
    return json.dumps(document, separators=(",", ":"), allow_nan=False).encode()


class Result(Record):
    def encoded(self, **values: Any) -> bytes:
        """With `values` for those fields, which may be too large to pass through validation."""
        return json_bytes(self.model_dump(mode="json") | values)


class Reported(Result):
    steps: list[StepReport]
    fallbacks: list[Fallback]
    simulated: list[str] = Field(
        description="The devices that this processor stood in for, in nested plans too."
    )
    estimated_us: float = Field(description="The cost model's time, at `estimated_shapes`.")
    input_shapes: dict[str, list[int]]
    estimated_shapes: dict[str, list[int]] = Field(
        description="What the estimates are for. Without `detail`, a size that the plan leaves "
        "free is the one that it assumed."
    )
    shapes_note: str | None = Field(description="Set if the plan was priced for other shapes.")
    plan_at_shapes: Plan | None = Field(
        description="With `detail`, in that case: the steps that run, priced at these shapes."
    )


class RunResponse(Reported):
    outputs: dict[str, Any] | None = Field(default=None, description=_VALUES)
    output_summaries: list[TensorSummary]
    wall_us: float = Field(description="Measured. Simulated devices compute on this processor.")
    seed: int | None = Field(description="Set if inputs were made up.")
    trace: dict[str, Any] | None = None


class ExecutionState(Reported):
    id: str
    plan_id: str
    state: State
    done: bool
    next_step: int | None
    step: StepReport | None = Field(description="The last one that ran.")
    can_fall_back: bool = Field(description="Whether `fallback` has work to give to the host.")
    why_no_fallback: str | None
    failed_step: int | None
    temporaries: list[TensorSummary] = Field(description="Those that are live now.")
    error: str | None = Field(description="Why the last step failed.")
    outputs: dict[str, Any] | None = Field(default=None, description=f"Once done. {_VALUES}")
    output_summaries: list[TensorSummary]


class TemporaryValue(TensorSummary, Result):
    data: Any = None
