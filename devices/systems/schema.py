"""The system file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import reduce
from operator import getitem
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    Discriminator,
    Field,
    PrivateAttr,
    Tag,
    field_validator,
    model_validator,
)
from pydantic.functional_validators import ModelWrapValidatorHandler

from partitioner.documents import Dtype, Schema, only_version
from partitioner.errors import suggest

FORMAT_VERSION = 1
MAX_DEVICES = 256

Name = Annotated[str, Field(min_length=1, max_length=200)]
Count = Annotated[int, Field(ge=0, le=2**62)]
# Capped so that no sum of products of them overflows.
Figure = Annotated[float, Field(ge=0, le=1e15)]
# Keys and indices, from the top of the document down.
Location = tuple[str | int, ...]


class OperandRules(Schema):
    """What a device needs of the inputs or outputs `at` these positions, or else of all."""

    at: list[Count] | None = None
    present: bool | None = None
    dtypes: list[Dtype] | None = None
    # A name stands for one size throughout the operation, and None for any.
    shapes: list[list[Count | Name | None]] | None = None
    per_tensor: bool | None = None
    values: list[float] | None = None
    min: float | None = None
    max: float | None = None

    @field_validator("at", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, int) else value


class Form(Schema):
    """Constraints that must all hold. An absent field allows anything."""

    dtypes: list[Dtype] | None = None
    min_rank: Count | None = None
    max_rank: Count | None = None
    max_dim: Count | None = None
    max_tensor_bytes: Count | None = None
    static_shapes: bool | None = None
    spatial_dims: list[Count] | None = None
    constant_inputs: list[Count] | None = None
    attributes: dict[str, list[Any]] | None = None
    quantised_dtypes: list[Dtype] | None = None
    inputs: list[OperandRules] | None = None
    outputs: list[OperandRules] | None = None

    @field_validator("spatial_dims", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, int) else value


class Constraints(Form):
    """What a device needs of an operation: all of its own fields, and any one of `forms`."""

    forms: list[Form] | None = None


class Ratios(Schema):
    time: Figure = 1.0
    energy: Figure = 1.0


class Classes(Schema):
    float32: Ratios | None = None
    relaxed: Ratios | None = None
    quant8: Ratios | None = None


class SeenOperations(Schema):
    types: list[Name]
    mflop: Figure
    weight_mb: Figure
    activation_mb: Figure


class SpeedTerms(Schema):
    launch_us: Figure | None = None
    operation_us: Figure = 0.0
    convolution_us_per_mflop: Figure = 0.0
    depthwise_us_per_mflop: Figure = 0.0
    matmul_us_per_mflop: Figure = 0.0
    other_us_per_mflop: Figure = 0.0
    weight_us_per_mb: Figure = 0.0
    activation_us_per_mb: Figure = 0.0
    reorder_us_per_mb: Figure = 0.0
    compiler_factor: Figure = 1.0
    basis: Literal["stated", "fitted"] = "stated"
    source: str = ""
    error: Figure | None = None
    seen: SeenOperations | None = None


class Speeds(Schema):
    float32: SpeedTerms | None = None
    relaxed: SpeedTerms | None = None
    quant8: SpeedTerms | None = None


class Override(Schema):
    time: Figure | None = None
    energy: Figure | None = None


Ops = Annotated[
    Annotated[list[Name], Tag("as list")]
    | Annotated[dict[Name, Constraints | None], Tag("as map")],
    Discriminator(lambda value: "as map" if isinstance(value, dict) else "as list"),
]


class DeviceSpec(Schema):
    name: Name
    driver: Name
    description: str = ""
    ops: Ops | None = None
    constraints: Constraints | None = None
    performance: Classes | None = None
    speed: Speeds | None = None
    op_performance: dict[Name, Override] = {}
    launch_us: Figure = 0.0
    transfer_gb_s: Annotated[float, Field(ge=1e-9, le=1e15)] | None = None
    memory_bytes: Count | None = None
    capacity_bytes: Count | None = None
    max_steps: Count | None = None
    fail: Literal["prepare", "execute"] | None = None
    options: dict[str, Any] = {}

    @model_validator(mode="after")
    def _only_simulations_fail(self) -> Self:
        if self.fail and self.driver != "simulated":
            raise ValueError("`fail` is for simulated devices only")
        return self


class SystemSpec(Schema):
    format_version: Annotated[int, only_version(FORMAT_VERSION)] = FORMAT_VERSION
    name: Name = "system"
    description: str = ""
    host: Name
    devices: Annotated[list[DeviceSpec], Field(min_length=1, max_length=MAX_DEVICES)]
    _booleans: dict[Location, bool] = PrivateAttr(default_factory=dict)

    @property
    def booleans(self) -> Mapping[Location, bool]:
        """Those that were written where a number belongs, and that count as 0 or 1."""
        return self._booleans

    def model_dump(self, **options: Any) -> dict[str, Any]:
        """With `exclude_unset` it is the file as written, so a copy earns the same warnings."""
        document: Any = super().model_dump(**options)
        if options.get("exclude_unset"):
            for (*parents, last), value in self._booleans.items():
                reduce(getitem, parents, document)[last] = value
        return dict(document)

    @model_validator(mode="wrap")
    @classmethod
    def _note_booleans(cls, written: Any, read: ModelWrapValidatorHandler[Self]) -> Self:
        spec = read(written)
        spec._booleans.update(_booleans_read_as_numbers(written, spec, ()))
        return spec

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        names = Counter(device.name for device in self.devices)
        name, count = names.most_common(1)[0]
        if count > 1:
            raise ValueError(f"two devices are named {name!r}")
        if self.host not in names:
            raise ValueError(
                f"the host {self.host!r} is not among the devices{suggest(self.host, names)}"
            )
        return self


def _booleans_read_as_numbers(
    written: Any, read: Any, location: Location
) -> Iterator[tuple[Location, bool]]:
    if written is read:
        return
    if isinstance(read, list):
        items = written if isinstance(written, list | tuple) else [written]
        for index, pair in enumerate(zip(items, read, strict=False)):
            yield from _booleans_read_as_numbers(*pair, (*location, index))
    elif isinstance(written, Mapping):
        fields = dict(read) if isinstance(read, BaseModel) else read
        for key in filter(written.__contains__, fields):
            yield from _booleans_read_as_numbers(written[key], fields[key], (*location, key))
    elif isinstance(written, bool):
        yield location, written
