"""Everything that the page and the report show of a plan, as one document."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pydantic import Field

from devices.systems import read_system, system_kind
from partitioner.analysis import explain_with_movable_pins
from partitioner.collector import collecting_rarely
from partitioner.exporting import (
    must_ask_vendor,
    overlap_note,
    vendor_baseline_in,
    vendor_name,
    what_loads,
    why_not_deployable,
)
from partitioner.formats import format_of
from partitioner.graph import format_shape
from partitioner.plan import Baseline, Record
from partitioner.planning import Basis, PlanningContext, unpinned_baselines

from .. import Graph, Plan, built_in_systems
from ..types import HostGroup, Operand, OperationReason, Status, VendorBaseline, Verdict
from .device_views import BasisTable, DeviceView, costed_steps, device_views

# The bodies around a graph, outermost first: an operation's name, and its attribute.
Path = tuple[tuple[str, str], ...]


class TensorView(Record):
    name: str
    dtype: str
    shape: str
    bytes: int
    constant: bool = False
    assumed: bool = Field(default=False, description="Its size is known only at run time.")


class GraphView(Record):
    """The model, or a body in it. Tensor names are unique only within one."""

    operation: str | None = None
    attribute: str | None = None
    tensors: list[TensorView]


class AlternativeView(Record):
    device: str
    verdict: Verdict
    reasons: list[str]


class OperationView(Record):
    name: str
    type: str
    status: Status
    reason: str
    graph: int = 0
    device: str | None = None
    step: int | None = None
    time_us: float | None = None
    basis: int | None = None
    group: str | None = None
    inputs: list[str] = []
    outputs: list[str] = []
    alternatives: list[AlternativeView] = []


class View(Record):
    """Only the modules of the same release read it, so it may change in any release."""

    plan: Plan
    hops_us: float = Field(description="Launches and transfers, those of nested plans included.")
    baselines: dict[str, Baseline] = Field(description="The plan's, but without its pins.")
    vendor_name: str | None = None
    vendor: VendorBaseline | None = None
    built_in_system: bool
    illustrative: bool
    guessed_shapes: dict[str, str] = Field(description="Of inputs that have unbound dimensions.")
    npu_cache_bytes: int | None = None
    overlap_note: str | None = None
    deploy_suffix: str
    loader: str | None = Field(default=None, description="What loads the deployable file.")
    not_deployable: str | None = None
    bases: list[Basis] = Field(description="Devices and operations refer to them by position.")
    devices: list[DeviceView]
    graphs: list[GraphView]
    operations: list[OperationView]
    on_host: list[HostGroup]

    def to_dict(self) -> dict[str, Any]:
        # A large model has thousands of operations, and most of their fields are empty.
        document = self.model_dump(mode="json", exclude_defaults=True, exclude={"plan"})
        return {"plan": self.plan.to_dict(), **document}


@collecting_rarely()
def view_in(context: PlanningContext, plan: Plan, *, ask_vendor: bool = True) -> View:
    """Without `ask_vendor`, its placement is left out where that would take a compilation."""
    system, explanation = context.system, explain_with_movable_pins(context, plan)
    graphs, bases = dict(_graphs(context.graph, ())), BasisTable(context)
    numbers = {path: number for number, path in enumerate(graphs)}
    devices = device_views(context, plan, bases)
    operations = [_operation(each, graphs, numbers, bases) for each in explanation.operations]
    has_vendor = ask_vendor or not must_ask_vendor(context)
    caches = (getattr(driver, "cache_bytes", None) for driver in system.drivers)
    spec = read_system(system.document) if system.document else None
    obstacle = why_not_deployable(context, plan)
    return View(
        plan=plan,
        hops_us=sum(
            (step.estimate.launch_us + step.estimate.transfer_us) * runs
            for step, runs in costed_steps(plan)
        ),
        baselines=unpinned_baselines(context, plan),
        vendor_name=vendor_name(context),
        vendor=vendor_baseline_in(context, plan) if has_vendor else None,
        built_in_system=system.name in built_in_systems(),
        illustrative=spec is not None and system_kind(spec) == "illustrative",
        guessed_shapes=_guessed_shapes(context.graph),
        npu_cache_bytes=next(filter(None, caches), None),
        overlap_note=overlap_note(plan),
        deploy_suffix=format_of(context.graph).suffix,
        loader=None if obstacle else what_loads(context, plan),
        not_deployable=obstacle,
        bases=list(bases.numbers),
        devices=devices,
        graphs=[
            GraphView(
                operation=path[-1][0] if path else None,
                attribute=path[-1][1] if path else None,
                tensors=[_tensor(operand) for operand in graph.operands.values()],
            )
            for path, graph in graphs.items()
        ],
        operations=operations,
        on_host=explanation.on_host,
    )


def _guessed_shapes(graph: Graph) -> dict[str, str]:
    inputs = (graph.operands[name] for name in graph.inputs if name not in graph.ranges)
    return {
        each.name: format_shape(each.estimated_shape)
        for each in inputs
        if each.kind == "tensor" and each.static_shape is None
    }


def _graphs(graph: Graph, path: Path) -> Iterator[tuple[Path, Graph]]:
    yield path, graph
    for op in graph.operations:
        for attribute, body in op.bodies.items():
            yield from _graphs(body, (*path, (op.name, attribute)))


def _tensor(operand: Operand) -> TensorView:
    is_tensor = operand.kind == "tensor"
    return TensorView(
        name=operand.name,
        dtype=operand.dtype or "unknown",
        shape=format_shape(operand.shape) if is_tensor else operand.kind.replace("_", " "),
        bytes=operand.estimated_bytes,
        constant=operand.constant,
        assumed=operand.static_shape is None,
    )


def _operation(
    reason: OperationReason, graphs: dict[Path, Graph], numbers: dict[Path, int], bases: BasisTable
) -> OperationView:
    path = tuple((body.operation, body.attribute) for body in reason.within)
    op = None if reason.device is None else graphs[path].by_name[reason.name]
    return OperationView(
        **reason.model_dump(exclude={"within", "alternatives"}),
        graph=numbers[path],
        basis=bases.of(op, graphs[path], reason.device) if op and reason.device else None,
        inputs=list(op.reads) if op else [],
        outputs=list(op.writes) if op else [],
        alternatives=[
            AlternativeView(
                device=other.device,
                verdict=other.verdict,
                reasons=list(dict.fromkeys([other.reason, *(r.reason for r in other.refusals)])),
            )
            for other in reason.alternatives
        ],
    )
