"""The placement that the vendor's own tools would make: what a plan has to beat."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from pydantic import Field

from partitioner.costs.compiler import compiler_of
from partitioner.driver import Driver, PrepareOptions, System
from partitioner.errors import DeviceFailed, NoPlan
from partitioner.exporting.stock.own_placement import at_inputs_of, own_placement
from partitioner.exporting.stock.provider import CPU_PROVIDER, RunsInOnnxRuntime, StockProvider
from partitioner.exporting.stock.sessions import Interrupted
from partitioner.formats import DEFAULT_LIMITS, ModelLimits, format_of
from partitioner.graph import Graph
from partitioner.graph.rewriting import nested_graphs, nested_operations
from partitioner.plan import Baseline, Plan
from partitioner.plan.refusals import Refused
from partitioner.planning.basis import Bases, Basis
from partitioner.planning.context import PlanningContext
from partitioner.planning.control_flow.scope import build_scope
from partitioner.planning.planner import solve
from partitioner.planning.unpinned import unpinned_baselines, without_pins


class VendorBaseline(Baseline):
    """Priced by the plan's own cost model, at its shapes, and without its pins."""

    name: str = Field(description="Such as `Vela's own placement`.")
    float16: bool = Field(
        default=False, description="It computes float32 as float16, which the plan may not."
    )
    bases: list[Basis] = Field(default=[], description="What its times rest on.")

    def to_dict(self) -> dict[str, object]:
        return self.model_dump(mode="json", exclude_none=True)


def vendor_baseline(
    model: Graph, system: System, plan: Plan, *, limits: ModelLimits = DEFAULT_LIMITS
) -> VendorBaseline | None:
    """What Vela, or ONNX Runtime with the system's providers, would do with the model by itself.

    None if no one such tool drives all the system's devices. Asking may take a compilation.
    """
    return vendor_baseline_in(PlanningContext.reopen(plan, model, system, limits), plan)


def vendor_name(context: PlanningContext) -> str | None:
    system, graph = context.system, context.graph
    if compiler := compiler_of(system, graph):
        is_alone = len(system.drivers) == 2
        return f"{compiler.compiler.split()[0]}'s own placement" if is_alone else None
    names = [each.name for each in _providers(context, context.prepare_options).values()]
    short = " and ".join(name.removesuffix("ExecutionProvider") for name in names[:-1])
    return f"ONNX Runtime's own placement with {short}" if short else None


def vendor_baseline_in(context: PlanningContext, plan: Plan) -> VendorBaseline | None:
    if (name := vendor_name(context)) is None:
        return None
    if compiler_of(context.system, context.graph):
        # The compiler takes all that it can.
        return VendorBaseline(name=name, **dict(unpinned_baselines(context, plan)["priority"]))
    try:
        return _onnxruntimes(name, without_pins(context) or context, plan)
    except Interrupted:
        raise
    except DeviceFailed as cause:
        return VendorBaseline(name=name, feasible=False, reason=f"the model does not open: {cause}")
    except NoPlan as cause:
        return VendorBaseline(name=name, feasible=False, reason=str(cause))


def no_vendor(plan: Plan) -> str:
    return (
        f"no vendor's tool places {plan.model.name} on {plan.system.name}. Vela does for a TFLite "
        "model and an Ethos-U, and ONNX Runtime where each accelerator is one of its providers"
    )


def must_ask_vendor(context: PlanningContext) -> bool:
    """Whether `vendor_baseline_in` needs a compilation that planning has not made."""
    if compiler_of(context.system, context.graph) or not vendor_name(context):
        return False
    return _taker_of_all(without_pins(context) or context) is None


def _providers(context: PlanningContext, options: PrepareOptions) -> dict[str, StockProvider]:
    """By device, the host's last. Empty unless one session can stand for the whole system."""
    system, graph = context.system, context.graph
    found = {
        driver.name: driver.stock_provider(options)
        for driver in system.drivers
        if driver.name != system.host and isinstance(driver, RunsInOnnxRuntime)
    }
    distinct = {each.name for each in found.values()} - {CPU_PROVIDER}
    is_a_session = (
        format_of(graph).engine == "onnxruntime"
        and graph.operations
        and getattr(system.driver(system.host), "uses_engines", False)
        and len(distinct) == len(system.drivers) - 1
    )
    return found | {system.host: StockProvider()} if is_a_session else {}


