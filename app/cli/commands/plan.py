"""`hetplan plan`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from ... import advise, compare, plan_model
from ...web.html_report import report_html
from ...web.view import view_of
from ..options.planning_options import JsonFlag, ModelArgument, PlanFlags
from ..reports.plan_report import print_plan
from ..terminal import check_writable, print_json, progress_bar, write_text


def plan(
    model: ModelArgument,
    planning: PlanFlags,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Save the plan as JSON.")
    ] = None,
    html: Annotated[
        Path | None,
        typer.Option("--html", metavar="FILE", help="Save a report that opens offline."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Split a model into steps on a system's devices."""
    keywords, shapes, hints = planning.keywords(), planning.shapes, planning.hints
    check_writable(output, html, sources=[model, planning.system, planning.costs])
    system, graph = planning.load_system(), planning.load_model(model)
    with progress_bar("Planning") as keywords["progress"]:
        result = plan_model(graph, system, shapes=shapes, hints=hints, **keywords)
    if output:
        write_text(output, result.to_json(indent=2) + "\n")
    if html:
        effort = result.options.effort
        with progress_bar("Looking for advice") as progress:
            advice = advise(graph, system, result, effort=effort, progress=progress)
        with progress_bar("Tracing the frontier") as progress:
            comparison = compare(graph, system, result, strategies=["search"], progress=progress)
        write_text(html, report_html(view_of(graph, system, result), advice, comparison))
    if as_json:
        print_json(result.to_dict())
    else:
        print_plan(result)
