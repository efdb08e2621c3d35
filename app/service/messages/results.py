"""What runs and executions answer."""

from __future__ import annotations

import json
from typing import Any

from pydantic import Field

from partitioner.plan import Record

from ...types import Fallback, State, StepReport
from .tensors import TensorSummary

_VALUES = 'Nested lists by name, with "NaN", "Infinity" and "-Infinity" as text.'


def json_bytes(document: Any) -> bytes:
    return json.dumps(document, separators=(",", ":"), allow_nan=False).encode()


class Result(Record):
    def encoded(self, **values: Any) -> bytes:
        """With `values` for those fields, which may be too large to pass through validation."""
        return json_bytes(self.model_dump(mode="json") | values)


class RunResponse(Result):
    outputs: dict[str, Any] | None = Field(default=None, description=_VALUES)
    output_summaries: list[TensorSummary]
    steps: list[StepReport]
    fallbacks: list[Fallback]
    wall_us: float = Field(description="Measured. Simulated devices compute on this processor.")
    estimated_us: float = Field(description="The cost model's time.")
    seed: int | None = Field(description="Set if inputs were made up.")
    trace: dict[str, Any] | None = None


class ExecutionState(Result):
    id: str
    plan_id: str
    state: State
    done: bool
    next_step: int | None
    step: StepReport | None = Field(description="The last one that ran.")
    steps: list[StepReport]
    fallbacks: list[Fallback]
    temporaries: list[TensorSummary] = Field(description="Those that are live now.")
    error: str | None = Field(description="Why the last step failed.")
    outputs: dict[str, Any] | None = Field(default=None, description=f"Once done. {_VALUES}")
    output_summaries: list[TensorSummary]


class TemporaryValue(TensorSummary, Result):
    data: Any = None
