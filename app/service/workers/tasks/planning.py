"""Loading and planning."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from partitioner.documents import parse_json, validate
from partitioner.planning import PlanningContext, make_plan, plan_together, tenant_contexts

from .... import Graph, Plan, Tenant
from ....errors import InvalidModel, TooLarge
from ....types import Operand
from ...messages.describing import describe_model, describe_plan, describe_tensors, operands_of
from ...messages.requests import (
    CostsRequest,
    JointPlanRequest,
    OwnChoices,
    PlanChoices,
    PlanRequest,
    request_error,
)
from ...service_errors import writing
from ...store.layout import CONTEXT_FILE, MODEL_FILE, PLAN_FILE
from ..state import WorkerState

# These go back to the service's own process.
_MAX_OPTIONS_BYTES = 16 << 20
_REQUESTS: dict[str, type[PlanRequest | CostsRequest]] = {
    "PlanRequest": PlanRequest,
    "CostsRequest": CostsRequest,
}


def split_request(worker: WorkerState | None, staged: str, schema: str) -> dict[str, Any] | None:
    """If the model file is really a JSON request, leave only its model there and give the rest."""
    path = Path(staged, MODEL_FILE)
    with path.open("rb") as file:
        head = file.read(4096)
    if not head.decode(json.detect_encoding(head), "ignore").lstrip().startswith("{"):
        return None
    document = parse_json(path.read_bytes(), InvalidModel)
    if "model" not in document and not document.keys().isdisjoint({"operations", "operands"}):
        return None
    if not isinstance(document.get("model", ""), str | dict):
        raise request_error("`model` is a description, or the id of a stored model")
    request = validate(_REQUESTS[schema], document, request_error)
    if isinstance(request.model, dict):
        with writing():
            path.write_text(json.dumps(document.pop("model")))
    rest: dict[str, Any] = document
    if len(json.dumps(rest)) > _MAX_OPTIONS_BYTES:
        raise TooLarge(f"the request, its model aside, has more than {_MAX_OPTIONS_BYTES:,} bytes")
    return rest


def inspect(worker: WorkerState, staged: str, name: str, filename: str | None) -> str:
    folder = Path(staged)
    try:
        model = worker.load(folder, name)
    except (InvalidModel, TooLarge) as cause:
        # The loader knows only the name that the model would go by.
        fault = str(cause).removeprefix(f"{name}: ")
        raise type(cause)(f"{filename or name}: {fault}", **cause.details) from cause
    return describe_model(model, folder).model_dump_json()


def plan(
    worker: WorkerState,
    staged: str,
    plan_id: str,
    model_id: str,
    model_name: str,
    fields: dict[str, Any],
) -> str:
    """Writes the plan's files into `staged`, and gives its summary."""
    choices = PlanChoices.model_validate(fields)
    assert isinstance(choices.system, dict)
    system = worker.system(choices.system, choices.costs)
    model, shapes = choices.entry_point(worker.model(model_id, model_name)), choices.planned_shapes
    options = choices.keywords() | {"progress": worker.progress}
    planning = PlanningContext.new(model, system, shapes, choices.hints, worker.limits, **options)
    made = make_plan(planning)
    _write(Path(staged), made, planning, model_id, choices.system, choices)
    return describe_plan(made, plan_id, choices.name, model_id).model_dump_json()


def plan_several(
    worker: WorkerState, staged: str, plan_ids: list[str], names: list[str], fields: dict[str, Any]
) -> list[str]:
    """Writes each plan's files into the folder of its id in `staged`, and gives the summaries."""
    asked = JointPlanRequest.model_validate(fields)
    assert isinstance(asked.system, dict)
    tenants = [
        Tenant(
            each.entry_point(worker.model(str(each.model), name)),
            each.planned_shapes,
            system=worker.system(asked.system, each.costs) if each.costs else None,
            **each.model_dump(include=Tenant.__annotations__.keys() - {"model", "shapes"}),
        )
        for each, name in zip(asked.models, names, strict=True)
    ]
    options = asked.keywords() | {"progress": worker.progress}
    contexts, factors = tenant_contexts(
        tenants, worker.system(asked.system), worker.limits, options
    )
    plans, summaries = plan_together(contexts, factors), []
    for plan_id, made, planning, each in zip(plan_ids, plans, contexts, asked.models, strict=True):
        _write(Path(staged, plan_id), made, planning, str(each.model), asked.system, each)
        summaries.append(describe_plan(made, plan_id, each.name, str(each.model)).model_dump_json())
    return summaries


def _write(
    folder: Path,
    made: Plan,
    planning: PlanningContext,
    model_id: str,
    system: dict[str, Any],
    choices: OwnChoices,
) -> None:
    model, graph, costs = planning.model, planning.graph, choices.costs
    context = {
        "model_id": model_id,
        "system": system,
        "inputs": [info.model_dump() for info in describe_tensors(_inputs(model, graph))],
        "outputs": [info.model_dump() for info in describe_tensors(_outputs(model, graph))],
    }
    if costs:
        context["costs"] = costs.model_dump(mode="json", exclude_none=True)
    with writing():
        folder.mkdir(exist_ok=True)
        (folder / PLAN_FILE).write_bytes(made.to_json().encode())
        (folder / CONTEXT_FILE).write_text(json.dumps(context))


def _inputs(model: Graph, planned: Graph) -> list[Operand]:
    return _as_declared(operands_of(planned, model.inputs), model)


def _outputs(model: Graph, planned: Graph) -> list[Operand]:
    inferred = operands_of(planned, planned.outputs)
    if all(model.operands[name].shape == planned.operands[name].shape for name in model.inputs):
        return inferred
    return _as_declared(inferred, model)


def _as_declared(planned: list[Operand], model: Graph) -> list[Operand]:
    """A plan runs at any shapes that its model takes, so it adds only unknown ranks."""
    declared = operands_of(model, (operand.name for operand in planned))
    return [
        replace(known, shape=stated.shape or (known.shape and (None,) * len(known.shape)))
        for known, stated in zip(planned, declared, strict=True)
    ]
