"""Times the generated models on the devices that are really here."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace

from partitioner.driver import Driver, PrepareOptions
from partitioner.driver_lock import entered
from partitioner.errors import DeviceFailed, HetplanError
from partitioner.formats import specialise
from partitioner.graph import Graph
from partitioner.plan.options import Progress, share_of
from partitioner.runtime.devices.device import StepSource
from partitioner.runtime.samples import seeded_inputs
from partitioner.tuning.calibration import ModelTiming
from partitioner.tuning.probes import probes
from partitioner.tuning.timing import time_in_turns
from partitioner.tuning.trials import ready

DEFAULT_SECONDS = 40.0


def time_probes(
    drivers: Sequence[Driver], relaxed: bool, seconds: float, progress: Progress | None = None
) -> Mapping[str, list[ModelTiming]]:
    """All take turns, so that a busy spell falls on no device or model alone.

    With `relaxed`, the float models are timed a second time, with float16 allowed.
    """
    models = {"float32": list(probes(quantised=False)), "int8": list(probes(quantised=True))}
    models |= {"float16": models["float32"]} if relaxed else {}
    wanted = [
        (driver, ModelTiming(model, 0.0, precision))
        for driver in drivers
        for precision, own in models.items()
        for model in own
    ]
    with ExitStack() as stack:
        jobs = {}
        for index, (driver, timing) in enumerate(wanted):
            graph = specialise(timing.model)
            options = PrepareOptions(relaxed=timing.precision == "float16")
            # One model that a device fails on must not cost it the others.
            with suppress(HetplanError):
                if _takes(driver, graph, options):
                    step = ready(StepSource(driver, graph, options), seeded_inputs(graph))
                    jobs[index] = stack.enter_context(step)
            if progress:
                progress(0.2 * index / len(wanted))
        found, _ = time_in_turns(jobs, seconds, share_of(progress, 0.2, 1)) if jobs else ({}, {})
    timings: dict[str, list[ModelTiming]] = {driver.name: [] for driver in drivers}
    for index, taken in found.items():
        driver, timing = wanted[index]
        timings[driver.name].append(replace(timing, ms=taken.us / 1000))
    if not found:
        raise DeviceFailed(f"{', '.join(timings)} ran none of the generated models")
    return timings


def _takes(driver: Driver, graph: Graph, options: PrepareOptions) -> bool:
    with entered(driver):
        return not driver.refusals(graph, options)
