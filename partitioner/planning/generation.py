"""What a decoder's plan means in tokens: how soon the first, and how many a second."""

from __future__ import annotations

from dataclasses import replace

from partitioner.formats import format_of
from partitioner.graph.rewriting import with_operands
from partitioner.plan import GenerationRecord, Plan
from partitioner.planning.context import PlanningContext
from partitioner.planning.pricing import price
from partitioner.planning.problem import build_problem
from partitioner.planning.solution import schedule_in


def with_generation(context: PlanningContext, plan: Plan) -> Plan:
    """Prefill runs the same steps on the largest chunk. The prompt is taken as half the context."""
    tokens, graph = context.options.context, context.graph
    if tokens is None:
        return plan
    chunk = graph.operands[format_of(graph).decoder_layout(graph, context.limits).tokens]
    widest = with_operands(graph, lambda o: replace(o, assumed_shape=o.largest_shape))
    problem = build_problem(widest, context.costs, [{} for _ in context.system.drivers])
    prefill = price(problem, schedule_in(plan, problem))
    # A token waits for the one before it, so requests never overlap, and steps only if planned to.
    figure = "makespan_us" if plan.objective == "makespan" else "latency_us"
    prompt, token_us = tokens // 2, getattr(plan.estimate, figure)
    record = GenerationRecord(
        context=tokens,
        prompt_tokens=prompt,
        first_token_us=-(-prompt // chunk.largest_shape[1]) * getattr(prefill, figure),
        tokens_per_second=1e6 / token_us if token_us else 0.0,
    )
    return plan.model_copy(update={"generation": record})
