"""What the commands that run a model share: reading inputs, and compiling for them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from devices.systems import SELF_CONTAINED_DRIVERS, build_system, far_reaching_options, read_system
from partitioner.exporting import Bundle, bundle_folder, compile_bundle, read_bundle
from partitioner.formats import fits
from partitioner.graph.rewriting import with_inputs
from partitioner.planning import as_planned
from partitioner.runtime import RunSettings, checked_inputs

from ... import CompiledModel, Graph, Plan, System, Tracer, compile_model, load_plans
from ...errors import InvalidInput, InvalidSystem, TooLarge
from ...files.input_files import InputReader
from ...types import Dim, Fallback, Value
from ..terminal import counted, note, progress_bar, say
from .input_options import InputFlags
from .planning_options import PlanFlags, RunFlags


def open_model(path: Path, planning: PlanFlags, running: RunFlags) -> Graph | Bundle:
    if bundle_folder(path) is None:
        model = planning.load_model(path)
        if running.plan and model.signatures:
            model = as_planned(model, plan_in(running.plan, model))
        return with_inputs(model, stated_shapes(planning, running, model))
    if running.plan:
        raise InvalidInput("--plan cannot go with a bundle, which has its own")
    planning.refuse_beside("a bundle")
    return read_bundle(path)


def graph_of(model: Graph | Bundle) -> Graph:
    return model.graph if isinstance(model, Bundle) else model


def files_of(model: Path, planning: PlanFlags, running: RunFlags) -> list[Path | str | None]:
    """What compiling reads, and so no output may replace."""
    folder = bundle_folder(model)
    return [
        model,
        *(folder.glob("*") if folder else ()),
        running.plan,
        str(running.plan or "").rpartition("#")[0],
        planning.system,
        planning.costs,
    ]


def plan_in(path: Path, model: Graph | None) -> Plan:
    """Of several, the model's, or with None a language model's. `FILE#2` is the second."""
    file, _, place = str(path).rpartition("#")
    if file and place.isdecimal() and not path.exists():
        plans = load_plans(file)
        if not 1 <= int(place) <= len(plans):
            raise InvalidInput(f"{file} has {counted(len(plans), 'plan')}, counted from 1")
        return plans[int(place) - 1]
    plans = load_plans(path)
    places = [
        at
        for at, plan in enumerate(plans, 1)
        if (plan.model.sha256 == model.sha256 if model else plan.options.context)
    ]
    if len(plans) == 1 or len(places) == 1:
        return plans[places[0] - 1 if places else 0]
    if places:
        choices = " or ".join(f"{path}#{at}" for at in places)
        raise InvalidInput(f"{path} has {len(places)} plans for this model; give {choices}")
    names = ", ".join(repr(plan.model.name) for plan in plans)
    raise InvalidInput(f"{path} has no plan for this model: its plans were made for {names}")


def stated_shapes(
    planning: PlanFlags, running: RunFlags, model: Graph
) -> Mapping[str, Sequence[Dim] | None]:
    return plan_in(running.plan, model).model.shapes if running.plan else planning.shapes


def read_inputs(
    path: Path | None, model: Graph, reader: InputReader | None = None
) -> dict[str, Value] | None:
    if path is None:
        return None
    try:
        given = (reader or InputReader(model)).read(path)
        return checked_inputs(model, given)
    except (InvalidInput, TooLarge) as cause:
        raise type(cause)(f"{path}: {cause}") from cause


def check_flags(planning: PlanFlags, running: RunFlags) -> None:
    planning.keywords()
    RunSettings(step_timeout_s=running.step_timeout)
    if running.plan:
        planning.refuse_beside("--plan")


def stored_plan(path: Path, planning: PlanFlags, model: Graph | None = None) -> tuple[Plan, System]:
    plan = plan_in(path, model)
    return plan, planning.load_system(plan.system.name)


def compile_for(
    model: Graph | Bundle,
    inputs: Mapping[str, Value] | None,
    planning: PlanFlags,
    running: RunFlags,
    tracer: Tracer | None = None,
) -> CompiledModel:
    """Shapes come from the inputs, where there are any."""
    settings: dict[str, Any] = {
        "fallback": not running.no_fallback,
        "step_timeout_s": running.step_timeout,
        "observers": [tracer] if tracer else [],
    }

    def watched(system: System) -> System:
        return tracer.watch(system) if tracer else system

    if isinstance(model, Bundle):
        system = planning.load_system() if planning.system else _own_system(model)
        return compile_bundle(model, watched(system), RunSettings(**settings))
    if running.plan:
        plan, system = stored_plan(running.plan, planning, model)
        return compile_model(model, watched(system), plan=plan, **settings)
    shapes, keywords = planning.shapes, planning.keywords()
    for name, value in (inputs or {}).items():
        if hasattr(value, "shape") and not fits(shapes.setdefault(name, value.shape), value.shape):
            flag = "--costs" if planning.costs and not planning.shape else "--shape"
            raise InvalidInput(
                f"{flag} says that {name!r} is {list(shapes[name])}, but the inputs have it as "
                f"{list(value.shape)}"
            )
    with progress_bar("Planning") as keywords["progress"]:
        system = watched(planning.load_system())
        return compile_model(
            model, system, shapes=shapes, hints=planning.hints, **settings, **keywords
        )


@contextmanager
def compiled_with_inputs(
    path: Path, inputs: Path | None, planning: PlanFlags, running: RunFlags, reading: InputFlags
) -> Iterator[tuple[CompiledModel, dict[str, Value]]]:
    """For the commands that run a model on one set of inputs, given or made up."""
    opened = open_model(path, planning, running)
    graph = graph_of(opened)
    given = read_inputs(
        inputs, graph, reading.reader(graph, stated_shapes(planning, running, graph))
    )
    with compile_for(opened, given, planning, running) as compiled:
        yield compiled, made_up_inputs(compiled, running) if given is None else given


def _own_system(bundle: Bundle) -> System:
    """A bundle may come from anywhere, and drivers can load libraries and call other machines."""
    file = bundle.system_file
    try:
        spec = read_system(bundle.system_document)
    except InvalidSystem as cause:
        raise InvalidSystem(f"{file}: {cause}") from cause
    for device in spec.devices:
        options = far_reaching_options(device)
        if device.driver not in SELF_CONTAINED_DRIVERS or options:
            raise InvalidSystem(
                f"the bundle's device {device.name!r} uses the driver {device.driver!r}"
                + (f" (options: {', '.join(options)})" if options else "")
                + f", which needs your say: give your own --system, or read {file} and give that"
            )
    return build_system(spec)


def made_up_inputs(compiled: CompiledModel, running: RunFlags) -> dict[str, Value]:
    note(f"No --inputs were given, so they are random, from seed {running.seed}.")
    return compiled.sample_inputs(running.seed)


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


def note_simulated(devices: Iterable[str]) -> None:
    if names := sorted(set(devices)):
        say(
            f"Simulated devices ({', '.join(names)}) are computed or emulated on this machine's "
            "processor, so the measured time says nothing of their speed.",
            "dim",
        )
