"""Small random problems, and their optimum found by trying every schedule."""

import itertools
import math
import random
from dataclasses import replace

from partitioner.driver import Ratio
from partitioner.planning.feasibility import broken_limit
from partitioner.planning.pricing import Step, price
from partitioner.planning.problem import DeviceTerms, Problem


def random_problem(seed, units=None, devices=None, limits=False):
    """Brute force takes milliseconds at the default sizes, and seconds from 7 units.

    With `limits`, devices may have `memory_bytes` and `max_steps`, and no plan may exist.
    """
    rng = random.Random(seed)
    devices = rng.choice([1, 2, 2, 2, 3, 3]) if devices is None else devices
    units = rng.randint(1, 5 if devices < 3 else 4) if units is None else units
    weight_bytes = [rng.choice([100, 200, 500]) for _ in range(rng.randint(1, max(units, 1)))]
    tensors = rng.randint(1, 2)
    inputs = tensors
    reads, writes, weights, time, energy = [], [], [], [], []
    # Whole numbers make ties, which fractions never do.
    whole = rng.random() < 0.5
    twins = devices > 2 and rng.random() < 0.3
    for _ in range(units):
        recent = range(max(0, tensors - 6), tensors)
        reads.append(tuple(rng.sample(recent, min(len(recent), rng.choice([0, 1, 1, 1, 2, 2, 3])))))
        written = rng.choice([1, 1, 1, 2])
        writes.append(tuple(range(tensors, tensors + written)))
        tensors += written
        count = min(len(weight_bytes), rng.choice([0, 1, 1, 2]))
        weights.append(tuple(rng.sample(range(len(weight_bytes)), count)))
        takers = [rng.random() < 0.8 for _ in range(devices)]
        takers[rng.randrange(devices - twins)] = True
        free = rng.random() < 0.15
        for table in (time, energy):
            row = [_cost(rng, whole, free) if takes else math.inf for takes in takers]
            table.append((*row[:-1], row[-2]) if twins else tuple(row))
    read = {tensor for each in reads for tensor in each}
    terms = [_terms(rng, sum(weight_bytes), limits) for _ in range(devices)]
    if twins:
        terms[-1] = terms[-2]
    return Problem(
        devices=[DeviceTerms(f"d{index}", *each) for index, each in enumerate(terms)],
        host=rng.randrange(devices),
        members=[(f"op{unit}",) for unit in range(units)],
        time=time,
        energy=energy,
        ratios=[tuple(Ratio(t / 20, e / 20) for t, e in zip(*rows, strict=True))
                for rows in zip(time, energy, strict=True)],
        reads=reads,
        writes=writes,
        weights=weights,
        tensor_names=[f"t{tensor}" for tensor in range(tensors)],
        tensor_bytes=[rng.choice([0, 64, 64, 128, 256, 1024]) for _ in range(tensors)],
        is_output=[
            tensor >= inputs and rng.random() < (0.15 if tensor in read else 0.8)
            for tensor in range(tensors)
        ],
        poolable=[rng.random() < 0.95 for _ in range(tensors)],
        weight_bytes=weight_bytes,
    )  # fmt: skip


def with_capacities(problem, seed):
    """Some devices get a `capacity_bytes` that is likely to bind; some units keep state."""
    rng = random.Random(seed)
    most = sum(problem.weight_bytes) + sum(problem.tensor_bytes)
    stateful = rng.random() < 0.3
    devices = [
        replace(
            terms,
            capacity_bytes=rng.randint(most // 4, most) if rng.random() < 0.7 else None,
            weight_copies=rng.choice([1, 1, 1, 2]),
        )
        for terms in problem.devices
    ]
    units = [unit for unit in range(problem.unit_count) if stateful and rng.random() < 0.5]
    return replace(problem, devices=devices, state_bytes={u: rng.choice([64, 300]) for u in units})


def _cost(rng, whole, free):
    if free:
        return 0.0
    return float(rng.choice([1, 2, 5, 10, 20, 40])) if whole else rng.lognormvariate(2.3, 1)


def _terms(rng, all_weights, limits):
    launch_us = rng.choice([0.0, 0.0, 1.0, 4.0, 15.0])
    us_per_byte = rng.choice([0.0, 1 / 256, 1 / 64, 1 / 16])
    memory_bytes = rng.randint(0, all_weights) if limits and rng.random() < 0.4 else None
    max_steps = rng.randint(1, 2) if limits and rng.random() < 0.4 else None
    return launch_us, us_per_byte, memory_bytes, max_steps


def all_schedules(problem, done=frozenset()):
    """Every sequence of steps that can run, whatever the limits."""
    left = [unit for unit in range(problem.unit_count) if unit not in done]
    if not left:
        yield []
    for count in range(1, len(left) + 1):
        for units in itertools.combinations(left, count):
            after = done.union(units)
            if not all(after.issuperset(problem.predecessors[unit]) for unit in units):
                continue
            takers = [
                device
                for device in range(len(problem.devices))
                if all(problem.time[unit][device] < math.inf for unit in units)
            ]
            for rest in all_schedules(problem, after) if takers else ():
                for device in takers:
                    yield [Step(device, units), *rest]


def brute_force(problem, options):
    """The priced schedule of least cost, then fewest steps, that keeps every limit; or None."""
    priced = [price(problem, schedule) for schedule in all_schedules(problem)]
    priced.sort(key=lambda each: (round(each.cost(options.objective), 9), len(each.steps)))
    return next((each for each in priced if broken_limit(problem, each, options) is None), None)


def assert_runnable(problem, priced):
    """Every unit runs once, on a device that takes it, after the units that it reads from."""
    done = set()
    for step in priced.steps:
        assert step.units
        for unit in step.units:
            assert unit not in done
            assert problem.time[unit][step.device] < math.inf
            assert done.issuperset(problem.predecessors[unit])
            done.add(unit)
    assert len(done) == problem.unit_count
