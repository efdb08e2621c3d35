"""The immutable graph that every stage shares. It knows no file format."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Protocol

from partitioner.graph.dtypes import BITS, Array, fills_whole_bytes, is_float, numpy_dtype
from partitioner.graph.ordering import in_runnable_order as in_runnable_order
from partitioner.graph.ranges import Varying

Dim = int | str | None
Shape = tuple[Dim, ...]
Kind = Literal["tensor", "sequence", "optional", "optional_sequence", "map"]

# How a frozen dataclass sets the fields that it derives.
_set = object.__setattr__
_NUMBERS = float, int
_BEYOND_ANY_LIMIT = 2**256


class Weights(Protocol):
    """A constant's values, which may stay in a file until they are asked for."""

    @property
    def digest(self) -> str: ...

    def array(self) -> Array: ...

    def __hash__(self) -> int: ...


@dataclass(frozen=True, slots=True)
class Operand:
    name: str
    dtype: str | None = None
    # What is certain. None when even the rank is unknown.
    shape: Shape | None = None
    constant: bool = False
    # None for a constant of which only the size is given.
    data: Weights | None = None
    kind: Kind = "tensor"
    # What estimates use where `shape` is not static. Nothing may rely on it for a result.
    assumed_shape: tuple[int, ...] | None = None
    # The assumed shape follows from the user's hints alone, and so earns a place in the pool.
    hinted: bool = False
    # Its kernel gives another shape than the format's own inference would.
    defies_inference: bool = False
    # The format's own record of a type that the fields above cannot express.
    native: Any = field(default=None, compare=False, repr=False)
    # With every input at the top of its range, where that differs from the estimated shape.
    widest_shape: tuple[int, ...] | None = None
    # These follow from the rest. Every stage asks for them, so they are worked out once.
    static_shape: tuple[int, ...] | None = field(init=False, compare=False, repr=False)
    # Exact when the shape is static.
    estimated_bytes: int = field(init=False, compare=False, repr=False)
    largest_bytes: int = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        static = self.shape if self.kind == "tensor" else None
        for dim in static or ():
            if not isinstance(dim, int):
                static = None
        _set(self, "static_shape", static)
        size = _bytes(self.estimated_shape, self.dtype)
        _set(self, "estimated_bytes", size)
        if self.widest_shape is not None:
            size = _bytes(self.widest_shape, self.dtype)
        _set(self, "largest_bytes", size)

    @property
    def estimated_shape(self) -> tuple[int, ...]:
        static = self.static_shape
        return static if static is not None else self.assumed_shape or ()

    @property
    def largest_shape(self) -> tuple[int, ...]:
        """What support and memory go by. Costs go by the estimated shape."""
        return self.estimated_shape if self.widest_shape is None else self.widest_shape

    @property
    def array_type(self) -> tuple[tuple[int, ...], Any] | None:
        """Its shape and numpy dtype, if an array for it can be made before it is computed."""
        shape = self.static_shape
        if shape is None or not fills_whole_bytes(self.dtype):
            return None
        return shape, numpy_dtype(str(self.dtype))

    @property
    def poolable(self) -> bool:
        return fills_whole_bytes(self.dtype) and (self.hinted or self.static_shape is not None)


