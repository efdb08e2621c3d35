"""What specialising one model may spend. It grows with the file, so a small one is soon done.

Work is counted and never timed, so that every machine arrives at the same graph.
"""

from __future__ import annotations

import sys

from partitioner.errors import TooLarge
from partitioner.formats.limits import ModelLimits
from partitioner.formats.onnx.passes.kernel_cost import KernelCost
from partitioner.graph import Graph
from partitioner.graph.rewriting import nested_graphs

# Each is an allowance for any model, and so much more for each byte of its stored constants.
_WORK = (3 * 10**9, 100)
_RESULT_BYTES = (1 << 30, 4)
_PEAK_BYTES = (1 << 30, 4)
# And for each operation that it spells out.
_VISITS = (8_000, 200)
# Asking the runtime about an operation, or reading a function for a call, counts as this many.
SESSION_VISITS, CALL_VISITS = 10, 5
# Shape arithmetic goes on when the work is spent: visits bound it.
_NEGLIGIBLE_WORK = 100_000


class FoldingBudget:
    def __init__(self, model: Graph, limits: ModelLimits, *, generous: bool = False) -> None:
        """A generous one grants any work, and as many bytes as the caller's limit allows."""

        def allowance(terms: tuple[int, int], size: int) -> int:
            return terms[0] + terms[1] * size

        stored = model.native.stored_bytes
        operations = sum(len(graph.operations) for graph in nested_graphs(model))
        operations += sum(len(function.node) for function in model.native.functions)
        self._work = allowance(_WORK, stored)
        self._peak_bytes = allowance(_PEAK_BYTES, stored)
        self._result_bytes = allowance(_RESULT_BYTES, stored)
        self._limit_bytes = limits.max_folded_bytes
        if generous:
            self._work = sys.maxsize
            self._result_bytes = self._peak_bytes = max(self._peak_bytes, self._limit_bytes)
        self._visits = self._allowed_visits = allowance(_VISITS, operations)

    def visit(self, count: int = 1) -> None:
        self._visits -= count
        if self._visits < 0:
            raise TooLarge(
                f"inferring the model's shapes takes more than {self._allowed_visits:,} steps, the "
                "limit for its size: its loops, branches or functions are nested too deeply"
            )

    def grants_trial(self, cost: KernelCost) -> bool:
        """Spends the work if it is there."""
        if cost.work <= _NEGLIGIBLE_WORK:
            return True
        if cost.work > self._work or cost.peak_bytes > self._peak_bytes:
            return False
        self._work -= cost.work
        return True

    def grants_fold(self, cost: KernelCost) -> bool:
        """Like a trial, of which the results are kept."""
        room = self._limit_bytes
        if cost.work > _NEGLIGIBLE_WORK:
            room = min(room, self._result_bytes)
        if cost.result_bytes > room or not self.grants_trial(cost):
            return False
        self._limit_bytes -= cost.result_bytes
        self._result_bytes -= cost.result_bytes
        return True
