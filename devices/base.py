"""What every driver shares: the profile that its system file gives it."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from pydantic import BaseModel

from devices.constraints import broken_constraints
from devices.systems.schema import Constraints, DeviceSpec, SpeedTerms
from partitioner.documents import validate
from partitioner.driver import Performance, Prepared, PrepareOptions, Ratio, Refusal, Seen, Speed
from partitioner.errors import InvalidSystem
from partitioner.formats import format_of
from partitioner.graph import Graph, Operation

OptionsT = TypeVar("OptionsT", bound=BaseModel)

# What a discovered accelerator is taken for until `hetplan tune` has measured it.
GUESSED_ACCELERATOR: Mapping[str, Any] = {
    "launch_us": 200,
    "transfer_gb_s": 8,
    "performance": {kind: {"time": 0.25, "energy": 0.5} for kind in ("float32", "quant8")},
}


class RefusedAtPrepare(str):
    """A reason for which `prepare` refuses too. A stored plan opens, and the host runs the step."""


class BaseDriver(ABC):
    """Subclass this, implement `prepare`, and say in `unsupported` what the device cannot run."""

    version = "0"
    simulated = False
    thread_safe = False
    # Whether the format's stock engine computes its steps, and so cannot run what that refuses.
    uses_engines = False
    # Whether it may refuse in a step what it takes in the whole model. Each step is then put to it.
    judges_by_neighbours = False
    # Whether a session's state stays where the device computes, and is not copied at each run.
    keeps_state = False
    # Whether its steps take one array as an input and an output, where the operator allows that.
    updates_in_place = False
    # Whether it needs static shapes only on paper, so that one prepared step serves every size.
    shares_weights_across_sizes = False
    # Why it can be planned for on this machine, and not run.
    absent: str | None = None
    # Set by the system that it belongs to.
    is_host = False

    def __init__(self, spec: DeviceSpec) -> None:
        self.spec = spec
        self.name = spec.name
        self.performance = _performance(spec)
        self._named_types = None if spec.ops is None else frozenset(spec.ops)
        self._type_rules = _merged_rules(spec)

    @property
    def identity(self) -> str:
        spec = self.spec
        parts = [spec.name, spec.driver, self.version, spec.options, spec.fail]
        return json.dumps(parts, sort_keys=True, default=str)

    @classmethod
    def discover(cls) -> Sequence[Mapping[str, Any]]:
        """This machine's devices, each as in a system file but for `driver`."""
        return ()

    @classmethod
    def left_out(cls) -> Mapping[str, str]:
        """By name, what is installed and is not among this machine's devices, and why."""
        return {}

    @classmethod
    def installation_warning(cls) -> str | None:
        """What is wrong with its packages, though it starts, and how to mend that."""
        return None

    @abstractmethod
    def prepare(self, sub_model: Graph, options: PrepareOptions) -> Prepared: ...

    def unsupported(self, graph: Graph, options: PrepareOptions) -> Mapping[str, str]:
        """The device's own answer: a reason for each operation, by name, that it cannot run."""
        return {}

    def refusals(self, graph: Graph, options: PrepareOptions) -> Mapping[str, Sequence[Refusal]]:
        # Without constraints, the type alone decides.
        by_type = {
            at: list(self._type_refusals(op, graph))
            for at in set(graph.first_alike)
            if self._rules_of(self._listed_as(op := graph.operations[at])) is None
        }
        refused = {}
        for op, at in zip(graph.operations, graph.first_alike, strict=True):
            if op.bodies or at not in by_type:
                if rules := list(self._profile_refusals(op, graph)):
                    refused[op.name] = rules
            elif by_type[at]:
                refused[op.name] = by_type[at].copy()
        # A priced description need not be valid ONNX, so no real device can be asked about it.
        if not graph.priced:
            for name, reason in self.unsupported(graph, options).items():
                spares = isinstance(reason, RefusedAtPrepare)
                refusal = Refusal("driver", str(reason), spares_stored_plans=spares)
                refused.setdefault(name, []).append(refusal)
        return refused

    def parse_options(self, schema: type[OptionsT]) -> OptionsT:
        """The device's `options`, checked against the driver's own pydantic model."""
        return validate(
            schema,
            self.spec.options,
            lambda message: InvalidSystem(f"options of device {self.name!r}: {message}"),
        )

    def _type_refusals(self, op: Operation, graph: Graph) -> Iterator[Refusal]:
        if self._named_types is None:
            if op.vendor and not (self.is_host and format_of(graph).host_takes_vendor_operations):
                yield Refusal("type", f"does not name the vendor type {op.type} in `ops`", op.type)
        elif op.type_among(self._named_types) not in self._named_types:
            yield Refusal("type", f"does not support {op.type}", op.type)

    def _profile_refusals(self, op: Operation, graph: Graph) -> Iterator[Refusal]:
        yield from self._type_refusals(op, graph)
        yield from broken_constraints(op, graph, self._rules_of, self._listed_as(op))
        inner = [
            (refusal, f"{inner_op.name!r} in {attribute}")
            for attribute, body in op.bodies.items()
            for inner_op in body.operations
            for refusal in self._profile_refusals(inner_op, body)
        ]
        if inner:
            first, place = min(inner, key=lambda each: each[0].spares_stored_plans)
            yield replace(first, rule="body", reason=f"{first.reason} ({place})", subject="")

    def _listed_as(self, op: Operation) -> str:
        return op.type_among(self._named_types or ())

    def _rules_of(self, op_type: str) -> Constraints | None:
        return self._type_rules.get(op_type, self.spec.constraints)


def _merged_rules(spec: DeviceSpec) -> dict[str, Constraints]:
    if not isinstance(spec.ops, dict):
        return {}
    defaults = spec.constraints or Constraints()
    return {
        op_type: defaults.model_copy(update={k: v for k, v in own if v is not None})
        for op_type, own in spec.ops.items()
        if own is not None
    }


def _speed(terms: SpeedTerms) -> Speed:
    fields: dict[str, Any] = dict(terms) | {"seen": terms.seen and Seen(**dict(terms.seen))}
    return Speed(**fields)


def _performance(spec: DeviceSpec) -> Performance:
    classes = None
    if spec.performance is not None:
        given = spec.performance.model_dump(exclude_none=True)
        classes = {name: Ratio(**figures) for name, figures in given.items()}
    speed = None
    if spec.speed is not None:
        speed = {name: _speed(terms) for name, terms in spec.speed if terms is not None}
    return Performance(
        speed=speed,
        classes=classes,
        by_type={
            op_type: override.model_dump(exclude_none=True)
            for op_type, override in spec.op_performance.items()
        },
        launch_us=spec.launch_us,
        transfer_gb_s=spec.transfer_gb_s,
        memory_bytes=spec.memory_bytes,
        capacity_bytes=spec.capacity_bytes,
        max_steps=spec.max_steps,
    )
