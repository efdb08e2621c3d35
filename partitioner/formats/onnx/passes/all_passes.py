"""The passes that specialise a graph of ONNX's operators, in their order."""

from __future__ import annotations

from functools import partial

from partitioner.formats.limits import ModelLimits
from partitioner.formats.onnx.passes.assumptions import with_assumed_shapes
from partitioner.formats.onnx.passes.constants import (
    large,
    second_layouts,
    with_equal_constants_merged,
)
from partitioner.formats.onnx.passes.propagation import Evaluator, Propagation
from partitioner.formats.onnx.passes.quantised import with_quantised_groups
from partitioner.formats.protocol import Hints
from partitioner.formats.recorded import Recorded
from partitioner.graph import Graph, Operand


def run_passes(graph: Graph, hints: Hints, limits: ModelLimits, recorded: Recorded) -> Graph:
    evaluator = Evaluator(graph, limits)
    if not graph.priced:
        folded = _folded(graph, evaluator, limits, recorded)
        if recorded.knew_more_than(folded):
            # The plan was made with a budget that paid for shape trials which today's does not.
            folded = _folded(graph, Evaluator(graph, limits, generous=True), limits, recorded)
        graph = with_quantised_groups(folded)
    return with_assumed_shapes(graph, hints, evaluator, limits)


def _folded(model: Graph, evaluator: Evaluator, limits: ModelLimits, recorded: Recorded) -> Graph:
    """Which weights end up in two layouts shows only after a pass, so there may be a second."""
    new_pass = partial(Propagation, evaluator, limits, unverified=recorded.revision < 2)
    propagation = new_pass(unfolded=recorded.placed)
    graph = propagation.run(model, _inputs(model))
    stored = [evaluator.folder.intern(operand) for operand in large(model.operands.values())]
    held = large(graph.operands.values())
    unfolded = second_layouts(propagation.derivations, stored, held) - recorded.folded
    forced = recorded.left_unfolded(graph)
    if unfolded or forced:
        propagation = new_pass(unfolded=unfolded | recorded.placed, forced=forced)
        graph = propagation.run(model, _inputs(model))
    return with_equal_constants_merged(graph, propagation.aliases)


def _inputs(graph: Graph) -> dict[str, Operand]:
    return {name: graph.operands[name] for name in graph.inputs}
