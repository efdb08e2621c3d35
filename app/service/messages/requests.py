"""What clients ask for. A misspelt key is an error."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self, TypeVar, cast

from pydantic import AfterValidator, ConfigDict, Discriminator, Field, Tag, model_validator

from partitioner.documents import Schema, parse_json, validate
from partitioner.plan.options import (
    LEAST_FACTOR,
    MAX_EFFORT,
    MOST_FACTOR,
    OBJECTIVES,
    PREFERENCES,
    STRATEGIES,
    PlanOptions,
)
from partitioner.tuning.calibration import LEAST_MS, MAX_ROWS, MOST_MS
from partitioner.tuning.cost_file import at_signature

from ... import Costs, Graph
from ...assignments import parse_pins, parse_ranges, parse_shapes, parse_state
from ...errors import InvalidInput
from ...types import PlanKeywords

SchemaT = TypeVar("SchemaT", bound=Schema)
_NAME = "^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$"
_MAX_TENANTS = 16
# The fields that flags and forms repeat, each with the field that it fills.
REPEATED = {"shape": "shapes", "hint": "hints", "pin": "pins", "state": "state"}
_PARSERS: dict[str, Callable[[list[str], str], object]] = {
    "shape": parse_ranges,
    "hint": parse_shapes,
    "pin": parse_pins,
    "state": parse_state,
}


def _plan_name(name: str) -> str:
    if not re.fullmatch(_NAME, name) or re.fullmatch("[0-9a-f]{32}", name):
        raise ValueError(
            "a plan's name is up to 100 letters, digits, '.', '_' and '-', starts with a letter "
            "or a digit, and does not look like an id"
        )
    return name


PlanName = Annotated[str, AfterValidator(_plan_name), Field(json_schema_extra={"pattern": _NAME})]
Size = Annotated[int, Field(ge=0, le=2**62)]
Effort = Annotated[float, Field(gt=0, le=MAX_EFFORT, description="A multiple of the default work.")]
Strategy = Annotated[str, Field(json_schema_extra={"enum": [*STRATEGIES]})]
Objective = Annotated[str, Field(json_schema_extra={"enum": [*OBJECTIVES, *PREFERENCES]})]
SystemChoice = Annotated[
    str | dict[str, Any],
    Field(description="The name of a system on offer, or a system: an object, or its JSON."),
]
ModelSource = Annotated[
    str | dict[str, Any], Field(description="A stored model's id, or a description.")
]
Relaxed = Annotated[bool, Field(description="Allow float32 to run as float16.")]
Factor = Annotated[float, Field(ge=LEAST_FACTOR, le=MOST_FACTOR)]


def read_request(schema: type[SchemaT], content: bytes) -> SchemaT:
    """No body at all stands for an empty object."""
    if is_multipart(content):
        raise request_error(
            "this route takes no form; send the body itself, with curl as --data-binary @FILE"
        )
    if content.startswith(b"\x93NUMPY"):
        raise request_error("an .npy array has no name; send an .npz, from np.savez(file, NAME=…)")
    document = parse_json(content, request_error) if content.strip() else {}
    return validate(schema, document, request_error)


def is_multipart(content: bytes) -> bool:
    return content.startswith(b"--") and b"form-data" in content[:200]


def request_error(message: str) -> InvalidInput:
    return InvalidInput(f"request: {message}")


class ModelCase(Schema):
    """Which case of a model is meant. Costs stand in for what is left out."""

    signature: str | None = Field(default=None, description="One of a TFLite model's entry points.")
    shapes: dict[str, list[Size | str | list[Size] | None] | None] = Field(
        default={}, description='Shapes by input. A size may be a range, "16..64", or a list.'
    )
    costs: Costs | None = Field(
        default=None, description="A cost file, from `POST /costs` or `hetplan tune`."
    )

    @model_validator(mode="before")
    @classmethod
    def _as_flags_spell_them(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        fields = dict(given)
        for singular, plural in REPEATED.items():
            if singular not in fields or plural not in cls.model_fields:
                continue
            if plural in fields and plural != singular:
                raise ValueError(f"give {singular!r} or {plural!r}, not both")
            value = fields.pop(singular)
            value = [value] if isinstance(value, str) else value
            if isinstance(value, list) and all(isinstance(item, str) for item in value):
                value = _PARSERS[singular](value, singular)
            fields[plural] = value
        return fields

    def entry_point(self, model: Graph) -> Graph:
        return at_signature(model, self.signature, self.costs)


class ModelChoices(ModelCase):
    system: SystemChoice | None = None
    relaxed: Relaxed = False

    @property
    def system_or_implied(self) -> SystemChoice | None:
        return self.costs.system.name if self.system is None and self.costs else self.system


class OwnChoices(ModelCase):
    """What is a model's own, even if it is planned together with others."""

    name: PlanName | None = Field(
        default=None, description="Stands for the plan's id in any route."
    )
    hints: dict[str, list[Size]] = Field(
        default={}, description="Likely shapes of tensors whose size depends on values."
    )
    pins: dict[str, str] = Field(default={}, description="Devices by operation.")
    state: dict[str, str] | None = Field(
        default=None,
        description="The output that feeds each of these inputs. Default: a decoder's cache.",
    )
    context: Size | None = Field(
        default=None, description="Plan a decoder for generating up to this many tokens."
    )
    pool_limit: Size | None = Field(default=None, description="The most bytes for the pool.")
    deadline_us: float | None = Field(
        default=None, ge=0, description="Find the least energy within this latency."
    )

    @property
    def planned_shapes(self) -> dict[str, Any]:
        return {**(self.costs.model.shapes if self.costs else {}), **self.shapes}


