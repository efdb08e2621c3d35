"""What the web page shows of a stored plan."""

from __future__ import annotations

import json

from devices.systems import read_system
from partitioner.planning import PlanningContext

from .... import System
from ....errors import InvalidSystem
from ....web.view import view_in
from ...catalogue import check_harmless, document_of
from ...messages.results import json_bytes
from ...store.layout import CONTEXT_FILE
from ..state import WorkerState


def view(worker: WorkerState, plan_id: str) -> bytes:
    """With what a request that would plan it again needs, and the plan does not hold."""
    stored = worker.stored(plan_id)
    context = PlanningContext.reopen(stored.plan, stored.model, stored.system, worker.limits)
    shown = view_in(context, stored.plan, ask_vendor=False)
    origin = {"model": stored.model_id, "system": _as_a_client_gives(stored.system)}
    if stored.plan.model.signature:
        origin["signature"] = stored.plan.model.signature
    if stored.plan.costs:
        stored_with = json.loads((worker.layout.plans / plan_id / CONTEXT_FILE).read_bytes())
        origin["costs"] = stored_with["costs"]
    return json_bytes({"id": plan_id, "origin": origin, **shown.to_dict()})


def _as_a_client_gives(system: System) -> str:
    """In full where that is allowed, since by now its name may stand for another, or for none."""
    spec = read_system(system.document)
    try:
        check_harmless(spec)
    except InvalidSystem:
        return spec.name
    # As text: JavaScript would write 1.0 back as 1, and the system would get another hash.
    return json.dumps(document_of(spec))
