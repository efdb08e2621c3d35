"""`hetplan advise`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from partitioner.plan.options import figure_of, share_of

from ... import Advice, Graph, Plan, System, load_plans, plan_model
from ... import advise as advise_on
from ...errors import UserError
from ...types import Suggestion
from ..options.addressing import with_names_split
from ..options.planning_options import JsonFlag, PlanFlags
from ..terminal import counted, format_cost, print_json, print_table, progress_bar, say
from .explain import remedy_for, say_estimated

_MAX_MODEL_COLUMNS = 4


def advise(
    models: Annotated[
        list[Path],
        typer.Argument(
            metavar="MODEL...",
            help="With several, write --shape FILE:NAME=… to address one; so too hints and pins.",
        ),
    ],
    planning: PlanFlags,
    stored: Annotated[
        list[Path] | None,
        typer.Option("--plan", metavar="FILE", help="Start from a stored plan; one per model."),
    ] = None,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="How many changes to list.")] = 12,
    as_json: JsonFlag = False,
) -> None:
    """Rank changes to a system or its models by the gain that planning again finds."""
    planning.keywords()
    if stored:
        planning.refuse_beside("--plan", allowed=("system", "effort", "costs"))
        plans = [plan for path in stored for plan in load_plans(path)]
        system = planning.load_system(plans[0].system.name)
        graphs = [planning.load_model(path) for path in models]
    else:
        system, graphs = planning.load_system(), [planning.load_model(path) for path in models]
        plans = _plans(models, graphs, system, planning)
    with progress_bar("Trying changes") as progress:
        effort = planning.effort or 1.0
        advice = advise_on(graphs, system, plans, effort=effort, progress=progress)
    if as_json:
        print_json(advice.to_dict())
    else:
        _print_advice(advice, top)


def _plans(
    paths: Sequence[Path], graphs: Sequence[Graph], system: System, planning: PlanFlags
) -> list[Plan]:
    plans, flags = [], with_names_split([planning] * len(paths), paths, graphs)
    with progress_bar("Planning") as progress:
        for index, (graph, own) in enumerate(zip(graphs, flags, strict=True)):
            keywords = own.keywords()
            keywords["progress"] = share_of(progress, index / len(paths), (index + 1) / len(paths))
            try:
                plan = plan_model(graph, system, shapes=own.shapes, hints=own.hints, **keywords)
            except UserError as error:
                raise type(error)(f"{paths[index]}: {error}") from error
            plans.append(plan)
    return plans


def _print_advice(advice: Advice, top: int) -> None:
    for each in advice.models:
        cost = format_cost(each.cost, each.objective)
        say(
            f"{each.model} on {advice.system}: estimated {figure_of(each.objective)} {cost}", "bold"
        )
        if each.cost < each.plan_cost * 0.999:
            planned = format_cost(each.plan_cost, each.objective)
            say(f"The given plan costs {planned}; try {remedy_for(each.strategy)} first.")
    say()
    shown = advice.suggestions[:top]
    if shown:
        headers = [">gain", *_headers(advice), "change"]
        print_table(headers, [[f"{s.gain:.1%}", *_cells(advice, s), s.change] for s in shown])
        say()
    else:
        say("No change that was tried gains as much as 0.1%.")
    hidden = len(advice.suggestions) - len(shown)
    sentences = [
        f"Tried {counted(advice.tried, 'change')}"
        + ("; their gains do not add up." if shown else "."),
        f"--top lists {hidden} more." if hidden else "",
        f"More --effort would try {advice.untried} of less promise." if advice.untried else "",
    ]
    say(" ".join(filter(None, sentences)))
    if shown and len(advice.models) == 1:
        say("`proven` is the part of a gain that no better search could find without the change.")
    elif shown:
        say("`gain` is the geometric mean over the models.")
    say_estimated(advice.simulated)


def _headers(advice: Advice) -> list[str]:
    if len(advice.models) == 1:
        return [">proven", f">{figure_of(advice.models[0].objective)}", ">steps"]
    if len(advice.models) <= _MAX_MODEL_COLUMNS:
        return [f">{each.model}" for each in advice.models]
    return [">models helped", "most of all"]


def _cells(advice: Advice, suggestion: Suggestion) -> list[object]:
    gains = suggestion.models
    if len(gains) == 1:
        cost = format_cost(gains[0].cost, advice.models[0].objective)
        return [f"{gains[0].proven_gain:.1%}", cost, gains[0].steps]
    if len(gains) <= _MAX_MODEL_COLUMNS:
        return [f"{each.gain:.1%}" if each.gain else "–" for each in gains]
    best = max(gains, key=lambda each: each.gain)
    return [sum(each.gain > 0 for each in gains), f"{best.model} ({best.gain:.1%})"]
