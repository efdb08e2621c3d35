"""Shows where each operation runs, in the formats of Netron, Model Explorer and Graphviz."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from partitioner.graph import Graph, format_shape
from partitioner.graph.rewriting import nested_graphs
from partitioner.plan import Plan

# The host's first. All are light enough for black text.
_COLOURS = ("#e3e3e3", "#a6cee3", "#fdbf6f", "#b2df8a", "#cab2d6", "#fb9a99", "#ffff99", "#8dd3c7")
_MAX_LABEL = 120


class Place(NamedTuple):
    device: str
    # `3`, or in a nested plan `3/then_branch/0`.
    step: str


def places(plan: Plan, graph: Graph, within: str = "") -> dict[str, Place]:
    """By operation name, in bodies too."""
    found = {}
    for step in plan.steps:
        place = Place(step.device, f"{within}{step.index}")
        for op in map(graph.by_name.__getitem__, step.operations):
            found[op.name] = place
            for key, body in op.bodies.items():
                if step.bodies:
                    found |= places(step.bodies[key], body, f"{place.step}/{key}/")
                else:
                    found |= {name: place for g in nested_graphs(body) for name in g.by_name}
    return found


def node_notes(plan: Plan, graph: Graph, model: Graph) -> dict[str, dict[str, str]]:
    """Metadata for each operation of `model`, which `graph` is the specialised form of."""
    placed = places(plan, graph)
    folded = {name for inner in nested_graphs(graph) for name in inner.folded}
    return {
        name: {"hetplan.device": placed[name].device, "hetplan.step": placed[name].step}
        if name in placed
        else {"hetplan.removed": "folded" if name in folded else "unused"}
        for inner in nested_graphs(model)
        for name in inner.by_name
    }


def node_data(plan: Plan, graph: Graph) -> dict[str, Any]:
    """Model Explorer's node data. Its ONNX adapter takes a node's name as its id."""
    placed = places(plan, graph)
    colours = _colours(plan, placed)
    data = {
        "results": {
            name: {"value": place.device, "bgColor": colours[place.device]}
            for name, place in placed.items()
        },
        "showExpandedSummaryOnGroupNode": True,
    }
    # A node of this name makes the viewer read the keys as graph ids, so give it one.
    return {"main": data} if "results" in placed else data


def dot(plan: Plan, graph: Graph) -> str:
    """A box for each step, with its operations inside. Edges that cross steps name their tensor."""
    placed = places(plan, graph)
    drawing = _Drawing(placed, _colours(plan, placed))
    title = _quoted(f"{plan.model.name} on {plan.system.name}")
    lines = ["digraph plan {", f"label={title}; labelloc=t;"]
    lines.append('node [shape=box, style="filled,rounded", fillcolor=white];')
    for name in graph.inputs:
        drawing.writers[name] = (drawing.terminal(name, graph, lines), None)
    lines += drawing.steps(plan, graph)
    for name in dict.fromkeys(graph.outputs):
        drawing.edge(name, graph, drawing.terminal(name, graph, lines), None)
    return "\n".join([*lines, *drawing.edges, "}\n"])


class _Drawing:
    """Identifiers are numbered, so that names appear only inside quoted labels."""

    def __init__(self, placed: Mapping[str, Place], colours: Mapping[str, str]) -> None:
        self._placed, self._colours, self._numbers = placed, colours, itertools.count()
        # By tensor: the node that writes it, and that node's step.
        self.writers: dict[str, tuple[str, str | None]] = {}
        self.edges: list[str] = []

    def terminal(self, name: str, graph: Graph, lines: list[str]) -> str:
        node = f"n{next(self._numbers)}"
        label = _quoted(name, format_shape(graph.operands[name].shape))
        lines.append(f"{node} [shape=ellipse, label={label}];")
        return node

    def edge(self, name: str, graph: Graph, target: str, step: str | None) -> None:
        if name in self.writers:
            source, source_step = self.writers[name]
            label = _quoted(name, format_shape(graph.operands[name].shape))
            crosses = source_step != step and None not in (source_step, step)
            style = f" [label={label}, penwidth=2]" if crosses else ""
            self.edges.append(f"{source} -> {target}{style};")

    def steps(self, plan: Plan, graph: Graph) -> Iterator[str]:
        for step in plan.steps:
            place = self._placed[step.operations[0]]
            simulated = " (simulated)" if step.device in plan.system.simulated else ""
            label = _quoted(
                f"step {place.step} on {step.device}{simulated}",
                f"estimated {step.estimate.time_us:,.0f} µs",
            )
            yield f"subgraph cluster_{next(self._numbers)} {{"
            yield f'label={label}; style=filled; fillcolor="{self._colours[step.device]}";'
            for op in map(graph.by_name.__getitem__, step.operations):
                node = f"n{next(self._numbers)}"
                yield f"{node} [label={_quoted(op.type, op.name)}];"
                for name in op.reads:
                    self.edge(name, graph, node, place.step)
                for key, nested in (step.bodies or {}).items():
                    body = op.bodies[key]
                    self.writers |= dict.fromkeys(body.parameters, (node, place.step))
                    yield from self.steps(nested, body)
                    for name in filter(body.producers.__contains__, dict.fromkeys(body.outputs)):
                        self.edge(name, body, node, place.step)
                self.writers |= dict.fromkeys(op.writes, (node, place.step))
            yield "}"


def _colours(plan: Plan, placed: Mapping[str, Place]) -> dict[str, str]:
    others = sorted({place.device for place in placed.values()} - {plan.system.host})
    return {plan.system.host: _COLOURS[0], **dict(zip(others, itertools.cycle(_COLOURS[1:])))}


def _quoted(*lines: str) -> str:
    """Graphviz reads backslash escapes and HTML entities in a label."""

    def escaped(line: str) -> str:
        short = line if len(line) <= _MAX_LABEL else f"{line[:_MAX_LABEL]}…"
        visible = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in short)
        return visible.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")

    return '"' + "\\n".join(map(escaped, lines)) + '"'
