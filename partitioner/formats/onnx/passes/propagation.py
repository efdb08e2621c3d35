"""One pass over a graph that carries types, shapes and constant values forward."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import onnx

from partitioner.errors import InvalidModel
from partitioner.formats.limits import ModelLimits
from partitioner.formats.onnx.functions import by_key, instantiate, key_of
from partitioner.formats.onnx.operators import known_types
from partitioner.formats.onnx.passes.constants import Derivation, large
from partitioner.formats.onnx.passes.evaluation import signature
from partitioner.formats.onnx.passes.folding import ConstantFolder
from partitioner.formats.onnx.passes.folding_budget import CALL_VISITS, FoldingBudget
from partitioner.formats.onnx.passes.shape_inference import Inference, with_declared_types
from partitioner.formats.onnx.passes.shape_trial import ShapeTrials
from partitioner.formats.onnx.reader import read_call
from partitioner.formats.onnx.writer import node_proto
from partitioner.graph import Graph, Operand, Operation
from partitioner.graph.rewriting import as_body, body_constants, with_bodies, without_unused


class Evaluator:
    """What all the passes over one model share: a budget, and the results that it paid for."""

    def __init__(self, model: Graph, limits: ModelLimits, *, generous: bool = False) -> None:
        self.budget = FoldingBudget(model, limits, generous=generous)
        self.folder, self.trials = ConstantFolder(self.budget), ShapeTrials(self.budget)
        self.functions = by_key(model.native.functions)
        self.calls: dict[object, list[Operand]] = {}


class Propagation:
    """Unless `unverified`, all that it concludes is certain: steps are bound on these shapes."""

    def __init__(
        self,
        evaluator: Evaluator,
        limits: ModelLimits,
        *,
        unverified: bool = False,
        unfolded: Collection[str] = (),
        forced: Collection[str] = (),
    ) -> None:
        """The operations named are never folded, and folded whatever the work."""
        self._evaluator, self._limits, self._unverified = evaluator, limits, unverified
        self._inference = Inference(evaluator.budget, evaluator.trials, unverified=unverified)
        self._unfolded, self._forced = unfolded, forced
        # By Loop. A nested one goes on from here, or each level would double the work.
        self._widened: dict[str, list[Operand]] = {}
        self._defied = False
        self.derivations: list[Derivation] = []
        # The constant that each one without data is a copy of.
        self.aliases: dict[str, str] = {}

    def run(self, graph: Graph, inputs: Mapping[str, Operand]) -> Graph:
        graph, unused = without_unused(graph)
        intern = self._evaluator.folder.intern
        known = {name: intern(o) for name, o in graph.operands.items() if o.constant}
        known.update(inputs)
        kept: list[Operation] = []
        folded = list(graph.folded)
        pending = [(op, graph) for op in reversed(graph.operations)]
        while pending:
            op, owner = pending.pop()
            self._evaluator.budget.visit()
            if (branch := self.branch_taken(op, known)) is not None:
                pending += reversed(_inlined(op, branch, owner))
                folded += [op.name, *branch.folded]
                continue
            op, outputs = self.visit(op, known, owner)
            for operand in outputs:
                self._limits.check_operand(operand)
                self._defied |= operand.defies_inference
                known[operand.name] = operand
            if outputs[0].constant:
                folded.append(op.name)
            else:
                kept.append(op)
                known.update(body_constants([op]))
        # An operation that was read only for its shape is not needed any more either.
        result, needless = without_unused(replace(graph, operands=known, operations=tuple(kept)))
        return replace(result, folded=(*folded, *needless), dropped=(*graph.dropped, *unused))

    def branch_taken(self, op: Operation, known: Mapping[str, Operand]) -> Graph | None:
        if op.type != "If" or not _well_formed(op) or op.cost_us is not None:
            return None
        condition = known[op.inputs[0]]
        if condition.data is None or condition.estimated_bytes != 1 or op.name in self._unfolded:
            return None
        return op.bodies["then_branch" if condition.data.array().item() else "else_branch"]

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
            outputs = self._inference.outputs(op, {**known, **body_constants([op])}, graph)
            return op, _scan_outputs(op, outputs, known) if op.type == "Scan" else outputs
        outputs = self._call(op, known, graph) or self._inference.outputs(op, known, graph)
        return op, self.fold(op, outputs, known, graph) or outputs

    def fold(
        self, op: Operation, outputs: list[Operand], known: Mapping[str, Operand], graph: Graph
    ) -> list[Operand] | None:
        if op.name in self._unfolded:
            return None
        folder = self._evaluator.folder
        results = folder.fold(op, outputs, known, graph, forced=op.name in self._forced)
        if results and results[0].data is None:
            self.aliases[results[0].name] = self.aliases.get(op.reads[0], op.reads[0])
        elif results and large(results):
            sources = large(known[name] for name in op.inputs if name)
            self.derivations.append(Derivation(op, sources, large(results)))
        return results

    def _call(
        self, op: Operation, known: Mapping[str, Operand], graph: Graph
    ) -> list[Operand] | None:
        """The outputs of a call to one of the model's functions, by a pass over its operations."""
        if not self._evaluator.functions or op.type in known_types():
            return None
        node = node_proto(op, graph.opsets)
        if (function := self._evaluator.functions.get(key_of(node))) is None:
            return None
        # Weights decide no shape, and would keep one layer's call from answering for the next.
        given = (known[name] for name in op.inputs if name)
        inputs = [_as_variable(o, o.name) if large([o]) or not o.data else o for o in given]
        key = (signature(op, inputs, graph), self._unverified)
        calls = self._evaluator.calls
        if key not in calls:
            self._evaluator.budget.visit(CALL_VISITS)
            calls[key] = self._results_of(function, node, inputs, graph)
        if len(calls[key]) != len(op.writes):
            return None
        return with_declared_types(op, map(_as_variable, calls[key], op.writes), graph)

    def _results_of(
        self,
        function: onnx.FunctionProto,
        call: onnx.NodeProto,
        inputs: Sequence[Operand],
        graph: Graph,
    ) -> list[Operand]:
        """Empty if the pass fails: the runtime then says whether the call is valid."""
        try:
            body = read_call(instantiate(function, call), function, graph, self._limits)
            named = {n: replace(o, name=n) for n, o in zip(body.inputs, inputs, strict=False)}
            inner = Propagation(self._evaluator, self._limits, unverified=self._unverified)
            body = inner.run(body, named)
        except InvalidModel:
            return []
        # The runtime inlines the whole function, even what was folded away here.
        return [replace(result, defies_inference=inner._defied) for result in _results(body)]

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
        carried = list(map(_either, carried, self._widened.get(op.name, carried)))
        # Widen the carried shapes until one trip keeps them; then every trip does.
        while True:
            body = self._body(source, counters + carried, known)
            results = _results(body)[1:]
            widened = list(map(_either, carried, results))
            if [operand.shape for operand in widened] == [operand.shape for operand in carried]:
                break
            self._widened[op.name] = carried = widened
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


