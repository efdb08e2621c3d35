"""How small the allocator's layouts are, and how fast it finds them.

    python -m benchmarks.memory [CASES]

CASES holds `latency.json`, `models/`, `systems/` and `buffers/`. Without it, only generated cases
run. `pip install omnimalloc` adds the comparison with that allocator.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import random
import time
import tracemalloc
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from app.files.buffer_table import read_table
from devices import load_system
from partitioner import load_model, plan_model
from partitioner.memory import Buffer, allocate
from partitioner.plan import Pool
from partitioner.planning.pool_layout import lay_out_pool, smaller_pool_order
from tests.partitioner.memory.reference import random_plan, tiling

PEER_TIMEOUT_S = 20


def checked_size(buffers: Sequence[Buffer], offsets: Sequence[int]) -> int:
    """The layout's size, after comparing every buffer with every other."""
    lower, upper, sizes = np.array([(b.lower, b.upper, b.size) for b in buffers]).reshape(-1, 3).T
    lower, upper, bottoms = lower.copy(), upper.copy(), np.array(offsets)
    tops = bottoms + sizes
    for n in np.flatnonzero(sizes):
        meets = (lower[:n] < upper[n]) & (upper[:n] > lower[n])
        meets &= (bottoms[:n] < tops[n]) & (tops[:n] > bottoms[n])
        if bottoms[n] < 0 or sizes[:n][meets].any():
            raise SystemExit(f"buffer {n} overlaps another")
    return int(tops.max(initial=0))


def checked_pool(pool: Pool) -> Pool:
    slots = pool.temporaries
    buffers = [Buffer(slot.first_step, slot.last_step + 1, slot.size) for slot in slots]
    if checked_size(buffers, [slot.offset for slot in slots]) > pool.size:
        raise SystemExit("a temporary runs past the pool's end")
    return pool


def read(path: Path) -> list[Buffer]:
    return read_table(path.read_bytes(), path.name).buffers


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def plan_pools(cases: Path) -> None:
    at_bound, ratios = [], []
    for case in json.loads((cases / "latency.json").read_text()):
        model = load_model(cases / "models" / f"{case['model']}.json")
        system = load_system(cases / "systems" / f"{case['system']}.json")
        for strategy in "nnapi", "search":
            pool = checked_pool(plan_model(model, system, strategy=strategy).pool)
            at_bound.append(pool.size == pool.lower_bound)
            if not at_bound[-1]:
                print(f"  {case['model']} on {case['system']}, {strategy}: over the bound")
            if pool.size:
                ratios.append(sum(slot.size for slot in pool.temporaries) / pool.size)
    print(f"Pools at the lower bound: {sum(at_bound)} of {len(at_bound)}", end=" ")
    print(f"(target: all; {verdict(all(at_bound))})")
    print(f"  without reuse they would take {np.mean(ratios):.1f}× the bytes on average")


def own_fit(buffers: list[Buffer], capacity: int) -> Sequence[int]:
    return allocate(buffers, capacity=capacity).offsets


def peer_fit(buffers: list[Buffer], capacity: int) -> Sequence[int] | None:
    """OmniMalloc 1.0 at its quickest: its public allocator takes no capacity, so call its core."""
    from omnimalloc import Allocation
    from omnimalloc._cpp import Partition, try_solve_many
    from omnimalloc.allocators.supermalloc import DEFAULT_HEURISTICS

    # It goes on shrinking a layout until it meets its lower bound. One more buffer, after all the
    # others, makes the capacity that bound, so that it stops at the first fit as hetplan does.
    end = max(buffer.upper for buffer in buffers)
    padded = [*buffers, Buffer(end, end + 1, capacity)]
    problem = Partition.from_allocations(
        [Allocation(n, b.size, b.lower, b.upper) for n, b in enumerate(padded)]
    )
    portfolio = [problem.reorder("".join(k)).with_bound(capacity + 1) for k in DEFAULT_HEURISTICS]
    prunings = ["canonical", "dominance", "floor_inference", "monotonic_floor", "decompose"]
    solution = try_solve_many(
        portfolio,
        capacity + 1,
        None,
        **dict.fromkeys(prunings, True),
        timeout=PEER_TIMEOUT_S,
        num_threads=len(portfolio),
    )
    if solution is None:
        return None
    offsets = {each.id: each.offset for each in solution.allocations}
    return [offsets[n] for n in range(len(buffers))]


