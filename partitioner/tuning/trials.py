"""Sub-models on a device, set up to be run again and again as a step on a pool is."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import numpy as np

from partitioner.driver import PrepareOptions, System, Value
from partitioner.errors import DeviceFailed, HetplanError, describe
from partitioner.graph import Graph
from partitioner.plan import Plan
from partitioner.runtime.devices.device import StepSource
from partitioner.runtime.devices.runtime import Runtime, device_of


@contextmanager
def ready(source: StepSource, values: Mapping[str, Value]) -> Iterator[partial[Any]]:
    """Gives a function that runs the sub-model once."""
    sub_model = source.sub_model
    inputs = [values[name] for name in sub_model.inputs]
    types = (sub_model.operands[name].array_type for name in sub_model.outputs)
    outputs = [each and np.empty(*each) for each in types]
    with closing(device_of(Runtime.default(), source.driver).prepare(source)) as step:
        yield partial(step.bind(source), inputs, outputs)


def real_values(
    graph: Graph, system: System, plan: Plan, inputs: Mapping[str, Value], wanted: Collection[str]
) -> dict[str, Value]:
    """The wanted tensors as one run of the plan gives them. Made-up ones would break indices."""
    values = dict(inputs)
    options = PrepareOptions(plan.objective, plan.options.relaxed)
    for step in plan.steps:
        written = [name for op in step.operations for name in graph.by_name[op].writes]
        outputs = [name for name in written if name in wanted or name in step.outputs]
        sub_model = graph.part(step.operations, step.inputs, outputs)
        try:
            with ready(
                StepSource(
                    system.driver(step.device), sub_model, options, peak_bytes=step.peak_bytes
                ),
                values,
            ) as run:
                results: Sequence[Value] = run()
        except Exception as error:
            kind = type(error) if isinstance(error, HetplanError) else DeviceFailed
            raise kind(f"the model does not run on {step.device}: {describe(error)}") from error
        values.update(zip(outputs, results, strict=True))
    return values
