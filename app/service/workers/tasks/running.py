"""Running stored plans, whole and step by step. Bodies are decoded and encoded here too."""

from __future__ import annotations

import io
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal

from partitioner import CompiledModel
from partitioner.driver import Value
from partitioner.errors import BadState, HetplanError, NotFound, NotRunnable
from partitioner.formats import format_of
from partitioner.graph import Graph
from partitioner.measuring.samples import seeded_inputs
from partitioner.measuring.trace import chrome_trace

from ....files.npz import read_npz, write_npz
from ...messages.requests import ExecutionRequest, RunRequest, read_request
from ...messages.results import ExecutionState, RunResult, TemporaryValue, json_bytes
from ...messages.tensors import from_json, summary, to_json
from ...store.layout import Payload, content_of
from ..state import Stepping, Workbench

Action = Literal["next", "fallback"]
# A summary is JSON without the tensors' values.
Form = Literal["json", "summary", "npz"]


def is_npz(head: bytes) -> bool:
    return head.startswith(b"PK")


def run(bench: Workbench, plan_id: str, body: Payload, max_bytes: int, form: Form) -> bytes:
    content = content_of(body)
    request = RunRequest() if is_npz(content) else read_request(RunRequest, content)
    compiled = bench.compiled(plan_id, request.fallback)
    inputs = _inputs(compiled, request, content, max_bytes)
    result = compiled.execute(inputs, outputs=request.outputs)
    report = result.report
    for step in report.steps:
        bench.note_step(step)
    if form == "npz":
        return _npz(result.outputs)
    return RunResult(
        output_summaries=[summary(name, value) for name, value in result.outputs.items()],
        steps=report.steps,
        fallbacks=report.fallbacks,
        wall_us=report.wall_us,
        estimated_us=report.estimated_us,
        seed=request.seed,
        trace=chrome_trace([report]) if request.trace else None,
    ).encoded(outputs=to_json(result.outputs) if form == "json" else None)


def restore(
    bench: Workbench, execution_id: str, plan_id: str, history: list[Action], max_bytes: int
) -> bool:
    """Have the execution's controller stand where its history leaves it, if it does not already.

    Gives whether the model may draw random numbers, which a replay draws anew.
    """
    held = bench.controllers.get(execution_id)
    if held and held.actions == len(history):
        return held.is_random
    bench.drop_deleted_controllers()
    path = bench.layout.execution_inputs(execution_id)
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        raise NotFound("the execution has been deleted") from None
    request = ExecutionRequest() if is_npz(content) else read_request(ExecutionRequest, content)
    compiled = bench.compiled(plan_id, request.fallback)
    controller = compiled.controller(_inputs(compiled, request, content, max_bytes))
    stepping = Stepping(controller, format_of(compiled.graph).is_random(compiled.graph), path)
    for action in history:
        with suppress(HetplanError):
            _act(stepping, action, None)
    stepping.actions = len(history)
    bench.controllers.put(execution_id, stepping)
    return stepping.is_random


def act(bench: Workbench, execution_id: str, action: Action) -> None:
    _act(_held(bench, execution_id), action, bench)


def state(bench: Workbench, execution_id: str, plan_id: str, form: Form) -> bytes:
    stepping = _held(bench, execution_id)
    controller = stepping.controller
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
        error=stepping.error,
        output_summaries=[summary(name, value) for name, value in outputs.items()],
    ).encoded(outputs=to_json(outputs) if controller.done and form == "json" else None)


def temporary(bench: Workbench, execution_id: str, name: str, form: Form) -> bytes:
    value = _held(bench, execution_id).controller.read(name)
    if form == "npz":
        return _npz({name: value})
    described = TemporaryValue(**dict(summary(name, value)))
    return described.encoded(data=to_json(value) if form == "json" else None)


def trace(bench: Workbench, execution_id: str) -> bytes:
    return json_bytes(chrome_trace([_held(bench, execution_id).controller.report]))


def _held(bench: Workbench, execution_id: str) -> Stepping:
    stepping = bench.controllers.get(execution_id)
    if stepping is None:
        raise NotFound("the execution has been deleted")
    return stepping


def _act(stepping: Stepping, action: Action, bench: Workbench | None) -> None:
    controller = stepping.controller
    try:
        step = controller.next() if action == "next" else controller.fallback()
    except BadState:
        raise
    except HetplanError as error:
        stepping.actions += 1
        stepping.error = str(error) if controller.state == "failed" else None
        raise
    stepping.actions, stepping.error = stepping.actions + 1, None
    if bench:
        bench.note_step(step)


def _inputs(
    compiled: CompiledModel, request: ExecutionRequest, content: bytes, max_bytes: int
) -> dict[str, Value]:
    if not compiled.plan.runnable:
        reason = compiled.plan.not_runnable_reason
        raise NotRunnable(f"the model can be planned but not run: {reason}")
    if is_npz(content):
        return dict(read_npz(io.BytesIO(content), "the body", max_bytes))
    made_up = {} if request.seed is None else seeded_inputs(compiled.graph, request.seed)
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
