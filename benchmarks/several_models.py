"""Models planned together, against the best fixed division of the memory. Costs, not timings.

    python -m benchmarks.several_models [MODEL.onnx ...]

It plans each pair of the given models, at the shapes in the .npz beside each.
Without any, it generates some.
"""

from __future__ import annotations

import itertools
import math
import random
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.planner import branching, described, report
from hetplan import Plan, System, Tenant, load_model, load_system, plan_model, plan_models
from hetplan.errors import NoPlan

# A fixed division gives each model a whole number of these parts of the memory.
PARTS = 20
# The objective, the limit, and the first model's weight or rate; the others' is 1.
SETTINGS = (
    ("latency", "memory_bytes", 1),
    ("latency", "memory_bytes", 5),
    ("latency", "capacity_bytes", 1),
    ("throughput", "memory_bytes", 3),
)


def generated(seed: int) -> Tenant:
    rng = random.Random(seed)
    model = described(branching(rng.choice([15, 40, 80]), rng.choice([1, 2]), 3), seed=seed)
    for index, op in enumerate(model["operations"]):
        if op["type"] == "Conv":
            shape = [int(rng.lognormvariate(11, 1))]
            model["operands"].append(
                {"name": f"w{index}", "dtype": "float32", "shape": shape, "constant": True}
            )
            op["inputs"].append(f"w{index}")
    return Tenant(load_model(model))


def board(**limit: int) -> System:
    npu = {
        "name": "npu",
        "driver": "simulated",
        "performance": {kind: {"time": 0.1, "energy": 0.1} for kind in ("float32", "quant8")},
        "launch_us": 100,
        "transfer_gb_s": 4,
    }
    host = {"name": "cpu", "driver": "onnxruntime", "launch_us": 10}
    return load_system({"name": "board", "host": "cpu", "devices": [host, npu | limit]})


def joint_cost(plans: Sequence[Plan], factors: Sequence[float]) -> float:
    loads: Counter[str] = Counter()
    for plan, factor in zip(plans, factors, strict=True):
        for step in plan.steps:
            device = step.device if plan.objective == "throughput" else "all"
            loads[device] += factor * step.estimate.time_us  # type: ignore[assignment]
    return max(loads.values())


def best_division(
    tenants: Sequence[Tenant], factors: Sequence[float], objective: str, limit: str, size: int
) -> float:
    def within(tenant: Tenant, parts: int) -> Plan | None:
        try:
            system = board(**{limit: size * parts // PARTS})
            return plan_model(tenant.model, system, shapes=tenant.shapes, objective=objective)
        except NoPlan:
            return None

    plans = [[within(tenant, parts) for parts in range(PARTS + 1)] for tenant in tenants]
    divisions = (
        d for d in itertools.product(range(PARTS + 1), repeat=len(plans)) if sum(d) == PARTS
    )
    choices = ([own[parts] for own, parts in zip(plans, each, strict=True)] for each in divisions)
    return min(joint_cost([p for p in each if p], factors) for each in choices if all(each))


def compare(
    label: str, tenants: Sequence[Tenant], objective: str, limit: str, first: float
) -> float:
    """The device holds a third of the constants, and for a capacity the activations too."""
    factors = [first, *[1.0] * (len(tenants) - 1)]
    held = [
        plan_model(each.model, board(), shapes=each.shapes, strategy="priority").memory or {}
        for each in tenants
    ]
    size = sum(each["npu"].constant_bytes for each in held) // 3
    size += max(each["npu"].activation_bytes for each in held) * (limit == "capacity_bytes")
    is_rate = objective == "throughput"
    tenants = [
        replace(each, rate=factor) if is_rate else replace(each, weight=factor)
        for each, factor in zip(tenants, factors, strict=True)
    ]
    plans = plan_models(tenants, board(**{limit: size}), objective=objective)
    cost, fixed = (
        joint_cost(plans, factors),
        best_division(tenants, factors, objective, limit, size),
    )
    gap = plans[0].together.gap if plans[0].together else math.nan
    print(
        f"{label:28} {objective:10} {limit:14} {first:g}:1 {cost:12,.0f} {fixed:12,.0f} "
        f"{cost / fixed:8.4f}   gap {gap:.2%}",
        flush=True,
    )
    return cost / fixed


def groups(paths: Sequence[Path]) -> Iterator[tuple[str, list[Tenant]]]:
    if not paths:
        for seed, count in enumerate((2, 2, 2, 3)):
            yield (
                f"{count} generated, seed {seed}",
                [generated(10 * seed + n) for n in range(count)],
            )
    real = {
        path.stem: Tenant(
            load_model(path), {k: v.shape for k, v in np.load(path.with_suffix(".npz")).items()}
        )
        for path in paths
    }
    for pair in itertools.combinations(real, 2):
        yield " + ".join(pair), [real[name] for name in pair]


def main() -> None:
    ratios = [
        compare(label, tenants, *setting)
        for label, tenants in groups([Path(each) for each in sys.argv[1:]])
        for setting in SETTINGS
    ]
    mean = math.prod(ratios) ** (1 / len(ratios))
    what = "cost together ÷ best fixed division"
    report(f"{what}, worst", f"{max(ratios):.4f}", "≤ 1", max(ratios) <= 1 + 1e-9)
    report(f"{what}, geometric mean", f"{mean:.4f}", "≤ 1", mean <= 1)


if __name__ == "__main__":
    main()
