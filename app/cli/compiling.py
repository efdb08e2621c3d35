"""What the commands that run a model share: reading inputs, and compiling for them."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from pathlib import Path

from devices import built_in_systems, load_system
from partitioner import CompiledModel, Observer, compile_model, load_plan
from partitioner.driver import Value
from partitioner.errors import InvalidInput
from partitioner.formats.documents import read_file
from partitioner.graph import Graph
from partitioner.runtime.arguments import Request
from partitioner.runtime.report import Fallback
from partitioner.runtime.samples import seeded_inputs

from ..npz import read_npz
from .options import Planning, Running
from .terminal import note, progress_bar


def read_inputs(path: Path | None, model: Graph) -> dict[str, Value] | None:
    if path is None:
        return None
    arrays = read_npz(io.BytesIO(read_file(path, InvalidInput)), str(path))
    try:
        return Request(model, arrays).inputs
    except InvalidInput as cause:
        raise InvalidInput(f"{path}: {cause}") from cause


def check_flags(planning: Planning, running: Running) -> None:
    planning.keywords()
    if running.plan:
        planning.refuse_beside("--plan")


def compile_for(
    model: Graph,
    inputs: Mapping[str, Value] | None,
    planning: Planning,
    running: Running,
    observers: Sequence[Observer] = (),
) -> CompiledModel:
    """Shapes come from the inputs, where there are any."""
    fallback, timeout = not running.no_fallback, running.step_timeout
    if running.plan:
        plan = load_plan(running.plan)
        # A plan for a built-in system names it well enough.
        implied = planning.system is None and plan.system.name in built_in_systems()
        system = load_system(plan.system.name) if implied else planning.load_system()
        return compile_model(
            model, system, plan=plan, fallback=fallback, step_timeout_s=timeout, observers=observers
        )
    shapes, keywords = planning.shapes, planning.keywords()
    for name, value in (inputs or {}).items():
        if hasattr(value, "shape") and shapes.setdefault(name, value.shape) != value.shape:
            raise InvalidInput(
                f"--shape says that {name!r} is {list(shapes[name])}, but the inputs have it as "
                f"{list(value.shape)}"
            )
    with progress_bar("Planning") as keywords["progress"]:
        return compile_model(
            model,
            planning.load_system(),
            shapes=shapes,
            hints=planning.hints,
            fallback=fallback,
            step_timeout_s=timeout,
            observers=observers,
            **keywords,
        )


def made_up_inputs(compiled: CompiledModel, running: Running) -> dict[str, Value]:
    note(f"No --inputs were given, so they are random, from seed {running.seed}.")
    return seeded_inputs(compiled.graph, running.seed)


def note_fallbacks(fallbacks: Sequence[Fallback], most: int = 10) -> None:
    for event in fallbacks[:most]:
        step = f"Step {event.step}" + (f" inside {event.within!r}" if event.within else "")
        what = {
            "replanned": f"The plan avoids {event.device}",
            "step": f"{step} fell back from {event.device} to the host",
            "model": f"{step} failed, so the host ran the whole model",
        }[event.scope]
        note(f"{what}: {event.cause}")
    if len(fallbacks) > most:
        note(f"… and {len(fallbacks) - most} more fallbacks.")
