"""The README's figures for the planner, from public models and the built-in systems alone.

    python -m benchmarks.headline [CORPUS_FOLDER]

Models that the folder lacks are downloaded into it, which needs `pip install huggingface_hub`.
Plan costs are estimates, and the same on every machine; seconds are the processor's.
"""

from __future__ import annotations

import argparse
import itertools
import statistics
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.contiguous_stages import contiguous_period_us
from benchmarks.corpus import CORPUS, fetch_model
from benchmarks.memory import checked_pool
from benchmarks.parallel import heft_us
from benchmarks.planner import Json, show
from devices import load_system
from partitioner import Plan, load_model
from partitioner.planning.context import PlanningContext
from partitioner.planning.control_flow.scope import build_scope
from partitioner.planning.planner import make_plan
from partitioner.planning.problem import Problem

SYSTEMS = ("phone", "laptop", "edge-gpu", "usb-stick")
# The rivals for makespan and period know no control flow, and take quadratic time.
PLAIN_MODELS = ("minilm", "ocr_det", "ocr_cls", "resnet50", "inception_v1", "shufflenet")
PIPELINE: Json = {
    "name": "pipeline",
    "host": "cpu",
    "devices": [
        {"name": "cpu", "driver": "onnxruntime", "launch_us": 10},
        *(
            {
                "name": f"accelerator{n}",
                "driver": "simulated",
                "launch_us": 50,
                "transfer_gb_s": 8,
                "performance": {kind: {"time": 0.2} for kind in ("float32", "quant8")},
            }
            for n in range(4)
        ),
    ],
}
Row = tuple[str, str]


class Case(NamedTuple):
    path: Path
    shapes: dict[str, tuple[int, ...]]
    system: Json | str

    def context(self, **options: str) -> PlanningContext:
        model, system = load_model(self.path), load_system(self.system)
        return PlanningContext.new(model, system, self.shapes, **options)

    def problem(self) -> Problem:
        return build_scope(self.context()).problem

    def planned(self, **options: str) -> tuple[Plan, float]:
        """With the seconds from the file to the verified plan."""
        start = time.process_time()
        plan = make_plan(self.context(**options))
        seconds = time.process_time() - start
        show(f"{self.path.stem} on {plan.system.name}", plan, seconds, " ".join(options.values()))
        return plan, seconds


def cases(folder: Path, models: Iterable[str], systems: Iterable[Json | str]) -> list[Case]:
    fetched = [fetch_model(name, folder) for name in models]
    return [
        Case(path, {name: value.shape for name, value in inputs.items()}, system)
        for (path, inputs), system in itertools.product(fetched, systems)
    ]


def spread(ratios: list[float]) -> str:
    mean = statistics.geometric_mean(ratios)
    return f"{mean:.3f}× in the geometric mean; {min(ratios):.3f}× to {max(ratios):.3f}×"


def proofs(plans: Iterable[Plan], seconds: Iterable[float]) -> str:
    gaps, times = [plan.gap for plan in plans], list(seconds)
    return (
        f"proven optimal on {gaps.count(0)} of {len(gaps)}, largest gap {max(gaps):.1%}; "
        f"median {statistics.median(times):.2f} s, slowest {max(times):.2f} s"
    )


def latency_and_pool(chosen: list[Case]) -> Iterator[Row]:
    plans, seconds = zip(*(case.planned() for case in chosen), strict=True)
    by_rule = [case.planned(strategy="nnapi")[0] for case in chosen]
    yield "latency", proofs(plans, seconds)
    ratios = [rule.cost / plan.cost for rule, plan in zip(by_rule, plans, strict=True)]
    yield "NNAPI's rule ÷ our latency", spread(ratios)
    pools = [checked_pool(plan.pool) for plan in (*plans, *by_rule)]
    at_bound = sum(pool.size == pool.lower_bound for pool in pools)
    used = [pool for pool in pools if pool.size]
    yield (
        "pools of those plans, ours and NNAPI's",
        f"{at_bound} of {len(pools)} at the lower bound, "
        f"worst {max(pool.size / pool.lower_bound for pool in used):.3f}×",
    )
    yield "pool without reuse ÷ ours", spread([p.size_without_reuse / p.size for p in used])


def makespan(chosen: list[Case]) -> Iterator[Row]:
    plans, seconds = zip(*(case.planned(objective="makespan") for case in chosen), strict=True)
    yield "makespan", proofs(plans, seconds)
    ratios = [p.cost / heft_us(case.problem()) for p, case in zip(plans, chosen, strict=True)]
    yield "our makespan ÷ a HEFT list schedule's", spread(ratios)


def period(chosen: list[Case]) -> Iterator[Row]:
    plans, seconds = zip(*(case.planned(objective="throughput") for case in chosen), strict=True)
    yield "pipeline period", proofs(plans, seconds)
    rivals = [contiguous_period_us(case.problem()) for case in chosen]
    ratios = [plan.cost / rival for plan, rival in zip(plans, rivals, strict=True)]
    yield "our period ÷ that of the best contiguous stages", spread(ratios)


def table(folder: Path) -> list[Row]:
    return [
        *latency_and_pool(cases(folder, CORPUS, SYSTEMS)),
        *makespan(cases(folder, PLAIN_MODELS, SYSTEMS)),
        *period(cases(folder, PLAIN_MODELS, [PIPELINE])),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="?", type=Path)
    folder = parser.parse_args().corpus
    with tempfile.TemporaryDirectory() as scratch:
        rows = table(folder or Path(scratch))
    print("\n| what | result |\n|---|---|")
    for what, result in rows:
        print(f"| {what} | {result} |")


if __name__ == "__main__":
    main()
