"""`hetplan plan`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from partitioner.planning import PlanningContext, settled_plan

from ... import Graph, Plan
from ...errors import InvalidInput
from ..options.addressing import AddressedFlags, flags_by_model, values_by_model, with_names_split
from ..options.planning_options import JsonFlag, PlanFlags
from ..reports.joint_report import print_plans
from ..reports.plan_report import print_plan
from ..terminal import check_writable, note, print_json, progress_bar, write_text

if TYPE_CHECKING:
    from ...types import VendorBaseline


def _for_several(name: str, text: str) -> Any:
    return typer.Option(name, help=text, metavar="MODEL:N", rich_help_panel="Several models")


def plan(
    models: Annotated[
        list[Path],
        typer.Argument(
            metavar="MODEL...",
            help="An ONNX or TFLite file, or a JSON description. Several share the devices' "
            "memory; write MODEL: before an option's value to address one.",
        ),
    ],
    planning: AddressedFlags,
    weight: Annotated[
        list[str] | None, _for_several("--weight", "Its cost's factor in the sum. Default: 1.")
    ] = None,
    rate: Annotated[
        list[str] | None, _for_several("--rate", "Its requests a second, under throughput.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Save the plan as JSON.")
    ] = None,
    html: Annotated[
        Path | None,
        typer.Option("--html", metavar="FILE", help="Save a report that opens offline."),
    ] = None,
    vendor: Annotated[
        bool,
        typer.Option(
            "--vendor", help="Compare with Vela's or ONNX Runtime's own placement. It may compile."
        ),
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Split a model, or several together, into steps on a system's devices."""
    if len(models) == 1 and (weight or rate):
        raise InvalidInput(f"{'--weight' if weight else '--rate'} is for two models or more")
    if len(models) > 1 and (html or vendor):
        flag = "--html" if html else "--vendor"
        raise InvalidInput(f"{flag} reports on one model; leave it out to plan several")
    flags = flags_by_model(planning, models)
    factors = [
        {"weight": its_weight, "rate": its_rate}
        for its_weight, its_rate in zip(
            values_by_model(weight, models, "--weight", float),
            values_by_model(rate, models, "--rate", float),
            strict=True,
        )
    ]
    check_writable(output, html, sources=[*models, planning.system, *(f.costs for f in flags)])
    graphs = [each.load_model(path) for each, path in zip(flags, models, strict=True)]
    flags = with_names_split(flags, models, graphs)
    theirs = None
    if len(models) == 1:
        context, result = _alone(graphs[0], flags[0], output, html)
        theirs = _vendors(context, result) if vendor else None
        plans, document = [result], result.to_dict()
        document |= {"vendor": theirs.to_dict()} if theirs else {}
    else:
        plans = _together(graphs, flags, factors)
        document = {"plans": [each.to_dict() for each in plans]}
        if output:
            write_text(output, json.dumps(document, indent=2, ensure_ascii=False) + "\n")
    if as_json:
        print_json(document)
    elif len(plans) == 1:
        print_plan(plans[0], theirs)
    else:
        print_plans(plans)


def _alone(
    graph: Graph, planning: PlanFlags, output: Path | None, html: Path | None
) -> tuple[PlanningContext, Plan]:
    keywords, system = planning.keywords(), planning.load_system()
    with progress_bar("Planning") as keywords["progress"]:
        context, result = settled_plan(
            PlanningContext.new(graph, system, planning.shapes, planning.hints, **keywords)
        )
    if output:
        write_text(output, result.to_json(indent=2) + "\n")
    context = context.holding(result)
    if html:
        write_text(html, _report(context, result))
    return context, result


def _vendors(context: PlanningContext, result: Plan) -> VendorBaseline | None:
    from partitioner.exporting import no_vendor, vendor_baseline_in

    if (theirs := vendor_baseline_in(context, result)) is None:
        note(f"Nothing to compare with: {no_vendor(result)}.")
    return theirs


def _report(context: PlanningContext, result: Plan) -> str:
    # Not at the top, since a plain plan should start at once.
    from partitioner.analysis import advise_in, compare_in

    from ...web.html_report import report_html
    from ...web.view import view_in

    with progress_bar("Looking for advice") as progress:
        advice = advise_in([context], [result], result.options.effort, progress)
    with progress_bar("Tracing the frontier") as progress:
        watched = replace(context, options=replace(context.options, progress=progress))
        comparison = compare_in(watched, [context.system], result, ["search"])
    return report_html(view_in(context, result), advice, comparison)


def _together(
    graphs: Sequence[Graph], flags: Sequence[PlanFlags], factors: Sequence[dict[str, Any]]
) -> list[Plan]:
    from ... import Tenant, plan_models

    tenants, shared = [], flags[0].keywords()
    for graph, each, factor in zip(graphs, flags, factors, strict=True):
        given: dict[str, Any] = dict(each.keywords())
        own = {name: given.pop(name) for name in Tenant.__annotations__ if name in given}
        measured = each.load_system() if each.costs else None
        tenants.append(Tenant(graph, each.shapes, each.hints, system=measured, **own, **factor))
        shared = given  # type: ignore[assignment]
    recorded = next((each.measured.system.name for each in flags if each.measured), None)
    system = PlanFlags(system=flags[0].system).load_system(recorded)
    with progress_bar("Planning") as shared["progress"]:
        return plan_models(tenants, system, **shared)
