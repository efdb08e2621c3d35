"""Opens a model in LiteRT. It runs in a child process, since a kernel may crash on a bad one."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType


def output_shapes(
    content: bytes, with_xnnpack: bool, are_arrays: list[bool]
) -> list[tuple[int, ...] | None]:
    """None for an output that gets its memory only at run time, as its size depends on values.

    That shows only when a view of it is asked for, which crashes unless numpy has its type.
    """
    interpreter = _opened(content, with_xnnpack)
    shapes: list[tuple[int, ...] | None] = []
    for index, is_array in zip(interpreter._interpreter.OutputIndices(), are_arrays, strict=True):
        shapes.append(tuple(map(int, interpreter._interpreter.TensorSize(int(index), 0))))
        try:
            if is_array:
                interpreter.tensor(int(index))()
        except ValueError as error:
            if "null" in str(error):
                shapes[-1] = None
    return shapes


def output_values(content: bytes) -> list[Any]:
    """Of a model without inputs."""
    interpreter = _opened(content, with_xnnpack=False)
    interpreter.invoke()
    return [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]


def rehearse(content: bytes, with_xnnpack: bool, invoke: bool) -> None:
    """Raises only if it cannot be opened: the made-up inputs may well be wrong for it."""
    interpreter = _opened(content, with_xnnpack)
    if invoke:
        with suppress(RuntimeError, ValueError):
            _invoke(interpreter)


def _invoke(interpreter: Any) -> None:
    for each in interpreter.get_input_details():
        # Ones suit a divisor, a size and nearly every index.
        value = np.ones(each["shape"], each["dtype"])
        if value.size:
            interpreter.set_tensor(each["index"], value)
    interpreter.invoke()
    for each in interpreter.get_output_details():
        interpreter.get_tensor(each["index"])


def _opened(content: bytes, with_xnnpack: bool) -> Any:
    kernels = (
        OpResolverType.AUTO if with_xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    )
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    return interpreter
