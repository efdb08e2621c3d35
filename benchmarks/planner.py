"""How good the planner's latency is, how much of that it proves, and how fast it is.

python -m benchmarks.planner [CASES_FOLDER] [--only latency,speed,wide]

Without a cases folder it runs on generated graphs, whose optimum is known only where it is proved.
The speed section needs `pip install torch`. Plan costs are estimates; seconds are measured.
"""

from __future__ import annotations

import argparse
import json
import math
import operator
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from devices import load_system
from partitioner import Plan, load_model, plan_model

Json = dict[str, Any]
TYPES = ("Conv", "Conv", "Relu", "Add", "Mul", "Erf", "Softmax")
SECTIONS = ("latency", "speed", "wide")


def report(what: str, figure: str, target: str, met: bool) -> None:
    print(f"{what:58} {figure:>12}   target {target:10} {'met' if met else 'MISSED'}", flush=True)


def described(reads: list[list[int]], types: list[str] | None = None, seed: int = 0) -> Json:
    """A priced description in which operation `n` writes tensor `n + 1`, and 0 is the input."""
    rng = random.Random(seed)
    read = {tensor for tensors in reads for tensor in tensors}
    return {
        "operands": [
            {"name": f"t{n}", "dtype": "float32", "shape": [1024 * rng.randint(1, 64)]}
            for n in range(len(reads) + 1)
        ],
        "operations": [
            {
                "name": f"op{n}",
                "type": types[n] if types else rng.choice(TYPES),
                "inputs": [f"t{tensor}" for tensor in tensors],
                "outputs": [f"t{n + 1}"],
                "cost_us": round(rng.lognormvariate(5, 1), 2),
            }
            for n, tensors in enumerate(reads)
        ],
        "inputs": ["t0"],
        "outputs": [f"t{n}" for n in range(1, len(reads) + 1) if n not in read],
    }


def branching(count: int, branches: int, length: int) -> list[list[int]]:
    """Blocks in a chain, each of which forks into branches and joins them again."""
    reads: list[list[int]] = []
    while len(reads) < count:
        fork, ends = len(reads), []
        for _ in range(branches):
            reads += [[fork], *([len(reads) + n] for n in range(1, length))]
            ends.append(len(reads))
        reads.append(ends)
    return reads


def system_of(accelerators: int) -> Json:
    rng = random.Random(accelerators)
    devices = [
        {
            "name": f"accelerator{n}",
            "driver": "simulated",
            "ops": ["Conv", *rng.sample(TYPES[2:], 3)],
            "launch_us": rng.randint(50, 300),
            "transfer_gb_s": rng.randint(2, 10),
            "performance": {"float32": {"time": rng.uniform(0.05, 0.5), "energy": 0.2}},
        }
        for n in range(accelerators)
    ]
    host = {"name": "cpu", "driver": "onnxruntime", "launch_us": 10}
    return {"name": "generated", "host": "cpu", "devices": [host, *devices]}


def timed(model: Json | Path, system: Json | Path, strategy: str = "search") -> tuple[Plan, float]:
    """From the description to the verified plan."""
    loaded = load_system(system)
    start = time.perf_counter()
    plan = plan_model(load_model(model), loaded, strategy=strategy)
    return plan, time.perf_counter() - start


def show(name: str, plan: Plan, seconds: float, extra: str = "") -> None:
    print(
        f"  {name:34} {plan.cost:12.1f} µs  gap {plan.gap:7.2%}  {len(plan.steps):5} steps"
        f"  {seconds:6.2f} s  {extra}",
        flush=True,
    )


def latency(cases: Path | None, scratch: Path) -> None:
    if cases is None:
        gaps = []
        for branches, length in [(1, 3), (2, 4), (4, 3), (8, 4)]:
            for accelerators in (1, 2, 3):
                model = described(branching(300, branches, length), seed=accelerators)
                plan, seconds = timed(model, system_of(accelerators))
                show(f"{branches} branches, {accelerators + 1} devices", plan, seconds)
                gaps.append(plan.gap)
        report("largest proven gap", f"{max(gaps):.2%}", "≤ 10%", max(gaps) <= 0.1)
        return
    table = json.loads((cases / "latency.json").read_text())
    ratios, gaps, times, faults = [], [], [], []
    for case in table:
        name = f"{case['model']} on {case['system']}"
        model = cases / "models" / f"{case['model']}.json"
        system = cases / "systems" / f"{case['system']}.json"
        plan, seconds = timed(model, system)
        ratios.append(plan.cost / case["optimum_us"])
        gaps.append(plan.gap)
        times.append(seconds)
        show(name, plan, seconds, f"{ratios[-1]:.4f}× the optimum")
        faults += [f"{name}: {each}" for each in faults_of(case, model, system, plan, scratch)]
    mean, tight = statistics.geometric_mean(ratios), sum(gap <= 0.01 for gap in gaps)
    needed = math.ceil(len(table) * 20 / 24)
    report("latency / optimum, geometric mean", f"{mean:.5f}", "≤ 1.001", mean <= 1.001)
    report("latency / optimum, worst", f"{max(ratios):.5f}", "≤ 1.01", max(ratios) <= 1.01)
    report("cases with a proven gap ≤ 1%", f"{tight}/{len(table)}", f"≥ {needed}", tight >= needed)
    report("largest proven gap", f"{max(gaps):.2%}", "≤ 10%", max(gaps) <= 0.1)
    report("slowest case", f"{max(times):.2f} s", "about 1 s", max(times) <= 1.5)
    report("faults found by check_plan.py or the table", str(len(faults)), "0", not faults)
    print(*faults, sep="\n")


