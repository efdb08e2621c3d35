"""The records of a model and of a plan."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from partitioner.formats import format_of
from partitioner.formats.state import cache_pairs

from ... import Graph, Plan
from ...types import Operand
from ..store.layout import RECORD_FILE
from .records import ModelInfo, PlanSummary, TensorInfo


def describe_model(graph: Graph, folder: Path) -> ModelInfo:
    return ModelInfo(
        id=graph.sha256,
        name=graph.name,
        size_bytes=model_bytes(folder),
        operations=len(graph.operations),
        inputs=describe_tensors(operands_of(graph, graph.inputs)),
        outputs=describe_tensors(operands_of(graph, graph.outputs)),
        signatures=list(graph.signatures),
        format=graph.format,
        quantised=format_of(graph).is_quantised(graph),
        cache=cache_pairs(graph),
    )


def model_bytes(folder: Path) -> int:
    uploaded = (path for path in folder.rglob("*") if path != folder / RECORD_FILE)
    return sum(path.stat().st_size for path in uploaded if path.is_file())


def describe_plan(plan: Plan, plan_id: str, name: str | None, model_id: str) -> PlanSummary:
    return PlanSummary(
        id=plan_id,
        name=name,
        model_id=model_id,
        model=plan.model.name,
        system=plan.system.name,
        strategy=plan.strategy,
        objective=plan.objective,
        steps=len(plan.steps),
        devices=list(dict.fromkeys(step.device for step in plan.steps)),
        simulated=plan.system.simulated,
        estimate=plan.estimate,
        gap=plan.gap,
        runnable=plan.runnable,
        shapes=plan.model.shapes,
        hints=plan.model.hints,
        signature=plan.model.signature,
        options=plan.options,
        system_sha256=plan.system.sha256,
        costs_sha256=plan.costs.sha256 if plan.costs else None,
    )


def operands_of(graph: Graph, names: Iterable[str]) -> list[Operand]:
    return [graph.operands.get(name) or Operand(name) for name in dict.fromkeys(names)]


def describe_tensors(operands: Iterable[Operand]) -> list[TensorInfo]:
    return [
        TensorInfo(
            name=operand.name,
            dtype=operand.dtype,
            shape=None if operand.shape is None else list(operand.shape),
            kind=operand.kind,
        )
        for operand in operands
    ]
