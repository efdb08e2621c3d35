"""The schema of a model description."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import AfterValidator, Discriminator, Field, Strict, Tag

from partitioner.documents import Dtype, Schema, only_version
from partitioner.formats.onnx.type_protos import normal_dim

FORMAT_VERSION = 1


def _dimension(dim: Any) -> int | str | None:
    if type(dim) is int and 0 <= dim < 2**63:
        return dim
    if (isinstance(dim, float) and dim.is_integer()) or (isinstance(dim, str) and dim.isdecimal()):
        dim = int(dim)
    if isinstance(dim, bool) or not isinstance(dim, int | str | None):
        raise ValueError(f"a dimension is a whole number, a name or null, not {dim!r:.40}")
    if isinstance(dim, int) and not -1 <= dim < 2**63:
        raise ValueError(f"{dim} is not a possible dimension")
    return normal_dim(dim)


Name = Annotated[str, Field(min_length=1)]
Dimension = Annotated[Any, AfterValidator(_dimension)]
Cost = Annotated[float, Field(ge=0, le=1e15)]
Costs = Annotated[
    Annotated[Cost, Tag("as number")] | Annotated[dict[str, Cost], Tag("as map")],
    Discriminator(lambda value: "as map" if isinstance(value, dict) else "as number"),
]


class OperandSpec(Schema):
    name: Name
    dtype: Dtype
    shape: list[Dimension] | None = None
    data: Any = None
    constant: bool = False


class OperationSpec(Schema):
    name: str = ""
    type: Name
    inputs: list[str] = []
    outputs: list[str]
    attributes: dict[str, Any] | None = None
    device: Name | None = None
    cost_us: Costs | None = None


class BodySpec(Schema):
    """The value of a graph attribute, such as an If's `then_branch`."""

    name: str = ""
    operands: list[OperandSpec] = []
    operations: list[OperationSpec]
    inputs: list[Name] = []
    outputs: list[Name]


class Description(BodySpec):
    format_version: Annotated[int, only_version(FORMAT_VERSION)] = FORMAT_VERSION
    description: str = ""
    opset: Annotated[int, Strict(), Field(ge=1, le=1000)] | None = None
    device: Name | None = None
