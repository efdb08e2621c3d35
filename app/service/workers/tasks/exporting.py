"""Files that a client downloads."""

from __future__ import annotations

import zipfile
from pathlib import Path
from typing import Literal

from partitioner.exporting import Deployment, deployment_in
from partitioner.formats import format_of
from partitioner.planning import PlanningContext

from ....errors import InvalidInput
from ...service_errors import writing
from ..state import WorkerState

Part = Literal["model", "session", "zip"]


def deployable(worker: WorkerState, plan_id: str, part: Part, stem: str) -> tuple[str, bool]:
    """`stem` is a path but for its suffix. Gives a file beside it, and whether it was checked."""
    stored = worker.stored(plan_id)
    context = PlanningContext.reopen(stored.plan, stored.model, stored.system, worker.limits)
    path = Path(stem + format_of(context.graph).suffix)
    with writing():
        made = deployment_in(context, stored.plan, path)
        return _chosen(made, part).name, made.checked


def _chosen(made: Deployment, part: Part) -> Path:
    model = made.files[0]
    if part == "zip":
        with zipfile.ZipFile(model.with_suffix(".zip"), "w") as archive:
            for file in made.files:
                archive.write(file, file.name)
            if made.notes:
                archive.writestr("NOTES.txt", "".join(f"{each}.\n" for each in made.notes))
        return model.with_suffix(".zip")
    if part == "session":
        if made.session is None:
            raise InvalidInput("only an ONNX model has session settings")
        return made.files[1]
    if made.files[2:]:
        raise InvalidInput("its weights need a file of their own; ask for ?part=zip")
    return model
