"""What a plan says of the state that it carries from run to run."""

from __future__ import annotations

from collections.abc import Sequence

from partitioner.driver import System
from partitioner.graph import Graph
from partitioner.plan import PlanStep, StateRecord


def state_records(graph: Graph, system: System, steps: Sequence[PlanStep]) -> list[StateRecord]:
    written_on = {name: step.device for step in steps for name in step.model_outputs}
    return [
        StateRecord(
            input=link.input,
            output=link.output,
            device=written_on[link.output] if link.resident else system.host,
            resident=link.resident,
            in_place=link.in_place,
            bytes=graph.state_bytes(link),
        )
        for link in graph.state
    ]


def state_assumptions(graph: Graph, system: System, steps: Sequence[PlanStep]) -> list[str]:
    records = state_records(graph, system, steps)
    devices = dict.fromkeys(record.device for record in records if record.resident)
    return [
        f"{device} keeps state at no cost, as it can when deployed; its driver here is handed the "
        "state from the host's memory at each run"
        for device in devices
        if system.performance(device).transfer_gb_s
        and not getattr(system.driver(device), "keeps_state", False)
    ]