def _taker_of_all(context: PlanningContext) -> str | None:
    """The first provider, if it has told the planner that it takes the whole model."""
    device, provider = next(iter(_providers(context, context.prepare_options).items()))
    refused = context.ask(context.system.driver(device), context.graph, context.prepare_options)
    return None if refused or provider.absent else device


def _onnxruntimes(name: str, context: PlanningContext, plan: Plan) -> VendorBaseline:
    if context.static_devices and not context.system.measurements:
        # Any tool can be given a file for each listed size, so that alone is no gain.
        operands = context.graph.operands
        context = context.at_shapes({n: operands[n].estimated_shape for n in context.graph.inputs})
    context = context.with_state_untied() or context
    system, graph = context.system, context.graph
    # Such a device narrows float32 whether or not the caller has allowed it.
    narrowing = [device for device in system.device_names if _lacks_float32(system, device)]
    relaxed = context.options.relaxed or (bool(narrowing) and not system.measurements)
    if device := _taker_of_all(context):
        placement = {op.name: device for op in nested_operations(graph)}
    else:
        providers = _providers(context, PrepareOptions(context.options.objective, relaxed))
        if reason := _why_it_cannot_be_asked(context.model, providers):
            return VendorBaseline(name=name, feasible=False, reason=reason)
        placement = own_placement(at_inputs_of(context.model, graph), graph, providers)
    theirs = _held_to(context, placement, relaxed)
    placed = [(op, each) for each in nested_graphs(graph) for op in each.operations]
    float16 = not context.options.relaxed and any(
        placement[op.name] in narrowing
        and not op.in_quantised_group
        and each.operands[op.leading_operand].dtype == "float32"
        for op, each in placed
    )
    is_same = all(placement.get(op, own) == own for op, own in plan.placement.items())
    if plan.strategy == "search" and is_same:
        cost, steps, estimate = plan.cost, len(plan.steps), plan.estimate
    else:
        found = solve(build_scope(theirs), theirs.options, with_baselines=False)
        cost, steps, estimate = found.cost, len(found.priced.steps), found.priced.estimate
    return VendorBaseline(
        name=name,
        feasible=True,
        cost=cost,
        steps=steps,
        estimate=estimate,
        float16=float16,
        bases=_bases(theirs, placement),
    )


def _lacks_float32(system: System, device: str) -> bool:
    performance = system.performance(device)
    classes = {*(performance.speed or ()), *(performance.classes or ())}
    return "relaxed" in classes and "float32" not in classes


def _why_it_cannot_be_asked(graph: Graph, providers: Mapping[str, StockProvider]) -> str | None:
    operands = (operand for each in nested_graphs(graph) for operand in each.operands.values())
    if any(operand.constant and operand.data is None for operand in operands):
        return "ONNX Runtime cannot be asked about a model without its weights"
    return next((each.absent for each in providers.values() if each.absent), None)


def _held_to(
    context: PlanningContext, placement: Mapping[str, str], relaxed: bool
) -> PlanningContext:
    """For finding that placement's best steps, even if it has what we would keep from a device."""

    def is_whole(names: list[str]) -> bool:
        return len({placement[name] for name in names}) == 1

    pins = {
        op.name: placement[op.name]
        for op in nested_operations(context.graph)
        if is_whole([op.name, *(o.name for b in op.bodies.values() for o in nested_operations(b))])
    }

    def refuses_nothing(driver: Driver, graph: Graph, options: PrepareOptions) -> Refused:
        return {}

    options = replace(
        context.unconstrained().options, strategy="search", pins=pins, relaxed=relaxed
    )
    return replace(context, options=options, ask=refuses_nothing, refused_in_steps={})


def _bases(context: PlanningContext, placement: Mapping[str, str]) -> list[Basis]:
    found: list[Basis] = []
    for graph in nested_graphs(context.graph):
        bases = {device: Bases(context, graph, device) for device in context.system.device_names}
        found += (bases[placement[op.name]].of(op) for op in graph.operations)
        for device in dict.fromkeys(placement[op.name] for op in graph.operations):
            performance = context.system.performance(device)
            found += [bases[device].of_launch()] * bool(performance.launch_us)
            found += [bases[device].of_transfer()] * bool(performance.transfer_gb_s)
    return list(dict.fromkeys(found))
