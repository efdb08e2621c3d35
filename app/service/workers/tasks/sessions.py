"""Sessions, and generating tokens in one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

from partitioner.runtime import Generation

from ....errors import BadState, InvalidInput, NotFound, OutOfMemory
from ...messages.answers import Form
from ...messages.requests import read_request
from ...messages.sessions import GenerationRequest, GenerationResponse, SessionInfo
from ...service_errors import Busy
from ...store.layout import Payload, content_of
from ..state import OpenSession, WorkerState
from .running import answer, inputs_of, run_request


def start(worker: WorkerState, session_id: str, plan_id: str) -> bytes:
    """Opens it, or resets it."""
    worker.drop_closed_sessions()
    if held := worker.sessions.get(session_id):
        held.session.reset()
        return describe(worker, session_id)
    path = worker.layout.execution_inputs(session_id)
    try:
        fallback = path.read_text() == "1"
    except FileNotFoundError:
        raise NotFound("the session has been deleted") from None
    compiled = worker.compiled(plan_id, fallback)
    with _busy_when_full():
        session = compiled.session()
    worker.sessions[session_id] = OpenSession(session, compiled, plan_id, path)
    return describe(worker, session_id)


def describe(worker: WorkerState, session_id: str) -> bytes:
    held = _held(worker, session_id)
    state = held.compiled.plan.state or []
    return SessionInfo(
        id=session_id, plan_id=held.plan_id, runs=held.session.runs, state=state
    ).encoded()


def run(worker: WorkerState, session_id: str, body: Payload, max_bytes: int, form: Form) -> bytes:
    held, content = _held(worker, session_id), content_of(body)
    request = run_request(content)
    if "fallback" in request.model_fields_set:
        raise InvalidInput("request: a session's `fallback` is set when it is opened")
    carried = [each.input for each in held.compiled.plan.state or ()]
    inputs = inputs_of(held.compiled, request, content, max_bytes, carried)
    with _busy_when_full():
        result = held.session.execute(inputs, outputs=request.outputs)
    return answer(worker, held.compiled, result, request, form)


def generate(worker: WorkerState, plan_id: str, body: Payload) -> bytes:
    request = read_request(GenerationRequest, content_of(body))
    worker.drop_closed_sessions()
    compiled = worker.compiled(plan_id, request.fallback)
    with _busy_when_full():
        stream = compiled.generate(
            request.token_ids, max_tokens=request.max_tokens, stop_tokens=request.stop_tokens
        )
    generation = Generation.of(stream, request.token_ids, list(stream))
    plan = compiled.plan
    simulated = sorted(set(plan.placement.values()).intersection(plan.system.simulated))
    return GenerationResponse(**asdict(generation), simulated=simulated).encoded()


@contextmanager
def _busy_when_full() -> Iterator[None]:
    """A full device is no reason to end the worker, as running out of its own memory is."""
    try:
        yield
    except OutOfMemory as cause:
        if "capacity_bytes" not in str(cause):
            raise
        raise Busy(str(cause)) from cause


def _held(worker: WorkerState, session_id: str) -> OpenSession:
    if session_id not in worker.sessions:
        raise BadState(
            "the session's state was lost when its worker process ended; reset it to start again"
        )
    return worker.sessions[session_id]
