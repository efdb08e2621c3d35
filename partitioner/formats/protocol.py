"""What the rest of hetplan may ask about a model, whichever format it came in."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from mmap import mmap
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from partitioner.driver import Value
from partitioner.errors import InvalidModel
from partitioner.formats.limits import ModelLimits
from partitioner.formats.recorded import Recorded
from partitioner.formats.weights import WeightFile, WeightStore
from partitioner.graph import Graph, Operand, Operation

# For a loop whose model does not say how often it runs.
ASSUMED_TRIPS = 8

Content = bytes | mmap
Hints = Mapping[str, tuple[int, ...]]
ControlFlow = Literal["branch", "loop"]
WorkKind = Literal["convolution", "depthwise", "matmul", "other"]
# Runs the named body on these inputs, and gives its outputs by position.
RunBody = Callable[[str, Mapping[str, Value]], list[Value]]
# From a file's content and name.
ReadStep = Callable[[bytes, str], Graph]


@dataclass(frozen=True)
class ModelFile:
    # Valid only while the model is being read.
    content: Content
    # The caller's name for the model, or the file's.
    name: str | None = None
    # Only a model that has a path may refer to other files.
    path: Path | None = None
    # Given for a large file, in which the weights should stay.
    file: WeightFile | None = None


class Workload(NamedTuple):
    # A multiply-add counts as two.
    flops: int
    bytes_moved: int
    # Devices differ most in how fast they do each of these.
    kind: WorkKind = "other"
    # It picks its bytes from here and there, which is far slower than streaming them.
    reorders: bool = False
    # Of a convolution in groups, which is of the kind `depthwise`: the input channels in each.
    group_width: int = 1


@dataclass(frozen=True)
class Quantisation:
    """The operators between floats and integers, for a format that spells those steps out."""

    # By the type that quantises: the one that undoes it.
    dequantizers: Mapping[str, str] = field(default_factory=dict)
    # By type: the input that is a bias.
    bias_positions: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class DecoderLayout:
    """What a language model's inputs and outputs mean."""

    tokens: str
    mask: str | None
    positions: str | None
    logits: str
    # By input, for a batch of one. None stands for the number of tokens.
    caches: Mapping[str, tuple[int | None, ...]]
    # A cache may have its full length from the start, and each token is written at its position.
    # Tokens that pad a prompt on the right then harm nothing, and are overwritten.
    has_fixed_cache: bool
    # Only the number of the mask's ones matters, so that zeros may follow them.
    ignores_mask_length: bool


class Format(Protocol):
    """The only code that knows an encoding, or what an operator's name means."""

    # The driver that computes it on the processor, for the host and for simulated devices. It must
    # be thread-safe, and take the option `threads`.
    engine: str
    # Of a step's file, with its dot.
    suffix: str
    quantisation: Quantisation
    # Whether an application links its own operators into the engine, so that the host takes a
    # vendor's operation without naming it.
    host_takes_vendor_operations: bool = False

    def sniff(self, head: bytes) -> bool:
        """Whether a file that starts with these bytes is for this format to read."""

    def read(self, source: ModelFile, limits: ModelLimits) -> Graph:
        """The graph and its bodies name the format of their operators. Raises InvalidModel."""

    def specialise(
        self, graph: Graph, hints: Hints, limits: ModelLimits, recorded: Recorded
    ) -> Graph:
        """Given the inputs' shapes, infer the rest, fold, and assume the sizes left unknown.

        What `recorded` has placed must stay, and what it has folded must go. A hint may name no
        operand. Raises InvalidModel.
        """

    def write_step(self, sub_model: Graph, path: Path, store: WeightStore) -> None:
        """As a file that a stock runtime opens. Weights may go to `store`, in the same folder."""

    def step_reader(self, weights: Mapping[str, WeightFile], limits: ModelLimits) -> ReadStep:
        """For one bundle's steps, whose weights may lie in these files and nowhere else."""

    def digest(self, sub_model: Graph) -> str:
        """Equal exactly when preparing gives the same thing."""

    def is_stateful(self, sub_model: Graph) -> bool:
        """Whether a run changes the prepared step, so that two models must not share it."""

    def has_variables(self, graph: Graph) -> bool:
        """Whether what one run leaves in a prepared step decides the next run's results."""
        return False

    def overwrites(self, op: Operation, source: str, target: str) -> bool:
        """Whether the engine's kernel may be given one buffer for this input and this output.

        It then only sets some elements, so that running it twice is the same as running it once.
        """
        return False

    def decoder_layout(self, graph: Graph, limits: ModelLimits) -> DecoderLayout:
        """Raises InvalidModel, with the reason, if tokens cannot be generated with the model."""
        raise InvalidModel(f"{graph.name} is no ONNX decoder, and so cannot generate tokens")

    def can_cross(self, operand: Operand) -> bool:
        """Whether a step can give it out. Specialising groups the operations around the others."""
        return True

    def is_random(self, graph: Graph) -> bool:
        """Whether two runs on the same inputs may differ."""

    def is_quantised(self, graph: Graph) -> bool:
        """Whether it rounds floats to integers on the way, so that results move by whole steps."""

    def rounded_to_float16(self, sub_model: Graph) -> Graph:
        """Rewritten to lose what a device that stores float32 as float16 would lose."""

    def knows(self, op_type: str) -> bool:
        """Whether a system file may name this type without it being a vendor's."""

    def default_attribute(self, op: Operation, name: str, graph: Graph) -> Any:
        """What holds where the operation leaves the attribute out. None if nothing does."""

    def work(self, op: Operation, graph: Graph) -> Workload:
        """Of an operation without bodies, at its estimated shapes."""

    def is_fused(self, op: Operation, graph: Graph) -> bool:
        """Whether runtimes do it within the kernel before it, as they do a Relu after a Conv."""
        return False

    def control_flow(self, op: Operation) -> ControlFlow | None:
        """None unless the operation has bodies that may get plans of their own."""

    def trip_count(self, op: Operation, graph: Graph) -> tuple[int, str | None]:
        """How often an operation with bodies runs one, and the assumption behind that, if any."""

    def run_control_flow(
        self, op: Operation, value_of: Callable[[str], Value], run_body: RunBody
    ) -> dict[str, Value]:
        """Drive a branch or a loop, and give its outputs by name."""
