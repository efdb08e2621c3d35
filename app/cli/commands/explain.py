"""`hetplan explain`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Annotated

import typer

from partitioner.plan.options import figure_of

from ... import Explanation, plan_model
from ... import explain as explain_plan
from ...errors import InvalidInput
from ...types import OperationReason
from ..options.compile_options import stored_plan
from ..options.planning_options import JsonFlag, ModelArgument, PlanFlags
from ..terminal import counted, format_cost, format_us, print_json, print_table, progress_bar, say

_MAX_GROUPS_SHOWN = 20
_MAX_MOVES_SHOWN = 5


def explain(
    model: ModelArgument,
    planning: PlanFlags,
    operations: Annotated[
        list[str] | None,
        typer.Argument(metavar="[OPERATION]...", help="Without any, a summary is printed."),
    ] = None,
    stored: Annotated[
        Path | None, typer.Option("--plan", metavar="FILE", help="Explain this stored plan.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="A line for each operation.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Say why operations are where they are, and what stayed on the host."""
    if operations and everything:
        raise InvalidInput("--all cannot go with the names of operations: give one or the other")
    keywords, shapes, hints = planning.keywords(), planning.shapes, planning.hints
    if stored:
        planning.refuse_beside("--plan", allowed=("system", "costs"))
        graph = planning.load_model(model)
        plan, system = stored_plan(stored, planning, graph)
    else:
        system, graph = planning.load_system(), planning.load_model(model)
        with progress_bar("Planning") as keywords["progress"]:
            plan = plan_model(graph, system, shapes=shapes, hints=hints, **keywords)
    result = explain_plan(graph, system, plan, operations or None)
    if as_json:
        print_json(result.to_dict())
        return
    say(
        f"{result.model} on {result.system}: estimated {figure_of(result.objective)} "
        f"{format_cost(result.cost, result.objective)} ({result.strategy})",
        "bold",
    )
    if operations:
        for each in result.operations:
            _print_operation(each)
    elif everything:
        say()
        rows = [
            [each.name, each.type, each.device or "", each.reason] for each in result.operations
        ]
        print_table(["operation", "type", "device", "why"], rows)
    else:
        _print_summary(result)
        if plan.together:
            say("It was planned together with other models, so its bound may be out of reach.")
        if plan.model.has_unbound_dims:
            say(
                "Some input dimensions are unbound. Fixing them with --shape may open more devices."
            )
    say_estimated(result.simulated)


def remedy_for(strategy: str) -> str:
    return "more --effort" if strategy == "search" else "--strategy search"


def say_estimated(simulated: Collection[str]) -> None:
    stated = f" Simulated, not measured: {', '.join(simulated)}." if simulated else ""
    say()
    say(f"These figures are the cost model's estimates, not measurements.{stated}", "dim")


def _print_operation(each: OperationReason) -> None:
    place = [f"on {each.device}, step {each.step}" if each.device else each.status]
    place += [f"in {body.attribute} of {body.operation}" for body in reversed(each.within)]
    place += [] if each.time_us is None else [f"{format_us(each.time_us)} of compute"]
    say()
    say(f"{each.name}{f' ({each.type})' if each.type else ''}: {', '.join(place)}", "bold")
    say(each.reason)
    rows = []
    for other in each.alternatives:
        rows.append([other.device, other.verdict.replace("_", " "), other.reason])
        rows += [
            ["", "", f"and {rule.reason}"]
            for rule in other.refusals[1:]
            if rule.operation == other.refusals[0].operation
        ]
    if rows:
        print_table(["device", "verdict", "why"], rows)


def _print_summary(result: Explanation) -> None:
    places = Counter(
        f"on {each.device}" if each.device else each.status for each in result.operations
    )
    if places:
        say("Operations: " + ", ".join(f"{n:,} {place}" for place, n in places.items()) + ".")
    outermost = {each.within[0].operation for each in result.operations if each.within}
    for each in [each for each in result.operations if each.name in outermost][:_MAX_MOVES_SHOWN]:
        say(f"{each.name} ({each.type}): {each.reason}")
    if groups := result.on_host:
        devices = list(groups[0].reasons)
        say()
        print_table(
            [f"stayed on {result.host}", ">ops", ">time", *(f"why not {d}" for d in devices)],
            [
                [group.type, group.count, format_us(group.time_us), *group.reasons.values()]
                for group in groups[:_MAX_GROUPS_SHOWN]
            ],
        )
        if rest := groups[_MAX_GROUPS_SHOWN:]:
            count, time = sum(g.count for g in rest), sum(g.time_us for g in rest)
            say(f"… and {counted(count, 'more operation')} in {format_us(time)}; see --json.")
    if result.improvable:
        _print_improvements(result)
    elif result.lower_bound < 0.99 * result.cost:
        say()
        say(
            f"No single move was found to help, but moving many at once might save up to "
            f"{1 - result.lower_bound / result.cost:.0%}. Try {remedy_for(result.strategy)}."
        )
    say()
    say("Name an operation after the model for its details, or list them with --all.")


def _print_improvements(result: Explanation) -> None:
    moves = [
        (other.change or 0.0, each.name, each.device, other.device, other.reason)
        for each in result.operations
        for other in each.alternatives
        if other.verdict == "cheaper" and each.group in (None, each.name)
    ]
    remedy = remedy_for(result.strategy)
    say()
    say(f"This plan can be improved by {counted(len(moves), 'single move')}. Try {remedy}.")
    print_table(
        ["operation", "from", "to", ""], [move[1:] for move in sorted(moves)[:_MAX_MOVES_SHOWN]]
    )
