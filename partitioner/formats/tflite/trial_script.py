"""Opens a model in LiteRT. It runs in a child process, since a kernel may crash on a bad one."""

from __future__ import annotations

from typing import Any

from ai_edge_litert.interpreter import Interpreter, OpResolverType


def output_shapes(content: bytes, with_xnnpack: bool) -> list[tuple[int, ...] | None]:
    """None for an output that gets its memory only at run time, as its size depends on values."""
    interpreter = _opened(content, with_xnnpack)
    shapes: list[tuple[int, ...] | None] = []
    for index in interpreter._interpreter.OutputIndices():
        shapes.append(tuple(map(int, interpreter._interpreter.TensorSize(int(index), 0))))
        try:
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


def _opened(content: bytes, with_xnnpack: bool) -> Any:
    kernels = (
        OpResolverType.AUTO if with_xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    )
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    return interpreter
