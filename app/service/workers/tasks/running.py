"""Running stored plans, whole and step by step. Bodies are decoded and encoded here too."""

from __future__ import annotations

import io
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, Literal

from partitioner.formats import format_of
from partitioner.measuring import chrome_trace
from partitioner.runtime import shapes_note

from .... import CompiledModel, Graph, RunReport
from ....errors import BadState, HetplanError, NotFound, NotRunnable
from ....files.npz import read_npz
from ....types import RunResult, Value
from ...messages.answers import Form, npz_bytes, wrapped
from ...messages.requests import ExecutionRequest, RunRequest, read_request
from ...messages.results import ExecutionState, RunResponse, TemporaryValue, json_bytes
from ...messages.tensors import from_json, summary, to_json
from ...store.layout import Payload, content_of
from ..state import OpenController, WorkerState

Action = Literal["next", "fallback"]


def is_npz(head: bytes) -> bool:
    return head.startswith(b"PK")


def run(worker: WorkerState, plan_id: str, body: Payload, max_bytes: int, form: Form) -> bytes:
    content = content_of(body)
    request = run_request(content)
    compiled = worker.compiled(plan_id, request.fallback)
    inputs = compiled.with_initial_state(inputs_of(compiled, request, content, max_bytes))
    result = compiled.execute(inputs, outputs=request.outputs, fresh_state=True)
    return answer(worker, compiled, result, request, form)


def run_request(content: bytes) -> RunRequest:
    return RunRequest() if is_npz(content) else read_request(RunRequest, content)


def answer(
    worker: WorkerState, compiled: CompiledModel, result: RunResult, request: RunRequest, form: Form
) -> bytes:
    report, outputs = result.report, result.outputs
    for step in report.steps:
        worker.note_step(step)
    if form["encoding"] == "npz":
        return npz_bytes(outputs)
    response = RunResponse(
        **_reported(compiled, report, form),
        output_summaries=[summary(name, value, form["detail"]) for name, value in outputs.items()],
        wall_us=report.wall_us,
        seed=request.seed,
        trace=chrome_trace([report]) if request.trace else None,
    )
    values = to_json(outputs) if form["values"] else None
    return wrapped(form, response.encoded(outputs=values), outputs)


def _reported(compiled: CompiledModel, report: RunReport, form: Form) -> dict[str, Any]:
    report = compiled.repriced(report) if form["detail"] else report
    note = shapes_note(compiled, report)
    is_priced = note and form["detail"] and report.estimated_shapes == report.input_shapes
    return {
        "steps": report.steps,
        "fallbacks": report.fallbacks,
        "simulated": report.simulated_devices,
        "estimated_us": report.estimated_us,
        "input_shapes": report.input_shapes,
        "estimated_shapes": report.estimated_shapes,
        "shapes_note": note,
        "plan_at_shapes": (report.priced or report.plan) if is_priced else None,
    }


def restore(
    worker: WorkerState, execution_id: str, plan_id: str, history: list[Action], max_bytes: int
) -> bool:
    """Have the execution's controller stand where its history leaves it, if it does not already.

    Gives whether the model may draw random numbers, which a replay draws anew.
    """
    held = worker.controllers.get(execution_id)
    if held and held.actions == len(history):
        return held.is_random
    worker.drop_deleted_controllers()
    path = worker.layout.execution_inputs(execution_id)
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        raise NotFound("the execution has been deleted") from None
    request = ExecutionRequest() if is_npz(content) else read_request(ExecutionRequest, content)
    compiled = worker.compiled(plan_id, request.fallback)
    inputs = compiled.with_initial_state(inputs_of(compiled, request, content, max_bytes))
    controller = compiled.controller(inputs, fresh_state=True)
    variant_bytes = 0
    if controller.plan is not compiled.plan:
        variant_bytes = compiled.graph.constant_bytes + controller.plan.pool.size
    is_random = format_of(compiled.graph).is_random(compiled.graph)
    worker.keep_controller(
        execution_id, opened := OpenController(controller, compiled, is_random, path, variant_bytes)
    )
    for action in history:
        with suppress(HetplanError):
            _act(opened, action, None)
    opened.actions = len(history)
    return opened.is_random


def act(worker: WorkerState, execution_id: str, action: Action) -> None:
    _act(_held(worker, execution_id), action, worker)


def state(worker: WorkerState, execution_id: str, plan_id: str, form: Form) -> bytes:
    opened = _held(worker, execution_id)
    controller = opened.controller
    if form["encoding"] == "npz":
        return npz_bytes(controller.outputs)
    reported = _reported(opened.compiled, controller.report, form)
    outputs = controller.outputs if controller.done else None
    response = ExecutionState(
        **reported,
        id=execution_id,
        plan_id=plan_id,
        state=controller.state,
        done=controller.done,
        next_step=controller.next_step,
        step=reported["steps"][-1] if reported["steps"] else None,
        can_fall_back=controller.can_fall_back,
        why_no_fallback=controller.why_no_fallback,
        failed_step=controller.failed_step,
        temporaries=[
            summary(name, controller.read(name), form["detail"])
            for name in controller.live_temporaries()
        ],
        error=str(controller.error) if controller.error else None,
        output_summaries=[
            summary(n, value, form["detail"]) for n, value in (outputs or {}).items()
        ],
    )
    values = to_json(outputs) if form["values"] else None
    return wrapped(form, response.encoded(outputs=values), outputs)


def temporary(worker: WorkerState, execution_id: str, name: str, form: Form) -> bytes:
    value = _held(worker, execution_id).controller.read(name)
    if form["encoding"] == "npz":
        return npz_bytes({name: value})
    described = TemporaryValue(**dict(summary(name, value)))
    return wrapped(form, described.encoded(data=to_json(value)), {name: value})


def trace(worker: WorkerState, execution_id: str) -> bytes:
    return json_bytes(chrome_trace([_held(worker, execution_id).controller.report]))


def _held(worker: WorkerState, execution_id: str) -> OpenController:
    opened = worker.controllers.get(execution_id)
    if opened is None:
        raise NotFound("the execution has been deleted")
    return opened


def _act(opened: OpenController, action: Action, worker: WorkerState | None) -> None:
    controller = opened.controller
    has_work = action == "next" or controller.can_fall_back
    try:
        step = controller.next() if action == "next" else controller.fallback()
    except BadState:
        raise
    except HetplanError:
        opened.actions += 1
        raise
    opened.actions += 1
    if worker and has_work:
        worker.note_step(step)


def inputs_of(
    compiled: CompiledModel,
    request: ExecutionRequest,
    content: bytes,
    max_bytes: int,
    carried: Collection[str] = (),
) -> dict[str, Value]:
    """Those that are `carried` are never made up."""
    if not compiled.plan.runnable:
        reason = compiled.plan.not_runnable_reason
        raise NotRunnable(f"the model can be planned but not run: {reason}")
    if is_npz(content):
        return dict(read_npz(io.BytesIO(content), "the body", max_bytes))
    made_up = {} if request.seed is None else compiled.sample_inputs(request.seed)
    made_up = {name: value for name, value in made_up.items() if name not in carried}
    return made_up | _decoded(compiled.model, request.inputs or {})


def _decoded(model: Graph, given: Mapping[str, object]) -> dict[str, Value]:
    return {
        name: from_json(model.operands[name], value) if name in model.inputs else value
        for name, value in given.items()
    }
