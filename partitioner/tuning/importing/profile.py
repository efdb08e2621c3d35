"""Another tool's times for one run of a model, whichever tool it was."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from partitioner.graph import Graph
from partitioner.tuning.cost_file import ImportSource

# The provider of whatever a runtime computes with its own kernels, on the processor.
CPU = "CPU"


@dataclass(frozen=True, slots=True)
class ProfileRow:
    # As the file has it.
    name: str
    us: float
    line: int | None = None
    # The execution provider or delegate that ran it, if the file says.
    provider: str | None = None
    # The operation that it names. Without one, `remark` may say why.
    operation: str | None = None
    remark: str = ""
    # The runtime put this kernel in place of one or more operations, `operation` among them.
    is_replacement: bool = False
    output_elements: int | None = None


@dataclass(frozen=True)
class Profile:
    source: ImportSource
    # In the order in which they ran.
    rows: Sequence[ProfileRow]
    # The likely cause, should no row name an operation.
    if_nothing_matches: str
    notes: Sequence[str] = ()
    # Whether the rows are all the kernels of a run of this very model, so that an operation
    # without a row ran within another's kernel or not at all.
    is_complete: bool = False


# Takes the model as loaded, and as specialised.
ReadProfile = Callable[[Graph, Graph], Profile]