def _scan_outputs(
    op: Operation, inferred: list[Operand], known: Mapping[str, Operand]
) -> list[Operand]:
    """From the body's results: ONNX would infer the body anew, right or wrong."""
    body, count = op.bodies["body"], op.attributes.get("num_scan_inputs", 0)
    states = len(op.inputs) - count
    if body.opsets.get("", 0) < 9 or not 0 <= states < len(op.inputs) or "" in op.outputs:
        return inferred
    results, scanned = _results(body), known[op.inputs[states]].shape
    axis = (op.attributes.get("scan_input_axes") or [0])[0]
    length = scanned[axis] if scanned and -len(scanned) <= axis < len(scanned) else None
    shapes = [
        _either(known[name], result).shape
        for name, result in zip(op.inputs[:states], results, strict=False)
    ]
    axes = op.attributes.get("scan_output_axes") or [0] * len(results)
    for row, axis in zip(results[states:], axes, strict=False):
        at = axis % (len(row.shape or ()) + 1)
        shapes.append(None if row.shape is None else (*row.shape[:at], length, *row.shape[at:]))
    if len(shapes) < len(inferred):
        return inferred
    pairs = zip(inferred, shapes, strict=False)
    return [replace(operand, shape=shape, defies_inference=False) for operand, shape in pairs]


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
