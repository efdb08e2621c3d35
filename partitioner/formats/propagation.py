"""One pass over a graph that carries types, shapes and constant values forward."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from partitioner.errors import InvalidModel
from partitioner.formats.folding import Folder
from partitioner.formats.inference import infer_outputs
from partitioner.formats.limits import ModelLimits
from partitioner.graph import Graph, Operand, Operation
from partitioner.rewriting import as_body, body_constants, with_bodies, without_unused


class Propagation:
    """All that it concludes is certain: steps are prepared and bound on these shapes."""

    def __init__(self, limits: ModelLimits) -> None:
        self.limits = limits
        self._folder = Folder(limits.max_folded_bytes)

    def run(self, graph: Graph, inputs: Mapping[str, Operand]) -> Graph:
        graph, unused = without_unused(graph)
        known = {name: operand for name, operand in graph.operands.items() if operand.constant}
        known.update(inputs)
        kept: list[Operation] = []
        folded = list(graph.folded)
        pending = [(op, graph) for op in reversed(graph.operations)]
        while pending:
            op, owner = pending.pop()
            if (branch := self.branch_taken(op, known)) is not None:
                pending += reversed(_inlined(op, branch, owner))
                folded += [op.name, *branch.folded]
                continue
            op, outputs = self.visit(op, known, owner)
            for operand in outputs:
                self.limits.check_operand(operand)
                known[operand.name] = operand
            if outputs[0].constant:
                folded.append(op.name)
            else:
                kept.append(op)
                known.update(body_constants([op]))
        # An operation that only lent its shape is not needed any more either.
        result, needless = without_unused(replace(graph, operands=known, operations=tuple(kept)))
        return replace(result, folded=(*folded, *needless), dropped=(*graph.dropped, *unused))

    def branch_taken(self, op: Operation, known: Mapping[str, Operand]) -> Graph | None:
        if op.type != "If" or not _well_formed(op) or op.cost_us is not None:
            return None
        condition = known[op.inputs[0]].data
        if condition is None or condition.array().size != 1:
            return None
        return op.bodies["then_branch" if condition.array().item() else "else_branch"]

    def visit(
        self, op: Operation, known: Mapping[str, Operand], graph: Graph
    ) -> tuple[Operation, list[Operand]]:
        """The operation as it should run, and its outputs, which are constants if it need not."""
        if op.type in ("If", "Loop"):
            if not _well_formed(op):
                raise InvalidModel(
                    f"operation {op.name!r} ({op.type}): its bodies do not fit its operands"
                )
            op, outputs = self._if(op, known) if op.type == "If" else self._loop(op, known)
            named = zip(op.outputs, outputs, strict=False)
            return op, [_as_variable(operand, name) for name, operand in named if name]
        if op.bodies:
            bodies = {
                attribute: self._body(body, _scan_parameters(op, body, known), known)
                for attribute, body in op.bodies.items()
            }
            op = with_bodies(op, bodies)
            return op, infer_outputs(op, {**known, **body_constants([op])}, graph)
        outputs = infer_outputs(op, known, graph)
        return op, self._folder.fold(op, outputs, known, graph) or outputs

    def _body(
        self, body: Graph, parameters: Sequence[Operand], known: Mapping[str, Operand]
    ) -> Graph:
        inputs = {
            name: _as_variable(operand, name)
            for name, operand in zip(body.parameters, parameters, strict=True)
        }
        inputs |= {name: known[name] for name in body.captured}
        try:
            return as_body(self.run(body, inputs))
        except InvalidModel:
            # A branch may be impossible at these shapes, and simply never be taken.
            vague = {n: o if o.constant else replace(o, shape=None) for n, o in inputs.items()}
            vague |= {name: inputs[name] for name in body.parameters if inputs[name].shape == ()}
            return as_body(self.run(body, vague))

    def _if(self, op: Operation, known: Mapping[str, Operand]) -> tuple[Operation, list[Operand]]:
        bodies = {attribute: self._body(body, [], known) for attribute, body in op.bodies.items()}
        first, second = (_results(body) for body in bodies.values())
        return with_bodies(op, bodies), list(map(_either, first, second))

    def _loop(self, op: Operation, known: Mapping[str, Operand]) -> tuple[Operation, list[Operand]]:
        source = op.bodies["body"]
        counters = [
            Operand(name, dtype, (1,) if source.operands[name].shape else ())
            for name, dtype in zip(source.parameters, ("int64", "bool"), strict=False)
        ]
        carried = [_as_variable(known[name], name) for name in op.inputs[2:]]
        # Widen the carried shapes until one trip keeps them; then every trip does.
        while True:
            body = self._body(source, counters + carried, known)
            results = _results(body)[1:]
            widened = list(map(_either, carried, results))
            if [operand.shape for operand in widened] == [operand.shape for operand in carried]:
                break
            carried = widened
        stacked = [
            replace(row, shape=None if row.static_shape is None else (None, *row.static_shape))
            for row in results[len(carried) :]
        ]
        # An optional that the body fills comes out as what the body gives.
        final = [
            replace(result, shape=operand.shape)
            for operand, result in zip(carried, results, strict=False)
        ]
        return with_bodies(op, {"body": body}), final + stacked


def _well_formed(op: Operation) -> bool:
    if op.type == "If":
        return (
            op.bodies.keys() == {"then_branch", "else_branch"}
            and len(op.inputs) == 1
            and bool(op.inputs[0])
            and all(
                not body.parameters and len(body.outputs) == len(op.outputs)
                for body in op.bodies.values()
            )
        )
    body = op.bodies.get("body")
    return (
        body is not None
        and all(op.inputs[2:])
        and len(body.parameters) == max(2, len(op.inputs))
        and len(body.outputs) > max(len(op.outputs), len(op.inputs) - 2)
    )


def _inlined(op: Operation, branch: Graph, owner: Graph) -> list[tuple[Operation, Graph]]:
    inner = [(replace(inner, pin=op.pin), branch) for inner in without_unused(branch)[0].operations]
    return inner + [
        (Operation(f"{op.name}#output{index}", "Identity", (source,), (target,), pin=op.pin), owner)
        for index, (source, target) in enumerate(zip(branch.outputs, op.outputs, strict=True))
        if target
    ]


def _scan_parameters(op: Operation, body: Graph, known: Mapping[str, Operand]) -> list[Operand]:
    """A Scan's state keeps its shape and its scanned inputs lose an axis. Others keep a dtype."""
    sources = [known[name] for name in op.inputs if name][-len(body.parameters) :]
    if op.type not in ("Scan", "SequenceMap") or len(sources) != len(body.parameters):
        return [body.operands[name] for name in body.parameters]
    if op.type == "SequenceMap" or body.opsets.get("", 0) < 9:
        return [Operand(source.name, source.dtype) for source in sources]
    count = op.attributes.get("num_scan_inputs", 0)
    axes = op.attributes.get("scan_input_axes") or [0] * len(sources)
    for position, axis in zip(range(len(sources))[-count:], axes, strict=False):
        shape = list(sources[position].shape or ())
        if -len(shape) <= axis < len(shape):
            del shape[axis]
            sources[position] = replace(sources[position], shape=tuple(shape))
    return sources


def _results(body: Graph) -> list[Operand]:
    return [body.operands[name] for name in body.outputs]


def _as_variable(operand: Operand, name: str) -> Operand:
    return replace(operand, name=name, constant=False, data=None)


def _either(first: Operand, second: Operand) -> Operand:
    """What is certain of a value that may be either of these."""
    if first.shape is None or second.shape is None or len(first.shape) != len(second.shape):
        return replace(first, shape=None)
    pairs = zip(first.shape, second.shape, strict=True)
    return replace(first, shape=tuple(a if a == b else None for a, b in pairs))