def hard_fits(title: str, problems: dict[str, tuple[list[Buffer], int]], compare: bool) -> None:
    solvers = {"hetplan": own_fit}
    if compare and importlib.util.find_spec("omnimalloc"):
        peer_fit([Buffer(0, 1, 1)], 1)  # Its import is not to be timed.
        solvers["OmniMalloc"] = peer_fit
    print(title)
    seconds, fitted = dict.fromkeys(solvers, 0.0), dict.fromkeys(solvers, 0)
    for name, (buffers, capacity) in problems.items():
        line = f"  {name:<14}{len(buffers):>5} buffers"
        for solver, fit in solvers.items():
            start = time.perf_counter()
            offsets = fit(buffers, capacity)
            took = time.perf_counter() - start
            fits = offsets is not None and checked_size(buffers, offsets) <= capacity
            seconds[solver] += took
            fitted[solver] += fits
            line += f"   {solver} {took:5.2f} s {'fits' if fits else 'no fit':<6}"
        print(line)
    for solver in solvers:
        print(f"  {solver}: {fitted[solver]} of {len(problems)} fit in {seconds[solver]:.2f} s")
    if compare:
        print(f"  target: all fit; {verdict(fitted['hetplan'] == len(problems))}")
    if "OmniMalloc" in solvers:
        ratio = seconds["hetplan"] / seconds["OmniMalloc"]
        print(f"  time beside OmniMalloc's: {ratio:.2f}× (target: ≤ 3×; {verdict(ratio <= 3)})")


def traces(paths: list[Path]) -> None:
    print("Traces (target: ≤ 1.002× the bound, within 30 s)")
    for path in paths:
        buffers = read(path)
        start = time.perf_counter()
        layout = allocate(buffers)
        took = time.perf_counter() - start
        ratio = checked_size(buffers, layout.offsets) / layout.lower_bound
        tracemalloc.start()
        allocate(buffers)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(
            f"  {path.stem:<28}{len(buffers):>7,} buffers  {ratio:.5f}×  {took:5.2f} s  "
            f"{peak / 1e6:3.0f} MB  {verdict(ratio <= 1.002 and took <= 30)}"
        )


def long_plans() -> None:
    print("Generated plans on three devices (target: time near linear in the steps)")
    for steps in 5_000, 50_000:
        crossings, depends_on, waits = random_plan(random.Random(0), steps, largest=1000)
        line = f"  {steps:>6,} steps"
        for name, overlap in ("in sequence", None), ("overlapping", waits):
            start = time.perf_counter()
            pool = lay_out_pool(crossings, overlap)
            took = time.perf_counter() - start
            line += f"   {name} {took:.2f} s, {pool.size / pool.lower_bound:.3f}× the bound"
        start = time.perf_counter()
        smaller_pool_order(crossings, depends_on)
        print(f"{line}   reordering {time.perf_counter() - start:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description="Benchmark the static allocator.")
    parser.add_argument("cases", nargs="?", type=Path)
    cases = parser.parse_args().cases
    if cases:
        files = sorted((cases / "buffers").glob("*.csv"))
        capacities = {path: int(path.suffixes[-2][1:]) for path in files if _has_capacity(path)}
        problems = {path.stem: (read(path), capacity) for path, capacity in capacities.items()}
        hard_fits("MiniMalloc's instances, given the capacity", problems, compare=True)
        traces([path for path in files if path not in capacities])
        plan_pools(cases)
    squares = {f"square {seed}": (tiling(seed, 200), 1024) for seed in range(6)}
    hard_fits("Generated perfect packings (no target)", squares, compare=False)
    long_plans()


def _has_capacity(path: Path) -> bool:
    return Path(path.stem).suffix[1:].isdigit()


if __name__ == "__main__":
    main()
