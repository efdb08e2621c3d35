"""What Vela takes of a model, why not the rest, and in how many cycles."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from devices.ethos_u.compiling_whole import compiled_whole, first_to_fail
from devices.ethos_u.configuration import Chip
from devices.ethos_u.disguise import ETHOS_U, Disguised, disguised, without_names
from devices.ethos_u.vela import VelaFailed, VelaOutput, run_vela
from devices.ethos_u.vela_schedule import VelaSchedule, schedule_of
from partitioner.driver import Refusal
from partitioner.errors import InvalidModel
from partitioner.formats.tflite.native import record_of
from partitioner.graph import Graph, Operation, format_shape


@dataclass(frozen=True)
class Support:
    refusals: Mapping[str, Refusal]
    cycles: Mapping[str, int]


def refusal(in_brief: str, reason: str | None = None) -> Refusal:
    # A run is simulated whatever Vela says, so a plan from another version of it still opens.
    return Refusal("compiler", reason or in_brief, in_brief, spares_stored_plans=True)


def ask_vela(chip: Chip, graph: Graph) -> Support:
    """One compilation, and a search by bisection for each operation that makes it fail."""

    def compiled(names: Sequence[str]) -> tuple[Disguised, VelaOutput, VelaSchedule]:
        shown = disguised(graph, set(names))
        output = run_vela(chip, chip.tactic, shown.file)
        return shown, output, schedule_of(shown, output)

    if any(op.native.code.customCode == ETHOS_U for op in graph.operations):
        raise InvalidModel("Vela has compiled it already; give the model that it was made from")
    refusals = {op.name: refusal(why) for op in graph.operations if (why := _unshown(op, graph))}
    names = [op.name for op in graph.operations if op.name not in refusals]
    while True:
        try:
            shown, output, schedule = compiled(names)
            break
        except VelaFailed as failure:
            culprit, cause = first_to_fail(names, compiled, failure)
        refusals[culprit] = _failing(cause)
        names.remove(culprit)
    said = {shown.writer_of(name): lines for name, lines in output.refusals.items()}
    for name in schedule.refused:
        refusals[name] = _in_velas_words(said.get(shown.positions[name], []), shown)
    for op in graph.operations:
        if op.name not in refusals and (why := _without_size(op, graph)):
            refusals[op.name] = refusal("needs static shapes", why)
    # Vela's own placement is priced in any case, and only then is the file itself checked.
    own = compiled_whole(chip, graph, graph.by_name.keys() - refusals.keys())
    refusals |= {name: _failing(cause) for name, cause in own.failures.items()}
    return Support(refusals, {n: each for n, each in schedule.cycles.items() if n not in refusals})


def _failing(cause: str) -> Refusal:
    return refusal("Vela fails on it", f"Vela fails on it: {cause}")


def _unshown(op: Operation, graph: Graph) -> str | None:
    if op.bodies:
        return "control flow runs whole, and Vela takes none"
    if op.group:
        return "it shares state with other operations, which stay together on the CPU"
    operands = [graph.operands[name] for name in op.reads + op.writes]
    if any(each.dtype in (None, "string") or record_of(each).is_token for each in operands):
        return "Vela takes no resources, lists or text"
    return None


def _without_size(op: Operation, graph: Graph) -> str | None:
    """Vela would compile it for the assumed size, without a word."""
    for operand in map(graph.operands.__getitem__, op.reads + op.writes):
        if operand.static_shape is None:
            return f"Vela needs static shapes; {operand.name!r} is {format_shape(operand.shape)}"
    return None


def _in_velas_words(lines: Sequence[str], shown: Disguised) -> Refusal:
    """It gives the particular cause, if it has one, and then the rule."""
    if not lines:
        return refusal("Vela leaves it on the CPU, and gives no reason")
    sentences = [" ".join(line.removeprefix("Reason:").split()) for line in lines]
    in_brief = without_names(sentences[0])
    rule = " ".join(sentences[1:]).rstrip(".")
    whole = f"{sentences[0].rstrip('.')}. {rule}" if rule else sentences[0].rstrip(".")
    return refusal(f"Vela: {in_brief}", f"Vela: {shown.with_names(whole)}")
