"""How good the planner's period and makespan are, and how fast it finds them.

python -m benchmarks.parallel [CASES_FOLDER] [--only period,makespan,wide,growth]

Without a cases folder it runs on generated graphs. Plan costs are estimates; seconds are measured.
`growth` takes over a minute, and runs only when it is named.
"""

from __future__ import annotations

import argparse
import itertools
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.planner import Json, branching, described, report, show, system_of
from devices import load_system
from partitioner import Plan, load_model, plan_model
from partitioner.formats import specialise
from partitioner.plan.options import PlanOptions
from partitioner.planning.context import PlanningContext
from partitioner.planning.control_flow.scope import build_scope
from partitioner.planning.pricing import Step, price
from partitioner.planning.problem import Problem
from partitioner.planning.tracker import form_steps

Source = Json | Path
SECTIONS = ("period", "makespan", "wide", "growth")
# The published periods are rounded to a thousandth.
ROUNDING_US = 1e-3


def timed(model: Source, system: Source, objective: str) -> tuple[Plan, float]:
    loaded = load_system(system)
    start = time.perf_counter()
    plan = plan_model(load_model(model), loaded, objective=objective)
    return plan, time.perf_counter() - start


def is_valid(cases: Path, model: Source, system: Source, plan: Plan) -> bool:
    """By the independent checker that lies beside the cases."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "plan.json")).write_text(plan.model_dump_json())
        command = [cases.resolve().parent / "check_plan.py", model, system, path]
        checked = subprocess.run([sys.executable, *map(str, command)], stdout=subprocess.DEVNULL)
    return checked.returncode == 0


def problem_of(model: Source, system: Source) -> Problem:
    graph, loaded = specialise(load_model(model), None, None), load_system(system)
    return build_scope(PlanningContext(graph, graph, loaded, PlanOptions())).problem


def heft_us(problem: Problem) -> float:
    """HEFT (Topcuoglu, Hariri and Wu, 2002), priced by the plan's cost model.

    HEFT knows no steps, so its schedule gets the best of three ways to form them.
    """
    makespans = []
    for pays_launches in (True, False):
        order, placement = heft(problem, pays_launches)
        runs = itertools.groupby(order, placement.__getitem__)
        for steps in (
            [Step(placement[unit], [unit]) for unit in order],
            [Step(device, list(units)) for device, units in runs],
            form_steps(problem, placement),
        ):
            makespans.append(price(problem, steps).makespan_us)
    return min(makespans)


def heft(problem: Problem, pays_launches: bool) -> tuple[list[int], list[int]]:
    """The units by start time, and each unit's device."""
    units, devices = range(problem.unit_count), problem.devices
    cost = [
        {d: t + pays_launches * devices[d].launch_us for d, t in enumerate(row) if t < math.inf}
        for row in problem.time
    ]

    def sending(source: int, on: int, target: int, to: int) -> float:
        size = sum(
            problem.tensor_bytes[t] for t in problem.reads[target] if problem.producer[t] == source
        )
        return 0.0 if on == to else size * (devices[on].us_per_byte + devices[to].us_per_byte)

    rank = [0.0] * len(units)
    for unit in reversed(units):
        onward = [
            rank[after]
            + statistics.fmean(sending(unit, a, after, b) for a in cost[unit] for b in cost[after])
            for after in problem.successors[unit]
        ]
        rank[unit] = statistics.fmean(cost[unit].values()) + max(onward, default=0.0)
    busy: list[list[tuple[float, float]]] = [[] for _ in devices]
    placement, spans = [0] * len(units), [(0.0, 0.0)] * len(units)
    for unit in sorted(units, key=lambda unit: -rank[unit]):
        choices = []
        for device, duration in cost[unit].items():
            arrivals = (
                spans[before][1] + sending(before, placement[before], unit, device)
                for before in problem.predecessors[unit]
            )
            start = max(arrivals, default=0.0)
            for begin, end in sorted(busy[device]):
                if start + duration <= begin:
                    break
                start = max(start, end)
            choices.append((start + duration, start, device))
        end, start, placement[unit] = min(choices)
        spans[unit] = (start, end)
        busy[placement[unit]].append(spans[unit])
    return sorted(units, key=spans.__getitem__), placement


def generated() -> list[tuple[str, Source, Source]]:
    return [
        (
            f"{branches} branches, {accelerators + 1} devices",
            described(branching(300, branches, 3), seed=accelerators),
            system_of(accelerators),
        )
        for branches in (1, 3, 8)
        for accelerators in (1, 3)
    ]