class SearchChoices(Schema):
    strategy: Strategy = "search"
    objective: Objective = "latency"
    effort: Effort = 1.0

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        PlanOptions(**self.keywords())
        return self

    def keywords(self) -> PlanKeywords:
        return cast(PlanKeywords, self.model_dump(include=set(PlanKeywords.__annotations__)))


class PlanChoices(SearchChoices, OwnChoices, ModelChoices):
    pass


class PlanRequest(PlanChoices):
    model: ModelSource


class TenantRequest(OwnChoices):
    model: ModelSource
    weight: Factor | None = Field(default=None, description="Its cost's factor in the sum.")
    rate: Factor | None = Field(default=None, description="Requests a second, for `throughput`.")


class JointPlanRequest(SearchChoices):
    models: list[TenantRequest] = Field(min_length=1, max_length=_MAX_TENANTS)
    system: SystemChoice | None = None
    relaxed: Relaxed = False

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        names = [each.name for each in self.models if each.name]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"two plans cannot both be named {twice!r}")
        return self

    @property
    def system_or_implied(self) -> SystemChoice | None:
        implied = (each.costs.system.name for each in self.models if each.costs)
        return next(implied, None) if self.system is None else self.system


class CostsChoices(ModelChoices):
    device: str = Field(description="The system's device that the times are of.")
    times: str | None = Field(
        default=None,
        description="ONNX Runtime's profile, LiteRT's benchmark CSV, or a table of `operation,us`.",
    )


class CostsRequest(CostsChoices):
    model: ModelSource


class TimingEntry(Schema):
    model: str = Field(description="A key of `models`, or a stored model's id.")
    ms: float = Field(ge=LEAST_MS, le=MOST_MS)
    precision: Literal["float32", "float16", "int8"] | None = None
    shapes: dict[str, list[Size]] = {}


Timings = Annotated[
    Annotated[str, Tag("as text")]
    | Annotated[list[TimingEntry], Field(min_length=1, max_length=MAX_ROWS), Tag("as list")],
    Discriminator(lambda value: "as text" if isinstance(value, str) else "as list"),
]


class CalibrationRequest(Schema):
    system: SystemChoice
    device: str | None = Field(default=None, description="The one that the times are of.")
    timings: Timings = Field(description="The text of a table of `model,ms`, or its rows.")
    models: dict[str, str] = Field(
        default={}, description="Stored models' ids, by what the timings call them."
    )
    source: str | None = Field(default=None, max_length=500, description="For the system file.")


class RenameRequest(Schema):
    name: PlanName | None = Field(description="Null takes the plan's name away.")


class ExecutionRequest(Schema):
    model_config = ConfigDict(json_schema_extra={"examples": [{"seed": 0}]})

    inputs: dict[str, Any] | None = Field(
        default=None,
        description='Nested lists by name, or `{"shape": […], "data": […]}` with flat data.',
    )
    seed: Size | None = Field(default=None, description="Make up the inputs that are not given.")
    fallback: bool = Field(default=True, description="Whether the host takes over a failed step.")


class RunRequest(ExecutionRequest):
    outputs: list[str] | None = Field(default=None, description="Only these.")
    trace: bool = Field(default=False, description="Add a Chrome trace of the run.")


class AdviceRequest(Schema):
    effort: Effort = 1.0
    plans: list[str] = Field(
        default=[], max_length=100, description="More plans for the same system, to rank across."
    )


class ComparisonRequest(Schema):
    systems: list[SystemChoice] = Field(
        default=[], max_length=32, description="Default: the plan's own."
    )
    strategies: list[Strategy] = list(STRATEGIES)
    frontier: Size | None = Field(
        default=None, description="The most plans to try for each frontier; 0 leaves it out."
    )
