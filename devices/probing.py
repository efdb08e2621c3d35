"""Asks a runtime what it takes, when all that it can be asked is to open a model."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from partitioner.exporting.stock.sessions import Interrupted
from partitioner.formats import format_of
from partitioner.formats.onnx.writer import write_onnx
from partitioner.formats.weights import Ones, Zeros
from partitioner.graph import Graph, Operand, Operation, Weights
from partitioner.graph.dtypes import is_float
from partitioner.graph.rewriting import with_weights
from partitioner.lru import LruCache

# Gives a reason for each operation that is refused, or raises if the model cannot be opened.
Query = Callable[[Graph], Mapping[str, str]]

_REMEMBERED = 16


class Prober:
    """Remembers its last answers, since planning, verifying and explaining each ask."""

    def __init__(self, query: Query, describe: Callable[[Exception], str]) -> None:
        self._query, self._describe = query, describe
        self._answers: LruCache[Mapping[str, str]] = LruCache(_REMEMBERED)
        self._lock = threading.Lock()

    def refused(self, graph: Graph, operations: Sequence[Operation]) -> Mapping[str, str]:
        if not operations:
            return {}
        filled = with_weights(graph, lambda o: o.data or _stand_in(o))
        names = [op.name for op in operations]
        key = likeness(filled.segment(names))
        with self._lock:
            if (answer := self._answers.get(key)) is None:
                answer = self._answers.put(key, self._bisect(filled, names))
            return answer

    def _bisect(self, graph: Graph, names: Sequence[str]) -> dict[str, str]:
        """One operation that the runtime cannot open must not cost it all the others."""
        try:
            return dict(self._query(graph.segment(names)))
        except Interrupted:
            raise
        except Exception as error:  # native code raises many kinds, with no common base
            groups = [graph.by_name[name].group or name for name in names]
            cuts = [at for at in range(1, len(names)) if groups[at] != groups[at - 1]]
            if not cuts:
                return dict.fromkeys(names, self._describe(error))
        middle = cuts[(len(cuts) - 1) // 2]
        return self._bisect(graph, names[:middle]) | self._bisect(graph, names[middle:])


def _stand_in(operand: Operand) -> Weights:
    """A float may be a scale or a divisor, and an integer a zero point or an index."""
    kind = Ones if is_float(operand.dtype) else Zeros
    return kind(str(operand.dtype), tuple(operand.estimated_shape))


def likeness(graph: Graph) -> str:
    """Equal for graphs that get the same answer."""
    if graph.format == "onnx":
        # The values of large weights decide nothing, and reading them all would take long.
        return replace(write_onnx(graph), external={}).digest
    return repr([format_of(graph).digest(graph), *graph.by_name])
