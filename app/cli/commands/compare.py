"""`hetplan compare`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated, Any

import typer

from devices.systems import DEFAULT_SYSTEM
from partitioner.analysis import FRONTIER_POINTS
from partitioner.plan.options import STRATEGIES, figure_of

from ... import Comparison
from ... import compare as compare_plans
from ...types import ComparisonRow, FrontierPoint
from ..options.planning_options import JsonFlag, ModelArgument, PlanFlags, _planning
from ..terminal import format_cost, format_us, print_json, print_table, progress_bar, say
from .explain import say_estimated


@dataclass(frozen=True)
class CompareFlags(PlanFlags):
    system: Annotated[
        list[str] | None,
        _planning("--system", f"Repeat for each. Default: {DEFAULT_SYSTEM}.", "NAME|FILE"),
    ] = None  # type: ignore[assignment]
    strategy: Annotated[
        list[str] | None, _planning("--strategy", "Repeat for each. Default: all four.", "NAME")
    ] = None  # type: ignore[assignment]


def compare(
    model: ModelArgument,
    planning: CompareFlags,
    frontier: Annotated[
        int, typer.Option(metavar="N", help="The most plans to try for a frontier; 0 for none.")
    ] = FRONTIER_POINTS,
    as_json: JsonFlag = False,
) -> None:
    """Show strategies and systems side by side, and the latency/energy frontier."""
    keywords = replace(planning, strategy=None).keywords()
    shapes, hints = planning.shapes, planning.hints
    sources: Any = planning.system or [None]
    systems = [replace(planning, system=source).load_system() for source in sources]
    with progress_bar("Comparing") as keywords["progress"]:
        result = compare_plans(
            planning.load_model(model),
            systems,
            shapes=shapes,
            hints=hints,
            strategies=planning.strategy or STRATEGIES,
            frontier=frontier,
            **keywords,
        )
    if as_json:
        print_json(result.to_dict())
    else:
        _print_comparison(result)


def _print_comparison(result: Comparison) -> None:
    figure = figure_of(result.objective)
    say(f"{result.model}: estimates, planned for the least {figure}", "bold")
    say()
    others = [name for name in ("latency", "energy") if name != figure]
    headers = ["system", "strategy", f">{figure}", ">vs best", *(f">{name}" for name in others)]
    rows = [_cells(row, result.objective, others) for row in result.rows]
    print_table([*headers, ">steps", "operations"], rows)
    for row in result.rows:
        if not row.feasible:
            say(f"{row.strategy} on {row.system} is infeasible: {row.reason}")
    if result.frontier:
        say()
        say(
            "Latency against energy: no plan found beats one of these on both, on its system",
            "bold",
        )
        headers = ["system", ">latency", ">energy", ">steps", "plan it with"]
        print_table(headers, map(_frontier_cells, result.frontier))
    if result.assumptions:
        say()
        say(f"Some sizes are assumed, such as: {result.assumptions[0]}.")
    say_estimated(dict.fromkeys(name for names in result.simulated.values() for name in names))


def _cells(row: ComparisonRow, objective: str, others: list[str]) -> list[object]:
    if row.cost is None or row.estimate is None:
        return [row.system, row.strategy, "infeasible"]
    figures = {"latency": row.estimate.latency_us, "energy": row.estimate.energy}
    return [
        row.system,
        row.strategy,
        format_cost(row.cost, objective),
        "" if row.relative is None else f"{row.relative:.2f}×",
        *(format_cost(figures[name], name) for name in others),
        row.steps,
        ", ".join(f"{device} {count:,}" for device, count in row.operations.items()),
    ]


def _frontier_cells(point: FrontierPoint) -> list[object]:
    flag = f"--objective {point.objective}"
    if point.deadline_us is not None:
        flag = f"--deadline-us {point.deadline_us}"
    energy = format_cost(point.energy, "energy")
    return [point.system, format_us(point.latency_us), energy, point.steps, flag]
