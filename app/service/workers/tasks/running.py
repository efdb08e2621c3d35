"""Running stored plans, whole and step by step. Bodies are decoded and encoded here too."""

from __future__ import annotations

import io
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Literal

from partitioner.formats import format_of
from partitioner.measuring import chrome_trace

from .... import CompiledModel, Graph
from ....errors import BadState, HetplanError, NotFound, NotRunnable
from ....files.npz import read_npz, write_npz
from ....types import RunResult, Value
from ...messages.requests import ExecutionRequest, RunRequest, read_request
from ...messages.results import ExecutionState, RunResponse, TemporaryValue, json_bytes
from ...messages.tensors import from_json, summary, to_json
from ...store.layout import Payload, content_of
from ..state import OpenController, WorkerState

Action = Literal["next", "fallback"]
# A summary is JSON without the tensors' values.
Form = Literal["json", "summary", "npz"]


def is_npz(head: bytes) -> bool:
    return head.startswith(b"PK")


def run(worker: WorkerState, plan_id: str, body: Payload, max_bytes: int, form: Form) -> bytes:
    content = content_of(body)
    request = run_request(content)
    compiled = worker.compiled(plan_id, request.fallback)
    inputs = inputs_of(compiled, request, content, max_bytes)
    result = compiled.execute(inputs, outputs=request.outputs, fresh_state=True)
    return answer(worker, result, request, form)


def run_request(content: bytes) -> RunRequest:
    return RunRequest() if is_npz(content) else read_request(RunRequest, content)


def answer(worker: WorkerState, result: RunResult, request: RunRequest, form: Form) -> bytes:
    report = result.report
    for step in report.steps:
        worker.note_step(step)
    if form == "npz":
        return _npz(result.outputs)
    return RunResponse(
        output_summaries=[summary(name, value) for name, value in result.outputs.items()],
        steps=report.steps,
        fallbacks=report.fallbacks,
        wall_us=report.wall_us,
        estimated_us=report.estimated_us,
        seed=request.seed,
        trace=chrome_trace([report]) if request.trace else None,
    ).encoded(outputs=to_json(result.outputs) if form == "json" else None)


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
    controller = compiled.controller(
        inputs_of(compiled, request, content, max_bytes), fresh_state=True
    )
    variant_bytes = 0
    if controller.plan is not compiled.plan:
        variant_bytes = compiled.graph.constant_bytes + controller.plan.pool.size
    is_random = format_of(compiled.graph).is_random(compiled.graph)
    worker.keep_controller(
        execution_id, opened := OpenController(controller, is_random, path, variant_bytes)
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
    if form == "npz":
        return _npz(controller.outputs)
    report, outputs = controller.report, controller.outputs if controller.done else {}
    return ExecutionState(
        id=execution_id,
        plan_id=plan_id,
        state=controller.state,
        done=controller.done,
        next_step=controller.next_step,
        step=report.steps[-1] if report.steps else None,
        steps=report.steps,
        fallbacks=report.fallbacks,
        temporaries=[summary(n, controller.read(n)) for n in controller.live_temporaries()],
        error=opened.error,
        output_summaries=[summary(name, value) for name, value in outputs.items()],
    ).encoded(outputs=to_json(outputs) if controller.done and form == "json" else None)


def temporary(worker: WorkerState, execution_id: str, name: str, form: Form) -> bytes:
    value = _held(worker, execution_id).controller.read(name)
    if form == "npz":
        return _npz({name: value})
    described = TemporaryValue(**dict(summary(name, value)))
    return described.encoded(data=to_json(value) if form == "json" else None)


def trace(worker: WorkerState, execution_id: str) -> bytes:
    return json_bytes(chrome_trace([_held(worker, execution_id).controller.report]))


def _held(worker: WorkerState, execution_id: str) -> OpenController:
    opened = worker.controllers.get(execution_id)
    if opened is None:
        raise NotFound("the execution has been deleted")
    return opened


def _act(opened: OpenController, action: Action, worker: WorkerState | None) -> None:
    controller = opened.controller
    try:
        step = controller.next() if action == "next" else controller.fallback()
    except BadState:
        raise
    except HetplanError as error:
        opened.actions += 1
        opened.error = str(error) if controller.state == "failed" else None
        raise
    opened.actions, opened.error = opened.actions + 1, None
    if worker:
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


def _npz(values: Mapping[str, Value]) -> bytes:
    archive = io.BytesIO()
    write_npz(archive, values)
    return archive.getvalue()
