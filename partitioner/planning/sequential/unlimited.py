"""The search for the least cost under a tariff, limits aside."""

from __future__ import annotations

import random

from partitioner.planning.cost import Step
from partitioner.planning.problem import Problem
from partitioner.planning.sequential import orders
from partitioner.planning.sequential.chain import cut_order
from partitioner.planning.sequential.forest import forest_bound
from partitioner.planning.sequential.lattice import Block, longest_block, waists
from partitioner.planning.sequential.sweep import sweep
from partitioner.planning.sequential.tariff import Tariff
from partitioner.planning.sequential.work import Work


def least_cost(problem: Problem, tariff: Tariff, work: Work) -> tuple[list[Step], float]:
    units = range(problem.unit_count)
    bound, placement = forest_bound(problem, tariff)
    cost, _ = cut_order(problem, tariff, units, work)
    tariff = tariff.preferring_fewer_steps(cost)
    blocks, whole = [], True
    for part in waists(problem):
        block = longest_block(problem, part, 0, work.left / 200, work)
        fits = len(block.units) == len(part)
        blocks += [block] if fits else map(Block.of_one, part)
        whole &= fits
    cost, steps, exact = sweep(problem, tariff, blocks, 30, work)
    if whole and exact:
        return steps, cost
    rng = random.Random(0)
    for turn in range(20):
        if turn < 2:
            order = orders.gathered(problem, placement, units, turn == 1)
        elif turn % 2:
            order = orders.shuffled(problem, [s.units for s in steps], rng, rng.random() < 0.5)
        else:
            placement = orders.placement_of(problem, steps)
            order = orders.gathered(problem, placement, orders.order_of(steps), turn % 4 == 0)
        found = cut_order(problem, tariff, order, work)
        if found[0] <= cost:
            cost, steps = found
        if turn > 3 and work.left < 0:
            break
    return steps, bound
