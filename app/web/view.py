"""Everything that the page and the report show of a plan, as one document."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from pydantic import Field

from partitioner.analysis import explain_in
from partitioner.collector import collecting_rarely
from partitioner.formats import DEFAULT_LIMITS
from partitioner.graph import format_shape
from partitioner.plan import Record
from partitioner.planning import PlanningContext

from .. import Graph, ModelLimits, Plan, System
from ..types import HostGroup, Operand, OperationReason, PlanStep, Status, Verdict

# The bodies around a graph, outermost first: an operation's name, and its attribute.
Path = tuple[tuple[str, str], ...]


class DeviceView(Record):
    name: str
    simulated: bool
    operations: int
    time_us: float = Field(description="Estimated, with its part of nested plans.")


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
    group: str | None = None
    inputs: list[str] = []
    outputs: list[str] = []
    alternatives: list[AlternativeView] = []


class View(Record):
    """Only the modules of the same release read it, so it may change in any release."""

    plan: Plan
    hops_us: float = Field(description="Launches and transfers, those of nested plans included.")
    devices: list[DeviceView]
    graphs: list[GraphView]
    operations: list[OperationView]
    on_host: list[HostGroup]

    def to_dict(self) -> dict[str, Any]:
        # A large model has thousands of operations, and most of their fields are empty.
        document = self.model_dump(mode="json", exclude_defaults=True, exclude={"plan"})
        return {"plan": self.plan.to_dict(), **document}


def view_of(model: Graph, system: System, plan: Plan, limits: ModelLimits = DEFAULT_LIMITS) -> View:
    return view_in(PlanningContext.reopen(plan, model, system, limits), plan)


@collecting_rarely()
def view_in(context: PlanningContext, plan: Plan) -> View:
    explanation = explain_in(context, plan)
    system, graphs = context.system, dict(_graphs(context.graph, ()))
    numbers = {path: number for number, path in enumerate(graphs)}
    counts, costed = Counter(plan.placement.values()), list(_costed_steps(plan))
    return View(
        plan=plan,
        hops_us=sum((s.estimate.launch_us + s.estimate.transfer_us) * runs for s, runs in costed),
        devices=[
            DeviceView(
                name=driver.name,
                simulated=driver.simulated,
                operations=counts[driver.name],
                time_us=sum(
                    s.estimate.time_us * runs for s, runs in costed if s.device == driver.name
                ),
            )
            for driver in system.drivers
        ],
        graphs=[
            GraphView(
                operation=path[-1][0] if path else None,
                attribute=path[-1][1] if path else None,
                tensors=[_tensor(operand) for operand in graph.operands.values()],
            )
            for path, graph in graphs.items()
        ],
        operations=[_operation(each, graphs, numbers) for each in explanation.operations],
        on_host=explanation.on_host,
    )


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
    reason: OperationReason, graphs: dict[Path, Graph], numbers: dict[Path, int]
) -> OperationView:
    path = tuple((body.operation, body.attribute) for body in reason.within)
    op = None if reason.device is None else graphs[path].by_name[reason.name]
    return OperationView(
        **reason.model_dump(exclude={"within", "alternatives"}),
        graph=numbers[path],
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


def _costed_steps(plan: Plan, runs: float = 1.0) -> Iterator[tuple[PlanStep, float]]:
    """The steps that make up the estimate, each with how often it runs.

    A step with nested plans costs a multiple of the dearest of them.
    """
    for step in plan.steps:
        dearest = max((step.bodies or {}).values(), key=lambda body: body.cost, default=None)
        if dearest and dearest.estimate.latency_us:
            trips = step.estimate.time_us / dearest.estimate.latency_us
            yield from _costed_steps(dearest, runs * trips)
        else:
            yield step, runs
