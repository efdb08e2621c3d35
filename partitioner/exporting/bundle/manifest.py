"""The names of a bundle's files, and what `bundle.json` holds."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from partitioner.documents import Dtype
from partitioner.plan import Record

FORMAT = "hetplan-bundle"
FORMAT_VERSION = 1

MANIFEST = "bundle.json"
PLAN = "plan.json"
SYSTEM = "system.json"
WEIGHTS = "weights.bin"
CHECKSUMS = "SHA256SUMS"

# No separator, drive or leading dot: such a name cannot lead out of the folder.
FILE_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}"
FileName = Annotated[str, Field(pattern=f"^{FILE_NAME}$")]


class TensorEntry(Record):
    dtype: Dtype | None = None
    # Absent if even the rank is unknown.
    shape: list[Annotated[int, Field(ge=0)] | str | None] | None = None
    # Only of a sequence, a map or an optional, in ONNX's notation.
    type: str | None = None


class ControlEntry(Record):
    """An If or Loop, for a runtime that would evaluate it without reading protobuf."""

    type: str
    inputs: list[str]
    outputs: list[str]


class StepEntry(Record):
    file: FileName
    operation: ControlEntry | None = None
    bodies: dict[str, GraphEntry] | None = None
    # Told the sizes of its inputs, ONNX's inference may give other shapes than the kernels do.
    defies_inference: bool | None = None


class GraphEntry(Record):
    """The model, or a body that has a plan of its own."""

    inputs: list[str]
    # Of a body: what it reads from the enclosing graph.
    captured: list[str] = []
    outputs: list[str]
    # Every input and output, and all that crosses steps.
    tensors: dict[str, TensorEntry]
    steps: list[StepEntry]
    # A model without inputs that gives the constants among the outputs and `operation`s' inputs.
    constants: FileName | None = None
    # For each member of a group: the group's operation, and its integer type if it is quantised.
    groups: dict[str, tuple[str, Dtype | None]] = {}


class Manifest(Record):
    format: Literal["hetplan-bundle"]
    format_version: int
    graph: GraphEntry
    # The model's own keys and values.
    metadata: dict[str, str] = {}
    # A model without inputs that gives the values of the inputs that a caller may leave out.
    defaults: FileName | None = None
