"""What a plan keeps on each device: constants, state, and its largest step's activations."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from partitioner.driver import Performance
from partitioner.graph import Graph, Operand, Operation
from partitioner.plan import DeviceMemory, PlanStep


@dataclass
class Holding:
    """What one device holds."""

    # The size of each, with all its copies. Those under one key are held once.
    constants: dict[Hashable, int] = field(default_factory=dict)
    state_bytes: int = 0
    activation_bytes: int = 0

    @classmethod
    def together(cls, holdings: Iterable[Holding]) -> Holding:
        """A device runs one step at a time, so only the largest step's activations count."""
        joint = cls()
        for each in holdings:
            joint.constants |= each.constants
            joint.state_bytes += each.state_bytes
            joint.activation_bytes = max(joint.activation_bytes, each.activation_bytes)
        return joint

    @property
    def constant_bytes(self) -> int:
        return sum(self.constants.values())

    @property
    def total_bytes(self) -> int:
        return self.constant_bytes + self.state_bytes + self.activation_bytes

    def excess(self, memory_bytes: int | None, capacity_bytes: int | None) -> int:
        """The most by which it is over one of these limits."""
        constants = self.constant_bytes
        total = constants + self.state_bytes + self.activation_bytes
        used = (constants, memory_bytes), (total, capacity_bytes)
        return max([0, *(size - limit for size, limit in used if limit is not None)])

    def record(self, limits: Performance) -> DeviceMemory:
        return DeviceMemory(
            constant_bytes=self.constant_bytes,
            state_bytes=self.state_bytes,
            activation_bytes=self.activation_bytes,
            total_bytes=self.total_bytes,
            memory_bytes=limits.memory_bytes,
            capacity_bytes=limits.capacity_bytes,
        )


def content_key(graph: Graph, constant: Operand) -> Hashable:
    """The same for equal constants, in any model. One without values equals only itself."""
    if constant.data is None:
        return graph.sha256, constant.name, constant.estimated_bytes
    return constant.dtype, constant.estimated_bytes, constant.data.digest


def holdings(
    steps: Sequence[PlanStep], graph: Graph, host: str, weight_copies: Mapping[str, int]
) -> dict[str, Holding]:
    """By device, with constants by name. Nested plans count too."""
    held: dict[str, Holding] = defaultdict(Holding)
    for step, home in steps_within(steps, graph):
        holding, copies = held[step.device], weight_copies.get(step.device, 1)
        holding.activation_bytes = max(holding.activation_bytes, step.peak_bytes)
        for name in step.operations if home.has_constants and not step.bodies else ():
            for operand in map(home.operands.__getitem__, home.by_name[name].reads):
                if operand.constant:
                    holding.constants[operand.name] = copies * operand.estimated_bytes
    written_on = {name: step.device for step in steps for name in step.model_outputs}
    for link in graph.state:
        keeper = written_on[link.output] if link.resident else host
        held[keeper].state_bytes += graph.state_bytes(link)
    return dict(held)


def steps_within(steps: Sequence[PlanStep], graph: Graph) -> Iterator[tuple[PlanStep, Graph]]:
    """Those of nested plans too, each with the graph that it is a part of."""
    for step in steps:
        yield step, graph
        for attribute, plan in (step.bodies or {}).items():
            yield from steps_within(plan.steps, graph.by_name[step.operations[0]].bodies[attribute])


def peak_bytes(
    graph: Graph,
    operations: Sequence[str],
    inputs: Sequence[str],
    outputs: Sequence[str],
    *,
    is_split: bool = False,
) -> int:
    """Inputs are live from the start to their last reader, and outputs until the end.

    The state that the step keeps is no activation. Split bodies count in their own steps.
    """
    ops = [graph.by_name[name] for name in operations]
    operands, resident = graph.operands, graph.resident
    kept = {name for op in ops for name in op.writes if name in resident} if resident else set()
    kept.update([resident[name].input for name in kept])
    # Backwards from the end: a tensor comes to life at its last use, and ends where it is written.
    sizes = {name: 0 if name in kept else operands[name].largest_bytes for name in outputs}
    live, peak = sum(sizes.values()), 0
    counted = set(inputs)
    for op in ops:
        counted.update(op.writes)
    for op in reversed(ops):
        for name in op.reads + op.writes:
            if name not in sizes and name in counted:
                size = sizes[name] = 0 if name in kept else operands[name].largest_bytes
                live += size
        peak = max(peak, live + body_bytes(op) if op.bodies and not is_split else live)
        for name in op.writes:
            live -= sizes[name]
    return peak


def body_bytes(op: Operation) -> int:
    """The most that the operations within its bodies have written and still need."""

    def within(body: Graph) -> int:
        return peak_bytes(body, list(body.by_name), (), ())

    return max(map(within, op.bodies.values()), default=0)


def memory_warnings(memory: Mapping[str, DeviceMemory], holder: str = "") -> list[str]:
    """A system that gives `capacity_bytes` too has said what the rest may take."""
    return [
        f"the {held.constant_bytes:,} bytes of constants{holder} on {device} fit its memory_bytes "
        f"of {held.memory_bytes:,}, but with {'state and ' * bool(held.state_bytes)}activations it "
        f"holds {held.total_bytes:,}. If that is all its memory, give it as capacity_bytes"
        for device, held in memory.items()
        if held.capacity_bytes is None
        and held.memory_bytes is not None
        and held.constant_bytes <= held.memory_bytes < held.total_bytes
    ]
