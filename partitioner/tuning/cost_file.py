"""The cost file, and the system that plans with it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from partitioner.documents import DocumentSource, Schema, digest_of, load_document
from partitioner.driver import Measurements, System, TimedPlan
from partitioner.errors import InvalidInput
from partitioner.graph import Dim, Graph
from partitioner.graph.rewriting import with_signature

FORMAT_VERSION = 1
MOST_US = 1e15

Microseconds = Annotated[float, Field(ge=0, le=MOST_US)]
ImportSource = Literal["onnxruntime", "litert", "table"]


class MeasuredModel(Schema):
    name: str
    sha256: str
    shapes: dict[str, list[Dim] | None]


class MeasuredSystem(Schema):
    name: str
    sha256: str


class Overhead(Schema):
    launch_us: Microseconds
    # Absent: a large tensor took no longer than a small one.
    transfer_gb_s: Annotated[float, Field(ge=1e-9, le=1e15)] | None = None


class DeviceCosts(Schema):
    # Absent if the device takes none of the models that measure it.
    overhead: Overhead | None = None
    operations_us: dict[str, Microseconds] = {}
    # Operations that the device said it takes and then failed to run, each with the cause.
    failed: dict[str, str] = {}
    # Present if another tool took the times, on a device that may be only simulated here.
    imported_from: ImportSource | None = None


class FastestStep(Schema):
    device: str
    operations: list[str]


class Fastest(Schema):
    """The plan that won when the finalists were timed whole, and what it was planned for."""

    objective: Literal["latency", "makespan", "throughput"]
    pins: dict[str, str] = {}
    pool_limit: int | None = None
    steps: list[FastestStep]
    measured_us: Microseconds
    noise: Annotated[float, Field(ge=0)]


class Costs(Schema):
    format_version: int
    model: MeasuredModel
    system: MeasuredSystem
    relaxed: bool = False
    # For the reader. Costs measured on a board may well be planned with on another machine.
    machine: str = ""
    devices: dict[str, DeviceCosts]
    fastest: Fastest | None = None

    @model_validator(mode="before")
    @classmethod
    def _known_version(cls, document: Any) -> Any:
        if isinstance(document, Mapping):
            if "devices" not in document or "model" not in document:
                raise ValueError(
                    "this is not a cost file; `hetplan tune` or `calibrate` writes one"
                )
            if (version := document.get("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
                raise ValueError(
                    f"this hetplan reads version {FORMAT_VERSION}, not {version!r:.20}"
                )
        return document

    def to_json(self) -> str:
        return self.model_dump_json(indent=2, exclude_none=True)


def at_signature(model: Graph, signature: str | None, costs: Costs | None) -> Graph:
    """The entry point that is named, or else the one that the costs know by its hash."""
    if signature is None and costs:
        keys = (key for key, each in model.signatures.items() if each.sha256 == costs.model.sha256)
        signature = next(keys, None)
    return with_signature(model, signature)


def costs_for(graph: Graph, system: System, relaxed: bool) -> Costs:
    """Of no device yet."""
    shapes: Any = {name: graph.operands[name].shape for name in graph.inputs}
    return Costs(
        format_version=FORMAT_VERSION,
        model=MeasuredModel(name=graph.name, sha256=graph.sha256, shapes=shapes),
        system=MeasuredSystem(name=system.name, sha256=system.sha256),
        relaxed=relaxed,
        devices={},
    )


def load_costs(source: DocumentSource) -> Costs:
    """Take a cost file's path or bytes, or the parsed document."""
    return load_document(Costs, source, "costs")


def with_costs(system: System, costs: Costs) -> System:
    """The system, with measured figures in place of stated ones.

    It plans only the model and shapes that were measured. Its plans run on the plain system too.
    """
    system = system.at_revision(costs.system.sha256)
    if costs.system.sha256 != system.sha256:
        raise InvalidInput(
            f"the costs were measured on another system: {costs.system.name!r} "
            f"({costs.system.sha256[:12]}), not {system.name!r} ({system.sha256[:12]})"
        )
    real = [driver.name for driver in system.drivers if not driver.simulated]
    timed_on = [step.device for step in costs.fastest.steps] if costs.fastest else []
    imported = _imported(costs)
    for name in [*(name for name in costs.devices if name not in imported), *timed_on]:
        if name not in real:
            raise InvalidInput(f"the costs name {name!r}, which is no real device of the system")
    for name in imported:
        if name not in system.device_names:
            raise InvalidInput(f"the costs name {name!r}, which is no device of the system")
    overheads = {name: dict(each.overhead) for name, each in costs.devices.items() if each.overhead}
    return replace(
        system, overrides={**system.overrides, **overheads}, measurements=_measurements(costs)
    )


def _imported(costs: Costs) -> list[str]:
    return [name for name, device in costs.devices.items() if device.imported_from]


def _measurements(costs: Costs) -> Measurements:
    timed = None
    if fastest := costs.fastest:
        steps = [(step.device, step.operations) for step in fastest.steps]
        timed = TimedPlan(
            fastest.objective, fastest.pins, fastest.pool_limit, steps, fastest.measured_us
        )
    return Measurements(
        sha256=digest_of(costs, InvalidInput),
        model_name=costs.model.name,
        model_sha256=costs.model.sha256,
        shapes={n: None if s is None else tuple(s) for n, s in costs.model.shapes.items()},
        relaxed=costs.relaxed,
        times={name: device.operations_us for name, device in costs.devices.items()},
        timed=timed,
        failed={name: device.failed for name, device in costs.devices.items()},
        imported=_imported(costs),
    )
