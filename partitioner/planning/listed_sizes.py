"""Lets a device that needs static shapes take a graph whose sizes come from a list.

There is one graph, with those dimensions free, and one placement. Such a device is asked about the
graph at each listed size, and its steps are prepared once for each. The shape arithmetic within
them is folded there, so it takes that at no cost, whatever the operators.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from partitioner.errors import InvalidInput
from partitioner.formats import ModelLimits, specialise
from partitioner.graph import Graph, Operand, Shape, format_shape
from partitioner.graph.ranges import Listed
from partitioner.graph.rewriting import without_unused
from partitioner.plan import PlanStep
from partitioner.plan.refusals import Refused

if TYPE_CHECKING:
    from partitioner.planning.context import PlanningContext

MAX_COMBINATIONS = 64
# The size of each listed dimension, in the order of `listed_dims`.
Sizes = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Size:
    """The model at one combination of the listed sizes."""

    graph: Graph
    # All that may cross steps, as it is at this size: a constant, where the size decides it.
    known: Mapping[str, Operand]


class PerSize(NamedTuple):
    """A static device's answer about all the sizes together."""

    refused: Refused
    folded: frozenset[str]


def listed_dims(graph: Graph) -> list[tuple[str, int, Listed]]:
    """Each with its input and axis."""
    return [
        (name, axis, varying)
        for name, axes in graph.ranges.items()
        for axis, varying in axes.items()
        if isinstance(varying, Listed)
    ]


def combinations(graph: Graph) -> list[Sizes]:
    """Dimensions that the model gives one name have one size."""
    keys = []
    for name, axis, listed in listed_dims(graph):
        dim = (graph.operands[name].shape or ())[axis]
        keys.append((dim if isinstance(dim, str) else (name, axis), listed))
    free = list(dict.fromkeys(keys))
    if (count := math.prod(len(listed.sizes) for _, listed in free)) > MAX_COMBINATIONS:
        raise InvalidInput(
            f"the lists of sizes make {count:,} combinations, and the limit is {MAX_COMBINATIONS}; "
            "list fewer, or give a range"
        )
    choices = itertools.product(*(listed.sizes for _, listed in free)) if free else ()
    return [tuple(chosen[free.index(key)] for key in keys) for chosen in choices]


def shapes_at(graph: Graph, sizes: Sizes) -> dict[str, Shape | None]:
    shapes = graph.input_shapes
    for (name, axis, _), size in zip(listed_dims(graph), sizes, strict=True):
        dims = shapes[name] or ()
        shapes[name] = (*dims[:axis], size, *dims[axis + 1 :])
    return shapes


def _size(graph: Graph, shapes: Mapping[str, Shape | None], limits: ModelLimits) -> Size:
    # As outputs, whatever may cross steps outlasts folding.
    crossing = [
        name
        for op in graph.operations
        for name in op.writes
        if not op.group or any(each.group != op.group for each in graph.consumers.get(name, ()))
    ]
    whole = replace(graph, outputs=tuple(dict.fromkeys([*graph.outputs, *crossing])), folded=())
    # Only support rests on what still varies, so it is taken at its largest.
    hints = {
        name: tuple(dim if isinstance(dim, int) else most for dim, most in pairs)
        for name in graph.ranges
        for pairs in [zip(shapes[name] or (), graph.operands[name].largest_shape, strict=True)]
    }
    sized = specialise(_forgetful(whole), shapes, hints, limits)
    known = {
        name: operand
        if operand.static_shape is not None or name not in graph.operands
        else replace(operand, widest_shape=graph.operands[name].widest_shape)
        for name, operand in sized.operands.items()
    }
    # Only the inputs' ranges tell that state which is updated in place keeps its shape.
    known |= {link.output: graph.operands[link.output] for link in graph.state if link.in_place}
    return Size(without_unused(replace(sized, operands=known, outputs=graph.outputs))[0], known)


