"""What a driver says about itself, so that an application's session can stand in for it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from partitioner.driver import PrepareOptions
from partitioner.graph import Graph

CPU_PROVIDER = "CPUExecutionProvider"


@dataclass(frozen=True)
class StockProvider:
    name: str = CPU_PROVIDER
    options: Mapping[str, str] = field(default_factory=dict)
    # Of a plug-in: its file here, and which of the devices that it offers.
    library: str | None = None
    position: int = 0
    # It cannot be held to layer annotations: a session that has both does not open.
    needs_context: bool = False
    # Why it cannot be opened on this machine.
    absent: str | None = None


@runtime_checkable
class RunsInOnnxRuntime(Protocol):
    def stock_provider(self, options: PrepareOptions) -> StockProvider: ...

    def compiled_step(self, sub_model: Graph, options: PrepareOptions) -> bytes:
        """A model of EPContext nodes alone. Raises DeviceFailed if the provider writes none."""
