"""Which provider stands for each of a plan's devices, and which steps it has compiled."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from partitioner.driver import PrepareOptions, System
from partitioner.driver_lock import entered
from partitioner.errors import DeviceFailed, InvalidInput, NotRunnable
from partitioner.exporting.stock.body_constants import with_constants_apart
from partitioner.exporting.stock.provider import CPU_PROVIDER, RunsInOnnxRuntime, StockProvider
from partitioner.exporting.stock.sessions import Interrupted
from partitioner.formats.onnx.ep_context import Context, read_context, rebuilt
from partitioner.graph import Graph, Operation
from partitioner.graph.rewriting import misleads_inference
from partitioner.plan import Plan
from partitioner.plan.placed import placed

ANNOTATION = "layer_ann"
# These may find two of a context's inputs equal, or one constant. It then has too few to load.
_MERGING_OPTIMISERS = (
    *("CommonSubexpressionElimination", "ConstantFolding", "ConstantSharing", "CastElimination"),
    *("EliminateDropout", "EliminateIdentity", "EliminateSlice", "ExpandElimination"),
    *("NoopElimination", "TransposeOptimizer", "UnsqueezeElimination"),
)


@dataclass(frozen=True)
class Layout:
    # With each compiled step replaced by its context.
    graph: Graph
    # By device, in the order in which a session should be given them.
    providers: Mapping[str, StockProvider]
    # By step.
    contexts: Mapping[int, Context]
    # Each node's device, in bodies too.
    placement: Mapping[str, str]
    disabled_optimisers: Sequence[str]
    # The constants of which a body has a copy.
    copied: Sequence[str]

    @property
    def session_providers(self) -> list[StockProvider]:
        others = [each for each in self.providers.values() if each.name != CPU_PROVIDER]
        return [*others, StockProvider()]

    @property
    def is_annotated(self) -> bool:
        providers = self.session_providers
        return len(providers) > 1 and not any(each.needs_context for each in providers)

    @property
    def session_options(self) -> dict[str, str]:
        options = {}
        if self.is_annotated:
            rules = (f"{each.name}(={label(each)})" for each in self.session_providers)
            options["session.layer_assignment_settings"] = ";".join(rules)
        if disabled := ";".join(self.disabled_optimisers):
            options["optimization.disable_specified_optimizers"] = disabled
        return options

    def session(self) -> dict[str, Any]:
        """What an application needs to open the file."""
        providers = [
            {"name": each.name, "options": dict(each.options)}
            | ({"device_index": each.position} if each.position else {})
            for each in self.session_providers
        ]
        return {"providers": providers, "session_options": self.session_options}


def label(provider: StockProvider) -> str:
    """A device's own name could hold the characters that part the settings."""
    return provider.name.removesuffix("ExecutionProvider").lower()


def layouts(graph: Graph, system: System, plan: Plan, options: PrepareOptions) -> Iterator[Layout]:
    """To be tried in turn, until ONNX Runtime opens one."""
    providers = providers_of(system, plan, options)
    contexts: dict[int, Context] = {}
    for device, provider in providers.items():
        if provider.name != CPU_PROVIDER:
            contexts |= _compiled(graph, system, plan, options, device, provider)
    yield (first := _layout(graph, plan, providers, contexts))
    if contexts:
        yield replace(first, disabled_optimisers=_MERGING_OPTIMISERS)
    # OpenVINO's provider, for one, does not load the context that it writes for a CPU.
    needed = {at: c for at, c in contexts.items() if providers[plan.steps[at].device].needs_context}
    if len(needed) < len(contexts):
        yield _layout(graph, plan, providers, needed)


def _layout(
    graph: Graph,
    plan: Plan,
    providers: Mapping[str, StockProvider],
    contexts: Mapping[int, Context],
) -> Layout:
    operations: list[Operation] = []
    placement: dict[str, str] = {}
    for step in plan.steps:
        if context := contexts.get(step.index):
            operations += context.operations
            placement |= {op.name: step.device for op in context.operations}
        else:
            operations += map(graph.by_name.__getitem__, step.operations)
            placement |= {op.name: device for op, _, device in placed(graph, [step])}
    # Folding would take a Shape from what the runtime has wrongly inferred.
    disabled = ["ConstantFolding"] if misleads_inference(graph) else []
    provider_of = {name: providers[device].name for name, device in placement.items()}
    graph, copied = with_constants_apart(rebuilt(graph, operations), provider_of)
    # It would make one of small copies again.
    disabled += ["ConstantSharing"] if copied else []
    return Layout(graph, providers, contexts, placement, disabled, copied)


def providers_of(system: System, plan: Plan, options: PrepareOptions) -> dict[str, StockProvider]:
    """By device in use. Raises UserError unless one session can stand for them all."""
    used = set(plan.placement.values())
    providers: dict[str, StockProvider] = {}
    for driver in (each for each in system.drivers if each.name in used):
        if isinstance(driver, RunsInOnnxRuntime):
            provider = driver.stock_provider(options)
        elif driver.name == system.host and getattr(driver, "uses_engines", False):
            provider = StockProvider()
        else:
            what = "is simulated, so it" if driver.simulated else "has a driver of its own, so it"
            raise InvalidInput(
                f"the plan uses {driver.name}, which {what} has no provider in stock ONNX Runtime. "
                "Describe it with the driver `onnxruntime` and a `provider`, or export a bundle"
            )
        for other, own in providers.items():
            if own.name == provider.name != CPU_PROVIDER:
                raise InvalidInput(
                    f"{other} and {driver.name} are both {own.name}, and a session takes each "
                    "provider once. Plan with one of them, or export a bundle"
                )
        if provider.absent and provider.needs_context:
            raise NotRunnable(f"the steps of {driver.name} must be compiled, and {provider.absent}")
        providers[driver.name] = provider
    return providers


def _compiled(
    graph: Graph,
    system: System,
    plan: Plan,
    options: PrepareOptions,
    device: str,
    provider: StockProvider,
) -> dict[int, Context]:
    """All of the device's steps, or none: a provider that finds a context takes nothing else."""
    steps = [step for step in plan.steps if step.device == device]
    count = sum(step.device == device for each in plan.with_nested() for step in each.steps)
    # No provider loads a context that is within a body.
    if provider.absent or len(steps) < count:
        return {}
    driver, contexts = system.driver(device), {}
    assert isinstance(driver, RunsInOnnxRuntime)
    for step in steps:
        part = graph.part(step.operations, step.inputs, step.outputs)
        try:
            with entered(system.driver(device)):
                contexts[step.index] = read_context(driver.compiled_step(part, options), part)
        except Interrupted:
            raise
        except DeviceFailed as cause:
            if provider.needs_context:
                raise DeviceFailed(
                    f"{device} did not compile step {step.index}: {cause}"
                ) from cause
            return {}
    return contexts
