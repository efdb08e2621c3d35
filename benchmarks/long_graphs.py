"""What the planner proves on long, branchy graphs, and what it costs there.

    python -m benchmarks.long_graphs [CASES_FOLDER] [--only gap,reading,growth]

With a cases folder, the graphs and the system are that folder's. Seconds are the processor's.
"""

from __future__ import annotations

import argparse
import json
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.planner import described, report, show, system_of
from devices import load_system
from partitioner import Plan, load_model, plan_model

SECTIONS = ("gap", "reading", "growth")
BLOCK = 20
ROUNDS = 3


def blocks(count: int, rng: random.Random) -> list[list[int]]:
    """Each operation reads one or two recent tensors, and the last of a block reads all of it."""
    return [
        list(range(n + 1 - BLOCK, n + 1))
        if n % BLOCK == BLOCK - 1
        else sorted({max(n - rng.randrange(reach), 0) for reach in (3, 12)[: rng.randint(1, 2)]})
        for n in range(count)
    ]


@dataclass(frozen=True)
class Files:
    cases: Path | None
    scratch: Path

    def system(self) -> Path:
        if self.cases:
            return self.cases / "systems" / "three-way.json"
        (path := self.scratch / "system.json").write_text(json.dumps(system_of(3)))
        return path

    def model(self, count: int, seed: int = 0) -> Path:
        path = self.scratch / f"{count} operations, seed {seed}.json"
        if self.cases:
            maker = [sys.executable, self.cases.resolve().parent / "make_graph.py", count, seed]
            path.write_bytes(subprocess.check_output(list(map(str, maker))))
        else:
            path.write_text(json.dumps(described(blocks(count, random.Random(seed)), seed=seed)))
        return path


def timed(model: Path, system: Path, strategy: str) -> tuple[Plan, float]:
    """From the file to the verified plan."""
    loaded, start = load_system(system), time.process_time()
    plan = plan_model(load_model(model), loaded, strategy=strategy)
    return plan, time.process_time() - start


def gap(files: Files) -> None:
    gaps = []
    for count, seed in [(1000, 0), (3000, 0), (10_000, 0), (10_000, 1), (10_000, 2), (30_000, 0)]:
        plan, seconds = timed(model := files.model(count, seed), files.system(), "search")
        show(model.stem, plan, seconds)
        gaps.append(plan.gap)
    report("largest proven gap", f"{max(gaps):.2%}", "≤ 5%", max(gaps) <= 0.05)


def reading(files: Files) -> None:
    model, system = files.model(100_000), load_system(files.system())

    def parse() -> object:
        with model.open() as file:
            return json.load(file)

    def seconds(run: Callable[[], object]) -> float:
        start = time.process_time()
        run()
        return time.process_time() - start

    ratios = []
    for _ in range(ROUNDS):
        before = seconds(parse)
        ours = seconds(lambda: plan_model(load_model(model), system, strategy="nnapi"))
        theirs = (before + seconds(parse)) / 2
        print(f"  {model.stem}: {ours:.2f} s, and json.load {theirs:.2f} s", flush=True)
        ratios.append(ours / theirs)
    ratio = statistics.median(ratios)
    report("the nnapi strategy / json.load", f"{ratio:.1f}×", "≤ 10×", ratio <= 10)


def growth(files: Files) -> None:
    runs = []
    for count, strategy in [(10_000, "search"), (100_000, "nnapi"), (100_000, "search")]:
        measured = ["--measure", str(files.model(count)), str(files.system()), strategy]
        command = [sys.executable, "-m", "benchmarks.long_graphs", *measured]
        *lines, last = subprocess.check_output(command, text=True).splitlines()
        print(*lines, sep="\n")
        runs.append(json.loads(last))
    small, rule, large = runs
    for what, ratio, target in [
        ("time of 100,000 operations / 10,000", large["seconds"] / small["seconds"], 12),
        ("added memory of 100,000 operations / 10,000", large["memory"] / small["memory"], 12),
        ("time of 100,000 operations / the nnapi strategy", large["seconds"] / rule["seconds"], 10),
    ]:
        report(what, f"{ratio:.1f}×", f"≤ {target}×", ratio <= target)


def measure(model: str, system: str, strategy: str) -> None:
    """Runs in a process of its own, so that the peak of memory is this plan's."""
    load_system(Path(system))
    at_rest = peak_memory()
    plan, seconds = timed(Path(model), Path(system), strategy)
    memory = peak_memory() - at_rest
    show(Path(model).stem, plan, seconds, f"{memory / 1e6:.0f} MB, {strategy}")
    print(json.dumps({"seconds": seconds, "memory": memory}))


def peak_memory() -> int:
    # On Linux, getrusage's peak is inherited from the parent.
    if (status := Path("/proc/self/status")).exists():
        return 1024 * int(status.read_text().split("VmHWM:")[1].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="?", type=Path)
    parser.add_argument("--only", default=",".join(SECTIONS))
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        measure(*arguments.measure)
        return
    chosen = arguments.only.split(",")
    if not set(chosen) <= set(SECTIONS):
        parser.error(f"--only takes some of {', '.join(SECTIONS)}")
    with tempfile.TemporaryDirectory() as scratch:
        for section in gap, reading, growth:
            if section.__name__ in chosen:
                section(Files(arguments.cases, Path(scratch)))


if __name__ == "__main__":
    main()