def period(cases: Path | None) -> None:
    if cases is None:
        for name, model, system in generated():
            show(name, *timed(model, system, "throughput"))
        return
    ratios, times, worse, invalid = [], [], 0, 0
    for case in json.loads((cases / "throughput.json").read_text()):
        name, published = case["model"], case["published_method_period_us"]
        model, system = (cases / "pipelines" / f"{name}{end}.json" for end in ("", ".system"))
        plan, seconds = timed(model, system, "throughput")
        ratios.append(plan.cost / published)
        times.append(seconds)
        worse += plan.cost > published + ROUNDING_US
        invalid += not is_valid(cases, model, system, plan)
        show(name, plan, seconds, f"{ratios[-1]:.4f}× the published method")
    mean = statistics.geometric_mean(ratios)
    report("period / published method, geometric mean", f"{mean:.4f}", "< 1", mean < 1)
    report("cases worse than the published method", str(worse), "0", not worse)
    report("slowest case", f"{max(times):.2f} s", "≤ 4 s", max(times) <= 4)
    report("plans that check_plan.py refuses", str(invalid), "0", not invalid)


def makespan(cases: Path | None) -> None:
    table = generated()
    if cases is not None:
        table = [
            (
                f"{case['model']} on {case['system']}",
                cases / "models" / f"{case['model']}.json",
                cases / "systems" / f"{case['system']}.json",
            )
            for case in json.loads((cases / "latency.json").read_text())
        ]
    ratios: dict[str, list[float]] = {"HEFT": [], "the latency plan": []}
    times, invalid = [], 0
    for name, model, system in table:
        plan, seconds = timed(model, system, "makespan")
        times.append(seconds)
        for_latency = timed(model, system, "latency")[0]
        rivals = heft_us(problem_of(model, system)), for_latency.estimate.makespan_us
        for each, rival in zip(ratios.values(), rivals, strict=True):
            each.append(plan.cost / rival)
        invalid += cases is not None and not is_valid(cases, model, system, plan)
        show(name, plan, seconds, ", ".join(f"{r[-1]:.3f}× {n}" for n, r in ratios.items()))
    for rival_name, each in ratios.items():
        mean, worst = statistics.geometric_mean(each), max(each)
        report(f"makespan / {rival_name}, geometric mean", f"{mean:.4f}", "≤ 1", mean <= 1)
        report(f"makespan / {rival_name}, worst", f"{worst:.4f}", "≤ 1", worst <= 1 + 1e-9)
    middle = statistics.median(times)
    report("median case", f"{middle:.2f} s", "about 1 s", middle <= 1.5)
    if cases is not None:
        report("plans that check_plan.py refuses", str(invalid), "0", not invalid)


def wide() -> None:
    slowest = 0.0
    for objective in ("makespan", "throughput"):
        for name, reads, accelerators in [
            ("1,000 branches", branching(1, 1000, 3), 3),
            ("16 devices", branching(300, 4, 3), 15),
            ("both", branching(1, 1000, 3), 15),
        ]:
            plan, seconds = timed(described(reads), system_of(accelerators), objective)
            show(f"{name}, {objective}", plan, seconds)
            slowest = max(slowest, seconds)
    report("slowest wide graph or large system", f"{slowest:.1f} s", "no hang", slowest < 60)


def growth(cases: Path | None) -> None:
    system = system_of(3) if cases is None else cases / "systems" / "three-way.json"
    for objective in ("makespan", "throughput"):
        times = []
        for count in (10_000, 100_000):
            if cases is None:
                model = described(branching(count, 4, 5))
            else:
                maker = [sys.executable, str(cases.resolve().parent / "make_graph.py"), str(count)]
                model = json.loads(subprocess.check_output(maker))
            plan, seconds = timed(model, system, objective)
            show(f"{count} operations, {objective}", plan, seconds)
            times.append(seconds)
        ratio = times[1] / times[0]
        report(f"{objective}: time of 100,000 / 10,000", f"{ratio:.1f}×", "≤ 12×", ratio <= 12)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="?", type=Path)
    parser.add_argument("--only", default=",".join(SECTIONS[:-1]))
    arguments = parser.parse_args()
    chosen = arguments.only.split(",")
    if not set(chosen) <= set(SECTIONS):
        parser.error(f"--only takes some of {', '.join(SECTIONS)}")
    if "period" in chosen:
        period(arguments.cases)
    if "makespan" in chosen:
        makespan(arguments.cases)
    if "wide" in chosen:
        wide()
    if "growth" in chosen:
        growth(arguments.cases)


if __name__ == "__main__":
    main()
