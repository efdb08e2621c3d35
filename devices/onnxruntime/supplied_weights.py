"""Hands a session its large weights while it opens."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from devices.onnxruntime.io_binding import to_ort_value
from partitioner.formats.onnx.writer import OnnxModel, memory_location
from partitioner.formats.weights import stored_content
from partitioner.graph import Graph
from partitioner.graph.dtypes import fills_whole_bytes

# The processor's kernels for these keep a repacked copy of a constant, and free the constant.
_REPACKING = ("com.microsoft:MatMulNBits", "MatMul", "Gemm")
_THROUGH_FILES_FROM_BYTES = 1 << 20
_FOLDER = "session.model_external_initializers_file_folder_path"


@contextmanager
def supplied_weights(
    options: Any, model: OnnxModel, graph: Graph, *, repacks: bool
) -> Iterator[None]:
    """The session copies them, so ours can go once it is open.

    What it is given in memory it copies all at once, before repacking: three copies at the peak.
    What it finds in a file it maps, and unmaps weight by weight. The files are ours, since the
    model's own may be overwritten later.
    """
    with ExitStack() as stack:
        in_files = _written_out(options, model, graph, stack) if repacks else set()
        values, packed = {}, {}
        for position, (name, weights) in enumerate(model.external.items()):
            if name in in_files:
                continue
            if fills_whole_bytes(graph.operands[name].dtype):
                values[name] = to_ort_value(weights.array())
            else:  # no array has their layout, so they go as a file's bytes
                packed[memory_location(position)] = np.frombuffer(stored_content(weights), np.uint8)
        if values:
            options.add_external_initializers(list(values), [v.value for v in values.values()])
        if packed:
            sizes = [content.size for content in packed.values()]
            options.add_external_initializers_from_files_in_memory(
                list(packed), list(packed.values()), sizes
            )
        yield


def _written_out(options: Any, model: OnnxModel, graph: Graph, stack: ExitStack) -> set[str]:
    chosen = {
        name: memory_location(position)
        for position, name in enumerate(model.external)
        if any(op.type in _REPACKING for op in graph.consumers.get(name, ()))
    }
    if sum(graph.operands[name].estimated_bytes for name in chosen) < _THROUGH_FILES_FROM_BYTES:
        return set()
    try:
        scratch = tempfile.TemporaryDirectory(prefix="hetplan-", ignore_cleanup_errors=True)
        folder = stack.enter_context(scratch)
        for name, location in chosen.items():
            Path(folder, location).write_bytes(stored_content(model.external[name]))
    except OSError:  # a full or read-only disk costs memory, and nothing else
        return set()
    options.add_session_config_entry(_FOLDER, folder)
    return set(chosen)