def faults_of(case: Json, model: Path, system: Path, searched: Plan, scratch: Path) -> list[str]:
    listed = {"nnapi": "nnapi_us", "priority": "priority_us", "host": "host_only_us"}
    plans = {"search": searched} | {each: timed(model, system, each)[0] for each in listed}
    faults = []
    for strategy, plan in plans.items():
        (scratch / "plan.json").write_text(plan.model_dump_json())
        checker = model.resolve().parents[2] / "check_plan.py"
        command = [sys.executable, str(checker), str(model), str(system), f"{scratch}/plan.json"]
        checked = subprocess.run(command, capture_output=True, text=True, check=False)
        if checked.returncode:
            faults.append(f"{strategy}: {checked.stderr.strip()}")
        # The table is rounded to a thousandth.
        if plan.lower_bound > case["optimum_us"] + 1e-3:
            faults.append(f"{strategy}: the bound {plan.lower_bound} is above the optimum")
        if strategy in listed and abs(plan.cost - case[listed[strategy]]) > 1e-3:
            faults.append(f"{strategy} costs {plan.cost}, not {case[listed[strategy]]}")
    if len(plans["nnapi"].steps) != case["nnapi_steps"]:
        faults.append(f"nnapi has {len(plans['nnapi'].steps)} steps, not {case['nnapi_steps']}")
    return faults


def speed() -> None:
    try:
        import torch
        from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner
        from torch.fx.passes.operator_support import create_op_support
    except ImportError:
        print("speed: skipped, since torch is not installed")
        return
    system = system_of(1)
    system["devices"][1]["ops"] = ["Add"]
    support = create_op_support(lambda _, node: node.target is operator.add)
    for count, target in [(1000, 5), (3000, 50)]:
        rng = random.Random(count)
        reads = [[n, max(n - rng.randint(1, 4), 0)] for n in range(count)]
        types = ["Mul" if n % 10 == 9 else "Add" for n in range(count)]
        graph = torch.fx.Graph()
        nodes = [graph.placeholder("x")]
        for tensors, kind in zip(reads, types, strict=True):
            function = operator.add if kind == "Add" else operator.mul
            nodes.append(graph.call_function(function, tuple(nodes[t] for t in tensors)))
        graph.output(nodes[-1])
        module = torch.fx.GraphModule(torch.nn.Module(), graph)
        model = described(reads, types)
        plan, before = timed(model, system)
        start = time.perf_counter()
        CapabilityBasedPartitioner(module, support, True).propose_partitions()
        theirs = time.perf_counter() - start
        ours = (before + timed(model, system)[1]) / 2
        show(f"chain of {count}", plan, ours, f"torch.fx {theirs:.2f} s")
        ratio = theirs / ours
        report(f"faster than torch.fx at {count}", f"{ratio:.1f}×", f"≥ {target}×", ratio >= target)


def wide() -> None:
    slowest = 0.0
    for name, reads, accelerators in [
        ("1,000 branches, 4 devices", branching(1, 1000, 3), 3),
        ("300 operations, 16 devices", branching(300, 4, 3), 15),
        ("1,000 branches, 16 devices", branching(1, 1000, 3), 15),
    ]:
        plan, seconds = timed(described(reads), system_of(accelerators))
        show(name, plan, seconds)
        slowest = max(slowest, seconds)
    report("slowest wide graph or large system", f"{slowest:.1f} s", "no hang", slowest < 60)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="?", type=Path)
    parser.add_argument("--only", default=",".join(SECTIONS))
    arguments = parser.parse_args()
    chosen = arguments.only.split(",")
    if not set(chosen) <= set(SECTIONS):
        parser.error(f"--only takes some of {', '.join(SECTIONS)}")
    with tempfile.TemporaryDirectory() as folder:
        if "latency" in chosen:
            latency(arguments.cases, Path(folder))
        if "wide" in chosen:
            wide()
        if "speed" in chosen:
            speed()


if __name__ == "__main__":
    main()
