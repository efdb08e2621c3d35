"""Creates ONNX Runtime sessions that can live side by side."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import onnxruntime

from devices.onnxruntime.io_binding import OrtPrepared
from devices.onnxruntime.shared_weights import with_shared_weights
from devices.onnxruntime.supplied_weights import supplied_weights
from partitioner.costs.roofline import host_time_us
from partitioner.errors import NotRunnable
from partitioner.exporting.stock.provider import CPU_PROVIDER
from partitioner.formats.onnx.passes.evaluation import runtime_message
from partitioner.formats.onnx.passes.unreliable_shapes import is_safer_without_shapes
from partitioner.formats.onnx.writer import write_onnx
from partitioner.graph import Graph
from partitioner.graph.rewriting import misleads_inference

# Each session starts threads of its own, so a small step gets only as many as it can use.
_WORK_PER_THREAD_US = 100
_MARGIN_FOR_ASSUMED_SHAPES = 10
_DISABLED_OPTIMISERS = "optimization.disable_specified_optimizers"

_registration = threading.Lock()
_arena_registered = False


def open_session(
    sub_model: Graph,
    threads: int | None,
    providers: Sequence[Any] = (CPU_PROVIDER,),
    configure: Callable[[Any], None] | None = None,
) -> OrtPrepared:
    """Raises NotRunnable if the runtime refuses.

    `configure` may adjust the SessionOptions. Without `providers`, it adds them there.
    """
    # Another provider compiles constants into the step.
    on_cpu = tuple(providers) == (CPU_PROVIDER,)
    graph, shared = with_shared_weights(sub_model) if on_cpu else (sub_model, {})
    graph = _with_captured_casts_kept(graph)
    # Given shapes, the runtime's inference rejects some things that its kernels take, checks every
    # branch, even one that those shapes rule out, and builds on the few shapes that it gets wrong.
    misled = on_cpu and misleads_inference(graph)
    for with_shapes in (False,) if misled and is_safer_without_shapes(graph) else (True, False):
        model = write_onnx(graph, with_shapes=with_shapes)
        options = _session_options(_useful_threads(sub_model, threads))
        if on_cpu:
            # Static shapes unlock this fusion, whose kernel is slower than the two it replaces.
            # The runtime's folding would take a Shape from what it has inferred.
            disabled = "SkipLayerNormFusion" + ";ConstantFolding" * misled
            options.add_session_config_entry(_DISABLED_OPTIMISERS, disabled)
        if configure:
            configure(options)
        with supplied_weights(options, model, graph, repacks=on_cpu):
            try:
                session = onnxruntime.InferenceSession(
                    model.content, options, list(providers) or None, enable_fallback=False
                )
            except Exception as error:  # the runtime's errors have no common base
                failure = error
            else:
                return OrtPrepared(session, sub_model, shared)
    raise NotRunnable(runtime_message(failure)) from failure


def _with_captured_casts_kept(graph: Graph) -> Graph:
    """The runtime removes a Cast that undoes another, even if a body still reads its result."""
    captured = dict.fromkeys(name for op in graph.operations for name in op.captures)
    casts = [
        name
        for name in captured
        if (op := graph.producers.get(name)) and op.type == "Cast" and name not in graph.outputs
        if (before := graph.producers.get(op.inputs[0])) and before.type == "Cast"
    ]
    return replace(graph, outputs=(*graph.outputs, *casts)) if casts else graph


def _useful_threads(sub_model: Graph, allowed: int | None) -> int | None:
    work_us = sum(
        host_time_us(replace(op, cost_us=None), sub_model, "") for op in sub_model.operations
    )
    if any(operand.static_shape is None for operand in sub_model.operands.values()):
        work_us *= _MARGIN_FOR_ASSUMED_SHAPES
    useful = 1 + int(work_us // _WORK_PER_THREAD_US)
    return useful if useful < (allowed or (os.cpu_count() or 1) // 2 + 1) else allowed


def _session_options(threads: int | None) -> Any:
    _register_shared_arena()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or 0
    # Errors reach the caller as exceptions; logging them as well would repeat them.
    options.log_severity_level = 4
    # Threads that go on spinning after their step would starve the next step's.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # An arena for each session doubles resident memory. Weights stay out of the shared one, which
    # never gives memory back.
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
    # A pattern takes one block of its own in that arena, on top of what the first run took.
    options.enable_mem_pattern = False
    return options


def _register_shared_arena() -> None:
    global _arena_registered
    with _registration:
        if not _arena_registered:
            memory = onnxruntime.OrtMemoryInfo(
                "Cpu",
                onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR,
                0,
                onnxruntime.OrtMemType.DEFAULT,
            )
            # It fails only if the application has registered one, which serves as well.
            with contextlib.suppress(RuntimeError):
                onnxruntime.create_and_register_allocator(memory, onnxruntime.OrtArenaCfg({}))
            _arena_registered = True
