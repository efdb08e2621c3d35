"""What each method of the makespan and throughput search wins, found by switching it off.

python -m benchmarks.ablation [CASES_FOLDER] [--only METHOD]...

A win is how much a plan's cost rises, or its bound falls, without the method. Planning counts work,
so the figures do not depend on the machine. A method takes about a minute.
"""

from __future__ import annotations

import argparse
import math
import random
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from benchmarks.parallel import problem_of
from benchmarks.planner import TYPES, branching, described, system_of
from partitioner.plan.options import PlanOptions
from partitioner.planning.baselines import baseline_steps
from partitioner.planning.pricing import Priced, price
from partitioner.planning.problem import Problem
from partitioner.planning.search import dispatch
from partitioner.planning.search.overlap import heuristics, lower_bounds, stages
from partitioner.planning.search.overlap.beam_orders import BeamOrder, BeamOrders

Case = tuple[str, Problem, PlanOptions, list[Priced]]
MAKESPAN, THROUGHPUT = ("makespan",), ("throughput",)
BOTH = MAKESPAN + THROUGHPUT
NO_BOUND = lower_bounds.DualBound(0.0, None, None)


def nothing(*_: object) -> None:
    return None


def path_without_bound(*arguments):
    return replace(lower_bounds.path_bound(*arguments), bound=0.0)


def first_path_only(tables, makespan, lengths, *rest):
    first = lengths is tables.fastest
    return lower_bounds.path_bound(tables, makespan, lengths, *rest) if first else NO_BOUND


# By method: words in the names of the cases that use it, then what to patch to switch it off.
METHODS = {
    "branch and bound": (("tiny,", "small,"), stages, "branch_and_bound", nothing),
    "list scheduling": (BOTH, heuristics, "clustered_steps", nothing),
    "HEFT": (MAKESPAN, heuristics, "heft_steps", nothing),
    "merging steps": (BOTH, heuristics, "merged_steps", lambda priced, _: priced.steps),
    "operand tracker": (THROUGHPUT, heuristics, "form_steps", lambda _, placement: placement),
    "pipeline": (THROUGHPUT, heuristics.Heuristics, "_pipeline", nothing),
    "beam search": (BOTH, heuristics.Heuristics, "_beam_search", nothing),
    "guided beam": (BOTH, BeamOrders, "_guided", lambda _, order, steps: BeamOrder(order)),
    "pool penalty": (("pool,",), heuristics, "PoolPenalty", nothing),
    "annealing": (THROUGHPUT, heuristics.Heuristics, "_anneal", nothing),
    "pigeonhole": (BOTH, lower_bounds, "_pigeonhole", lambda _: 0.0),
    "path relaxation": (BOTH, stages, "path_bound", path_without_bound),
    "second path": (BOTH, stages, "path_bound", first_path_only),
    "cap on a step": (THROUGHPUT, lower_bounds, "_CAP_HALVINGS", 0),
    "weighted latency": (THROUGHPUT, stages, "weighted_latency_bound", lambda *_: NO_BOUND),
    # No method: how far chance alone moves the results.
    "another seed": (
        BOTH,
        heuristics,
        "random",
        SimpleNamespace(Random=lambda _: random.Random(1)),
    ),
}


def tangled(count: int, reach: int, rng: random.Random) -> list[list[int]]:
    return [sorted({rng.randint(max(0, n - reach), n) for _ in range(2)}) for n in range(count)]


