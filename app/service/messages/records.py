"""What the store lists."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Literal

from pydantic import Field

from partitioner.plan import OptionsRecord, Record

from ...types import Dim, Estimate


def now() -> datetime:
    return datetime.now(UTC)


class TensorInfo(Record):
    name: str
    dtype: str | None
    shape: list[Dim] | None = Field(
        description="A name or null stands for a dynamic dimension. Null if the rank is unknown."
    )
    kind: str = Field(description="`tensor`, `sequence`, `optional`, `optional_sequence` or `map`.")


class ModelInfo(Record):
    id: str = Field(description="A hash of the model's content, weights included.")
    name: str
    created: datetime = Field(default_factory=now)
    size_bytes: int
    operations: int
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    signatures: list[str] = Field(default=[], description="A TFLite model's entry points.")
    format: str | None = Field(
        default=None,
        description="`tflite`, or `onnx`, as a description is too. Null if an earlier release "
        "stored it.",
    )
    quantised: bool | None = Field(default=None, description="Whether any of it is. Null likewise.")
    cache: dict[str, str] = Field(
        default={}, description="A decoder's cache: the output that feeds each of these inputs."
    )


class PlanSummary(Record):
    id: str
    name: str | None = None
    created: datetime = Field(default_factory=now)
    model_id: str
    model: str
    system: str
    strategy: str
    objective: str
    steps: int
    devices: list[str] = Field(description="Those that have a step.")
    simulated: list[str] = Field(description="Devices whose speeds are stated, not real.")
    estimate: Estimate
    gap: float
    runnable: bool
    # These are null for a plan that an earlier release stored.
    shapes: dict[str, list[Dim] | None] | None = Field(
        default=None, description="Each input's, as planned."
    )
    hints: dict[str, list[int]] | None = None
    signature: str | None = None
    options: OptionsRecord | None = None
    system_sha256: str | None = Field(
        default=None, description="Tells apart the systems that have had one name."
    )
    costs_sha256: str | None = Field(default=None, description="Of the cost file, if it used one.")


class ErrorBody(Record):
    error: str = Field(description="What is wrong, where, and what to do.")
    code: str = Field(examples=["invalid_model"])
    missing_files: list[str] = Field(
        default=[],
        description="With `Prefer: error-details`: the weight files that a model lacks.",
    )
    name_taken: str | None = Field(
        default=None,
        description="With `Prefer: error-details`: the name that a system is refused for.",
    )


class Job(Record):
    id: str
    kind: str = Field(
        description="`plan`, `plans`, `explain`, `advise`, `compare`, `vendor` or `calibrate`."
    )
    created: datetime = Field(default_factory=now)
    state: Literal["queued", "running", "done", "failed", "cancelled"] = "queued"
    progress: float = Field(default=0.0, description="The share done, from 0 to 1.")
    plan_id: str | None = Field(default=None, description="The plan that it made, once done.")
    error: str | None = None
    code: str | None = None
