"""Opens files in stock ONNX Runtime, in a child process: a compiler may crash, and it prints."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from partitioner.errors import DeviceFailed
from partitioner.exporting.stock.provider import StockProvider
from partitioner.formats import format_of
from partitioner.formats.weights import WeightStore
from partitioner.graph import Graph
from partitioner.isolation import CallFailed, ChildKilled, IsolatedScript

SCRIPT = Path(__file__).with_name("child_script.py")
_COMPILE_TIMEOUT_S = 1800
# What the runtime appends to the name of a node that it rewrites for another layout.
_REWRITTEN = re.compile(r"(?:_token_\d+)+$")

_child = IsolatedScript(SCRIPT)


class Interrupted(DeviceFailed):
    """The child was stopped from outside, which says nothing of the model."""


def assignment(
    path: Path,
    providers: Sequence[StockProvider],
    config: Mapping[str, str] | None = None,
    *,
    optimise: bool = True,
) -> list[tuple[str, str]]:
    """Each node's name and provider, in bodies too. Raises DeviceFailed unless the file opens."""
    from partitioner.formats.onnx.passes.evaluation import runtime_message

    arguments = str(path), list(map(asdict, providers)), config or {}, optimise
    try:
        return list(_child.call("assignment", *arguments, timeout_s=_COMPILE_TIMEOUT_S))
    except ChildKilled as cause:
        raise Interrupted(f"ONNX Runtime gave no answer: {cause}") from cause
    except CallFailed as cause:
        raise DeviceFailed(runtime_message(cause)) from cause


def original_name(node: str, known: Collection[str]) -> str:
    return node if node in known else _REWRITTEN.sub("", node)


@contextmanager
def step_file(sub_model: Graph) -> Iterator[Path]:
    """In a folder of its own, which goes with it."""
    with tempfile.TemporaryDirectory(prefix="hetplan-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, "step.onnx")
        with path.with_name("weights.bin").open("wb") as file:
            format_of(sub_model).write_step(sub_model, path, WeightStore(file, "weights.bin"))
        yield path


def compiled_context(sub_model: Graph, provider: StockProvider, *, optimise: bool = True) -> bytes:
    """The step as EPContext nodes that hold the provider's binary. Raises DeviceFailed."""
    with step_file(sub_model) as path:
        result = path.with_name("context.onnx")
        config = {
            "ep.context_enable": "1",
            "ep.context_embed_mode": "1",
            "ep.context_file_path": str(result),
            "session.disable_cpu_ep_fallback": "1",
        }
        assignment(path, [provider], config, optimise=optimise)
        if not result.exists():
            raise DeviceFailed("it writes no EPContext node")
        return result.read_bytes()
