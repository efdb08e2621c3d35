"""Measures what a step costs a device before it computes anything: launch and transfer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from partitioner.driver import Driver, Performance, PrepareOptions
from partitioner.driver_lock import entered
from partitioner.formats import specialise
from partitioner.formats.loading import load_model
from partitioner.graph import Graph
from partitioner.planning.problem import DeviceTerms
from partitioner.runtime.devices.device import StepSource
from partitioner.runtime.samples import seeded_inputs
from partitioner.tuning.cost_file import Overhead
from partitioner.tuning.timing import time_in_turns
from partitioner.tuning.trials import ready

_CHANNELS = 4
# From hardly any data to a mebibyte of float32, or to less where a device limits its tensors.
_SMALL_SIDE, _LARGE_SIDES = 4, (256, 32)
# Less is the clock's rounding, on a device that reads the pool for free.
_LEAST_US_PER_BYTE = 1e-9
# The least work first, each with the shape of its constant.
_NEARLY_IDLE = {
    **dict.fromkeys(("Identity", "Relu", "Neg", "Abs")),
    **dict.fromkeys(("Add", "Mul"), (1,)),
    "Conv": (_CHANNELS, _CHANNELS, 1, 1),
    "MatMul": (_CHANNELS, _CHANNELS),
}


def measure_overhead(driver: Driver, options: PrepareOptions, seconds: float) -> Overhead | None:
    """A line through the times of a nearly idle step on a small tensor and on a large one."""
    for models in _candidates():
        with entered(driver):
            if any(driver.refusals(model, options) for model in models):
                continue
        with ExitStack() as stack:
            try:
                jobs = [
                    stack.enter_context(
                        ready(StepSource(driver, model, options), seeded_inputs(model))
                    )
                    for model in models
                ]
            except Exception:  # measuring the model's own operations will report the cause
                return None
            timings, failures = time_in_turns(dict(enumerate(jobs)), seconds)
        if failures:
            return None
        small, large = map(_crossing_bytes, models)
        slope = max(0.0, (timings[1].us - timings[0].us) / (large - small))
        return Overhead(
            launch_us=max(0.0, timings[0].us - slope * small),
            transfer_gb_s=1 / (slope * 1000) if slope > _LEAST_US_PER_BYTE else None,
        )
    return None


def with_cost_of_cuts(
    probed: Overhead, whole: Sequence[tuple[Graph, float]], sliced: Sequence[tuple[Graph, float]]
) -> Overhead:
    """Raised until it accounts for what slicing the model cost. Each sub-model comes with its time.

    A real cut also breaks fusions, converts layouts and wakes threads, which an idle step does not.
    """
    whole_us, sliced_us = (sum(us for _, us in pieces) for pieces in (whole, sliced))
    before, after = (sum(overhead_us(probed, m) for m, _ in pieces) for pieces in (whole, sliced))
    if not 0 < before < after:
        return probed
    # The unsliced model pays overhead too, and must have time left to compute in.
    factor = max(1.0, min((sliced_us - whole_us) / (after - before), whole_us / 2 / before))
    rate = probed.transfer_gb_s
    return Overhead(launch_us=probed.launch_us * factor, transfer_gb_s=rate and rate / factor)


def overhead_us(terms: Overhead | Performance, sub_model: Graph) -> float:
    link = Performance(launch_us=terms.launch_us, transfer_gb_s=terms.transfer_gb_s)
    return DeviceTerms.of("", link).overhead_us(_crossing_bytes(sub_model))


def _crossing_bytes(sub_model: Graph) -> int:
    boundary = sub_model.inputs + sub_model.outputs
    return sum(sub_model.operands[name].estimated_bytes for name in boundary)


def _candidates() -> Iterator[list[Graph]]:
    steps = [(kind, constant, "float32") for kind, constant in _NEARLY_IDLE.items()]
    steps += [(kind, None, "uint8") for kind in ("Identity", "Abs")]
    for large in _LARGE_SIDES:
        for step in steps:
            yield [_model(*step, side) for side in (_SMALL_SIDE, large)]


def _model(kind: str, constant: tuple[int, ...] | None, dtype: str, side: int) -> Graph:
    shape = [side * side, _CHANNELS] if kind == "MatMul" else [1, _CHANNELS, side, side]
    operands: list[dict[str, Any]] = [{"name": "x", "dtype": dtype, "shape": shape}]
    if constant:
        data: Any = 0.5
        for length in reversed(constant):
            data = [data] * length
        operands.append({"name": "w", "dtype": dtype, "shape": list(constant), "data": data})
    operation = {"type": kind, "inputs": [each["name"] for each in operands], "outputs": ["y"]}
    wiring = {"inputs": ["x"], "outputs": ["y"]}
    return specialise(load_model({"operands": operands, "operations": [operation], **wiring}))
