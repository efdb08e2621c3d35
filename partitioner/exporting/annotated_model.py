"""Writes an ONNX model with each node's device in its metadata, for viewers such as Netron."""

from __future__ import annotations

import os
from contextlib import ExitStack
from pathlib import Path

from partitioner.analysis.drawings import node_notes
from partitioner.documents import replacing
from partitioner.errors import InvalidInput
from partitioner.formats.weights import WeightStore
from partitioner.graph import Graph
from partitioner.plan import Plan


def write_annotated(model: Graph, graph: Graph, plan: Plan, path: Path) -> None:
    """`graph` is `model` as specialised for the plan."""
    from partitioner.formats.onnx.annotated import annotated_model

    data_file = check_annotated(model, path)
    about = {"hetplan.system": plan.system.name, "hetplan.objective": plan.objective}
    with ExitStack() as stack:
        file, store = stack.enter_context(replacing(path)), None
        if data_file:
            store = WeightStore(stack.enter_context(replacing(data_file)), data_file.name)
        file.write(annotated_model(model, node_notes(plan, graph, model), about, store))


def check_annotated(model: Graph, path: Path) -> Path | None:
    """Raises what can be told before planning. Gives the weights' file, if they need one."""
    # Not at the top: importing the library imports no format.
    from partitioner.formats.onnx.annotated import needs_external_data

    if model.format != "onnx":
        raise InvalidInput(f"only an ONNX model can be annotated, and this one is {model.format}")
    if not needs_external_data(model):
        return None
    data_file = path.with_name(f"{path.name}.data")
    if os.path.lexists(data_file):  # it may well be where the model keeps its own weights
        raise InvalidInput(f"cannot write {data_file}, for the weights: it exists already")
    return data_file
