"""`import_costs`, which joins the readers of users' files to the cost file."""

from __future__ import annotations

import os
from functools import partial

from partitioner.documents import read_file
from partitioner.formats import DEFAULT_LIMITS, Shapes
from partitioner.tuning.importing.importer import import_profile
from partitioner.tuning.importing.report import ImportedCosts

from . import Costs, Graph, ModelLimits, System
from .errors import InvalidInput
from .files.profiles import read_profile


def import_costs(
    model: Graph,
    system: System,
    device: str,
    times: str | os.PathLike[str] | bytes,
    *,
    shapes: Shapes | None = None,
    relaxed: bool = False,
    costs: Costs | None = None,
    limits: ModelLimits = DEFAULT_LIMITS,
) -> ImportedCosts:
    """Make costs for `device` of per-operation times that were taken elsewhere, at `shapes`.

    `times` is the path or the bytes of ONNX Runtime's profile, LiteRT's benchmark CSV, or a table
    of `operation,us`. `costs` are earlier ones, to which the device is added.
    """
    if not isinstance(costs, Costs | None):
        raise InvalidInput(f"expected what load_costs gives, not {costs!r:.60}")
    label = "times" if isinstance(times, bytes) else os.fspath(times)
    data = times if isinstance(times, bytes) else read_file(times, InvalidInput)
    read = partial(read_profile, data, label)
    return import_profile(model, system, device, read, label, shapes, relaxed, costs, limits)