def generated() -> Iterator[tuple[str, Problem, int | None]]:
    """Six shapes of graph on seven kinds of system, and three large cases. With a pool limit."""
    rng = random.Random(0)
    shapes = {
        "tiny": tangled(9, 4, rng),
        "small": branching(18, 3, 2),
        "chain": branching(120, 1, 3),
        "branchy": branching(150, 4, 4),
        "tangled": tangled(120, 12, rng),
        "wide": branching(1, 60, 3),
    }
    alike = system_of(5)
    first = alike["devices"][1] | {"ops": list(TYPES)}
    alike["devices"][1:] = [first | {"name": f"accelerator{n}"} for n in range(5)]
    systems = {"3 devices": system_of(2), "16 devices": system_of(15), "alike": alike}
    systems |= dict.fromkeys(("free steps", "memory", "steps", "pool"), system_of(3))
    for index, (shape, reads) in enumerate(shapes.items()):
        for seed, (kind, system) in enumerate(systems.items(), 10 * index):
            problem = problem_of(described(reads, seed=seed), system)
            sizes = [rng.randint(1, 1000) for _ in reads]
            terms = {
                "free steps": {"launch_us": 0.0, "us_per_byte": 0.0},
                "memory": {"memory_bytes": sum(sizes) // 6},
                "steps": {"max_steps": 2},
            }.get(kind, {})
            host, *others = problem.devices
            problem = replace(
                problem,
                devices=[host, *(replace(device, **terms) for device in others)],
                weights=[(unit,) for unit in range(len(reads))],
                weight_bytes=sizes,
            )
            pool_limit = 3 * max(problem.tensor_bytes) if kind == "pool" else None
            yield f"{shape}, {kind}", problem, pool_limit
    for name, reads, accelerators in [
        ("1,000 branches", branching(1, 1000, 3), 3),
        ("4,000 operations", branching(4000, 4, 5), 3),
        ("32 devices", branching(150, 8, 3), 31),
    ]:
        yield name, problem_of(described(reads), system_of(accelerators)), None


def stored(folder: Path) -> Iterator[tuple[str, Problem, None]]:
    for model in sorted(folder.glob("models/*.json")):
        for system in sorted(folder.glob("systems/*.json")):
            yield f"{model.stem} on {system.stem}", problem_of(model, system), None
    for system in sorted(folder.glob("pipelines/*.system.json")):
        model = system.with_name(system.name.replace(".system", ""))
        yield model.stem, problem_of(model, system), None


def cases_of(folder: Path | None) -> Iterator[Case]:
    """Each with the seeds that planning would hand to the search, so that they are found once."""
    for name, problem, pool_limit in (*generated(), *(stored(folder) if folder else ())):
        for objective in BOTH:
            options = PlanOptions(objective=objective, pool_limit=pool_limit)
            steps = (
                baseline_steps(problem, each, objective) for each in ("nnapi", "priority", "host")
            )
            with patch.object(dispatch, "search_overlap") as search:
                dispatch.best_schedule(problem, options, [price(problem, each) for each in steps])
            yield f"{name}, {objective}", *search.call_args.args


def cost_and_bound(case: Case) -> tuple[float, float]:
    _, problem, options, seeds = case
    found, bound = stages.search_overlap(problem, options, seeds)
    return found.cost(options.objective) if found else math.inf, bound


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="?", type=Path)
    parser.add_argument("--only", action="append", choices=METHODS)
    arguments = parser.parse_args()
    cases = [(case, *cost_and_bound(case)) for case in cases_of(arguments.cases)]
    for method in arguments.only or METHODS:
        words, *switch = METHODS[method]
        wins: dict[str, list[tuple[float, str]]] = {"cost": [], "bound": []}
        with patch.object(*switch):
            for case, cost, bound in cases:
                if any(word in case[0] for word in words):
                    other_cost, other_bound = cost_and_bound(case)
                    wins["cost"].append((other_cost / cost - 1, case[0]))
                    wins["bound"].append((1 - other_bound / bound, case[0]))
        for figure, each in wins.items():
            best, name = max(each)
            won, lost = (sum(sign * win >= 0.005 for win, _ in each) for sign in (1, -1))
            print(
                f"{method:17} {figure:5} best {best:6.1%}, by 0.5% wins {won:3} and loses {lost:3}"
                f" of {len(each):3}  {name if won else ''}",
                flush=True,
            )


if __name__ == "__main__":
    main()
