import itertools
import random

import pytest

from partitioner.planning import pool_layout as pool
from partitioner.planning.pool_layout import (
    ALIGNMENT,
    Crossing,
    PoolLayout,
    lay_out_pool,
    smaller_pool_order,
)
from tests.partitioner.memory.reference import assert_apart, fits, random_plan


def unordered_pairs(crossings, waits):
    before = []
    for earlier in waits:
        before.append(set(earlier).union(*(before[each] for each in earlier)))
    return {
        (i, j)
        for (i, a), (j, b) in itertools.combinations(enumerate(crossings), 2)
        if not (set(a.readers) <= before[b.writer] or set(b.readers) <= before[a.writer])
    }


def peak(crossings, order):
    at = {step: position for position, step in enumerate(order)}
    spans = [(at[c.writer], max(at[r] for r in c.readers), c.size) for c in crossings]
    return max(
        sum(size + -size % ALIGNMENT for first, last, size in spans if first <= now <= last)
        for now in range(len(order))
    )


def all_orders(follows, done=()):
    if len(done) == len(follows):
        yield done
    for step, earlier in enumerate(follows):
        if step not in done and set(earlier) <= set(done):
            yield from all_orders(follows, (*done, step))


def test_empty_plans():
    assert lay_out_pool([]) == lay_out_pool([], [[], []]) == PoolLayout((), 0, 0, 0)
    assert smaller_pool_order([], []) == []
    assert smaller_pool_order([], [[], []]) == [0, 1]


def test_a_steps_input_and_output_never_share_bytes_and_a_chain_does_not_grow():
    layout = lay_out_pool([Crossing(100, step, (step + 1,)) for step in range(74)])
    assert (layout.size, layout.lower_bound, layout.size_without_reuse) == (256, 256, 74 * 128)


def test_branches_share_bytes_only_if_they_run_in_sequence():
    crossings = [Crossing(64, 0, (1,)), Crossing(64, 2, (3,))]
    assert lay_out_pool(crossings).size == 64
    assert lay_out_pool(crossings, [[], [0], [1], [2]]).size == 64
    apart = lay_out_pool(crossings, [[], [0], [], [2]])
    assert (apart.size, apart.lower_bound) == (128, 64)


@pytest.mark.parametrize("most_pairs", [-1, 10_000])
def test_overlapping_steps_never_share_bytes(monkeypatch, most_pairs):
    monkeypatch.setattr(pool, "_MOST_PAIRS_TESTED", most_pairs)
    rng = random.Random(1)
    for _ in range(25):
        steps = rng.randint(2, 30)
        crossings, _, waits = random_plan(rng, steps, rng.randint(1, 4))
        layout = lay_out_pool(crossings, waits)
        sizes = [crossing.size for crossing in crossings]
        assert_apart(sizes, unordered_pairs(crossings, waits), layout, ALIGNMENT)
        assert layout.lower_bound == peak(crossings, range(steps))


def test_small_overlapping_plans_get_the_least_pool():
    rng = random.Random(2)
    for _ in range(25):
        crossings, _, waits = random_plan(rng, 7, reach=2, largest=3)
        units = [-(-crossing.size // ALIGNMENT) for crossing in crossings]
        size = lay_out_pool(crossings, waits).size // ALIGNMENT
        assert size == 0 or not fits(units, unordered_pairs(crossings, waits), size - 1)


def test_long_independent_chains_each_reuse_their_own_bytes():
    steps = 8000
    crossings = [Crossing(64, step, (step + 2,)) for step in range(steps - 2)]
    waits = [[step - 2] if step >= 2 else [] for step in range(steps)]
    assert lay_out_pool(crossings, waits).size == 4 * 64


def test_few_steps_get_the_best_order_and_keep_theirs_on_a_tie():
    rng = random.Random(3)
    improved = 0
    for _ in range(120):
        crossings, follows, _ = random_plan(rng, 7, largest=9)
        follows[5] = sorted({*follows[5], rng.randrange(5)})
        orders = list(all_orders(follows))
        least = min(peak(crossings, order) for order in orders)
        order = smaller_pool_order(crossings, follows)
        assert tuple(order) in orders
        assert peak(crossings, order) == least
        assert (order == list(range(7))) == (peak(crossings, range(7)) == least)
        improved += order != list(range(7))
    assert improved > 20


def test_a_long_plan_is_reordered_validly():
    crossings, follows, _ = random_plan(random.Random(4), 400, reach=12, largest=30)
    order = smaller_pool_order(crossings, follows)
    assert sorted(order) == list(range(400))
    assert all(set(follows[step]) <= set(order[:at]) for at, step in enumerate(order))
    assert peak(crossings, order) < peak(crossings, range(400))


def test_many_branches_are_finished_one_at_a_time():
    count = 300
    crossings = [Crossing(6400, n, (count + n,)) for n in range(count)]
    order = smaller_pool_order(crossings, [[]] * count + [[n] for n in range(count)])
    assert peak(crossings, order) == 6400