def _bytes(shape: Sequence[int], dtype: str | None) -> int:
    """Nothing has checked the operand yet, and an unbounded product takes quadratic time."""
    count = 1
    for dim in shape:
        count *= dim
        if abs(count) > _BEYOND_ANY_LIMIT:
            count = _BEYOND_ANY_LIMIT
    return -(-count * BITS.get(dtype or "", 32) // 8)


@dataclass(frozen=True, slots=True)
class Group:
    """Operations that are placed as one, named after one of them.

    With a `dtype` they are DequantizeLinear → operation → QuantizeLinear. Without one they share
    state, or a tensor that cannot leave a step.
    """

    name: str
    dtype: str | None = None

    def __str__(self) -> str:
        return f"the {'quantised ' if self.dtype else ''}group of {self.name!r}"


@dataclass(frozen=True, slots=True)
class Operation:
    name: str
    # As the graph's format names it. In ONNX's, another domain's is `domain:Type`.
    type: str
    # "" stands for an omitted input or output.
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    # Numbers, text and lists of them.
    attributes: Mapping[str, Any] = field(default_factory=dict)
    bodies: Mapping[str, Graph] = field(default_factory=dict)
    # Operands of the enclosing graph that the bodies read. All their constants are among them.
    captures: tuple[str, ...] = ()
    pin: str | None = None
    cost_us: float | Mapping[str, float] | None = None
    # No standard runtime knows the type: only a device that names it may take it.
    vendor: bool = False
    group: Group | None = None
    # The format's own record of the operation, for writing it back exactly.
    native: Any = field(default=None, compare=False, repr=False)
    # The position of the first input that holds data, not a condition or a shape.
    leading_input: int = field(default=0, compare=False, repr=False)
    # The nearest of ONNX's types, to which it answers too in a system file.
    alias: str = field(default="", compare=False, repr=False)
    # Why the format's engine cannot compute it. It can still be planned and exported.
    engine_refusal: str | None = field(default=None, compare=False, repr=False)
    # Every operand read, once each, captures included, and every one written.
    reads: tuple[str, ...] = field(init=False, compare=False, repr=False)
    writes: tuple[str, ...] = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        reads, writes = self.inputs + self.captures, self.outputs
        if "" in reads or (len(reads) > 1 and len(set(reads)) < len(reads)):
            reads = tuple(dict.fromkeys(filter(None, reads)))
        _set(self, "reads", reads)
        _set(self, "writes", tuple(filter(None, writes)) if "" in writes else writes)

    def type_among(self, types: Collection[str]) -> str:
        """The name under which a system file lists it. Its own outranks its alias."""
        return self.alias if self.alias in types and self.type not in types else self.type

    @property
    def in_quantised_group(self) -> bool:
        return self.group is not None and self.group.dtype is not None

    @property
    def leading_operand(self) -> str:
        """The operand whose dtype decides the performance class."""
        if self.leading_input < len(self.inputs) and self.inputs[self.leading_input]:
            return self.inputs[self.leading_input]
        return next(filter(None, self.inputs[self.leading_input :] + self.outputs))


@dataclass(frozen=True, slots=True)
class StateLink:
    """An output that is the next run's input."""

    input: str
    output: str
    # Its readers and its writer are placed as one, and their device keeps it. If not, it goes
    # through the host's memory like any input and output.
    resident: bool = False
    # One buffer serves as both. If not, there are two, which change roles after each run.
    in_place: bool = False


@dataclass(frozen=True)
class Graph:
    name: str
    operands: Mapping[str, Operand] = field(repr=False)
    # In a runnable order.
    operations: tuple[Operation, ...] = field(repr=False)
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    # Operator set versions by domain; "" is ONNX's own.
    opsets: Mapping[str, int] = field(default_factory=dict)
    sha256: str = ""
    # Of a body: the last of its inputs, which come from the enclosing graph by name.
    captured: tuple[str, ...] = ()
    # Of a sub-model: the constants that the rest of the model reads too.
    shared_constants: frozenset[str] = field(default=frozenset(), repr=False)
    # Every operation has a cost and every operand is declared: plan it exactly as written.
    priced: bool = False
    # What specialising did: operations computed ahead, dropped as unused, and copied.
    folded: tuple[str, ...] = field(default=(), repr=False)
    dropped: tuple[str, ...] = field(default=(), repr=False)
    copies: tuple[str, ...] = field(default=(), repr=False)
    assumptions: tuple[str, ...] = field(default=(), repr=False)
    hints: Mapping[str, tuple[int, ...]] = field(default_factory=dict, repr=False)
    # What else the format needs to write a part of this graph back.
    native: Any = field(default=None, compare=False, repr=False)
    # The model's own keys and values, such as a recogniser's characters.
    metadata: Mapping[str, str] = field(default_factory=dict, repr=False)
    # The constants that the file lists as inputs too, each as it is declared there.
    overridable: Mapping[str, Operand] = field(default_factory=dict, repr=False)
    # For those that were made inputs: the value to take when the caller gives none.
    defaults: Mapping[str, Weights] = field(default_factory=dict, repr=False)
    # Whose operators these are.
    format: str = "onnx"
    # Of a file with several entry points: which one this is, and all of them by name.
    signature: str | None = None
    signatures: Mapping[str, Graph] = field(default_factory=dict, compare=False, repr=False)
    # The paths of the other files that its weights are in.
    data_files: tuple[str, ...] = field(default=(), compare=False, repr=False)
    # By input, then axis: the dimensions that were planned as a range or a list of sizes.
    ranges: Mapping[str, Mapping[int, Varying]] = field(default_factory=dict, repr=False)
    state: tuple[StateLink, ...] = field(default=(), repr=False)
    # Of a language model that was loaded from its folder: the most tokens that it attends to.
    context_limit: int | None = field(default=None, repr=False)

    @property
    def input_shapes(self) -> dict[str, Shape | None]:
        """As planned, with ranges and lists written out. Specialising takes them back."""
        shapes = {name: self.operands[name].shape for name in self.inputs}
        for name, varying in self.ranges.items():
            dims = enumerate(shapes[name] or ())
            shapes[name] = tuple(str(varying[at]) if at in varying else dim for at, dim in dims)
        return shapes

    @cached_property
    def resident(self) -> Mapping[str, StateLink]:
        """The state that devices keep, by the name of its input and of its output."""
        return {n: link for link in self.state if link.resident for n in (link.input, link.output)}

    def state_bytes(self, link: StateLink) -> int:
        """What one session keeps for it."""
        largest = max(self.operands[name].largest_bytes for name in (link.input, link.output))
        return largest if link.in_place else 2 * largest

    @property
    def parameters(self) -> tuple[str, ...]:
        return self.inputs[: len(self.inputs) - len(self.captured)]

    @property
    def constant_bytes(self) -> int:
        return sum(o.estimated_bytes for o in self.operands.values() if o.constant)

    @cached_property
    def has_constants(self) -> bool:
        return any(operand.constant for operand in self.operands.values())

    @cached_property
    def by_name(self) -> Mapping[str, Operation]:
        return {op.name: op for op in self.operations}

    @cached_property
    def producers(self) -> Mapping[str, Operation]:
        return {name: op for op in self.operations for name in op.outputs if name}

    @cached_property
    def consumers(self) -> Mapping[str, Sequence[Operation]]:
        """Operands that nothing reads are absent."""
        readers: dict[str, list[Operation]] = {}
        for op in self.operations:
            for name in op.reads:
                readers.setdefault(name, []).append(op)
        return readers

    @cached_property
    def first_alike(self) -> Sequence[int]:
        """By operation: the position of the first of the same type and performance class.

        What depends on those alone need be worked out only for these few.
        """
        floats = {name for name, operand in self.operands.items() if is_float(operand.dtype)}
        first: dict[tuple[object, ...], int] = {}
        return [
            first.setdefault(
                (op.type, op.alias, op.vendor, op.in_quantised_group, op.leading_operand in floats),
                position,
            )
            for position, op in enumerate(self.operations)
        ]

    @cached_property
    def costs_by_device(self) -> Mapping[int, Mapping[str, float]]:
        """By position: the `cost_us` of the operations that state it for each device."""
        return {
            position: op.cost_us
            for position, op in enumerate(self.operations)
            if op.cost_us is not None and not isinstance(op.cost_us, _NUMBERS)
        }

    @cached_property
    def host_times(self) -> dict[str, Sequence[float]]:
        """By host, then position. The cost model fills it, and so estimates each graph once."""
        return {}

    def part(
        self, operations: Iterable[str], inputs: Sequence[str], outputs: Sequence[str]
    ) -> Graph:
        """The sub-model of these operations, with the constants that they read."""
        chosen = tuple(self.by_name[name] for name in operations)
        used = [*inputs, *(name for op in chosen for name in op.reads + op.writes), *outputs]
        read_here = Counter(name for op in chosen for name in op.reads)
        return replace(
            self,
            captured=(),
            defaults={},
            signatures={},
            ranges={},
            state=(),
            shared_constants=frozenset(
                name
                for name, count in read_here.items()
                if self.operands[name].constant and count < len(self.consumers[name])
            ),
            operands={name: self.operands[name] for name in used},
            operations=chosen,
            inputs=tuple(inputs),
            outputs=tuple(outputs),
        )

    def segment(self, operations: Sequence[str]) -> Graph:
        """Like `part`, taking and giving whatever crosses the boundary of these operations."""
        inside = set(operations)
        chosen = [self.by_name[name] for name in operations]
        written = dict.fromkeys(name for op in chosen for name in op.writes)
        read = dict.fromkeys(name for op in chosen for name in op.reads if name not in written)
        inputs = [name for name in read if not self.operands[name].constant]
        outputs = [
            name
            for name in written
            if name in self.outputs
            or any(op.name not in inside for op in self.consumers.get(name, ()))
        ]
        return self.part(operations, inputs, outputs)


def format_shape(shape: Sequence[Dim | Varying] | None) -> str:
    if shape is None:
        return "[unknown rank]"
    return "[" + ", ".join("?" if dim is None else str(dim) for dim in shape) + "]"