def at_hinted_size(graph: Graph, limits: ModelLimits) -> Size | None:
    """Under ranges, the size that the caller expects is worth binding steps on as well."""
    grows = any(link.input in graph.ranges for link in graph.state)
    if grows or listed_dims(graph) or not graph.ranges or graph.ranges.keys() - graph.hints.keys():
        return None
    hinted = {name: graph.hints[name] for name in graph.ranges}
    try:
        return _size(graph, graph.input_shapes | hinted, limits) if stays_free(graph) else None
    except InvalidInput:  # a wrong hint costs nothing but accuracy
        return None


def at_each_size(graph: Graph, limits: ModelLimits) -> dict[Sizes, Size]:
    """Without the combinations that the model cannot take, unless that leaves out a size."""
    graphs, failures = {}, {}
    for sizes in combinations(graph):
        try:
            graphs[sizes] = _size(graph, shapes_at(graph, sizes), limits)
        except InvalidInput as error:
            failures[sizes] = error
    possible = {each for sizes in graphs for each in enumerate(sizes)}
    for sizes, failure in failures.items():
        if not possible.issuperset(enumerate(sizes)):
            raise failure
    return graphs


def per_size(
    graph: Graph, dynamic: Refused, sized: Sequence[tuple[Graph, Refused]]
) -> PerSize | None:
    """None unless there is an operation that the device takes only once its sizes are fixed."""
    refused, folded, gains = {}, set(), False
    for op in graph.operations:
        runs = [answer.get(op.name) for at, answer in sized if op.name in at.by_name]
        if op.bodies and len(runs) < len(sized):  # a size decides the branch
            runs = [dynamic.get(op.name)]
        if rules := next(filter(None, runs), None):
            refused[op.name] = rules
        elif not runs:
            folded.add(op.name)
        else:
            gains |= op.name in dynamic
    return PerSize(refused, frozenset(folded)) if gains else None


def step_at(sub_model: Graph, known: Mapping[str, Operand], limits: ModelLimits) -> Graph:
    """A step at the size at which `known` has its inputs. It takes and gives no constants."""
    given = {name: known[name] for name in sub_model.inputs}
    operands = {**_forgetful(sub_model).operands, **given}
    inputs = tuple(name for name, operand in given.items() if not operand.constant)
    return specialise(replace(sub_model, operands=operands, inputs=inputs), None, None, limits)


def stays_free(graph: Graph) -> bool:
    """Whether what has a range is free in the graph. TFLite fixes it at the typical size."""
    return all(graph.operands[name].static_shape is None for name in graph.ranges)


def varies(graph: Graph, operations: Iterable[str]) -> bool:
    touched = (n for op in map(graph.by_name.__getitem__, operations) for n in op.reads + op.writes)
    return any(graph.operands[name].static_shape is None for name in touched)


def check_sizes_stay_free(graph: Graph, product: str) -> None:
    """TFLite's steps are written at one size, with the shape arithmetic done."""
    for name in graph.ranges:
        if graph.operands[name].static_shape is not None:
            raise InvalidInput(
                f"{product} of this format holds one size, and {name!r} is planned as "
                f"{format_shape(graph.input_shapes[name])}; export once for each size"
            )


def copies_assumptions(context: PlanningContext, steps: Sequence[PlanStep]) -> list[str]:
    return [
        f"{device} holds its weights once for each of the {copies} listed sizes"
        for device in dict.fromkeys(step.device for step in steps)
        if (copies := context.weight_copies(device)) > 1
    ]


def _forgetful(graph: Graph) -> Graph:
    """Without what was assumed at other sizes."""
    operands = {
        name: operand
        if operand.assumed_shape is None
        else replace(operand, assumed_shape=None, widest_shape=None, hinted=False)
        for name, operand in graph.operands.items()
    }
    return replace(graph, operands=operands, assumptions=(), ranges={}, state=())
