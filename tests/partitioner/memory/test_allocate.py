import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from partitioner.errors import InvalidInput, TooLarge
from partitioner.memory import Buffer, Layout, allocate
from partitioner.memory.budget import WorkBudget
from partitioner.memory.exact.backtracking import Backtracking
from partitioner.memory.exact.cliques import Cliques
from partitioner.memory.timeline import Timeline
from tests.partitioner.memory.reference import (
    assert_valid,
    conflicting_pairs,
    fits,
    full_load,
    tiling,
)

any_buffer = st.builds(
    lambda lower, span, size: Buffer(lower, lower + span, size),
    st.integers(-5, 20),
    st.integers(1, 12),
    st.integers(0, 300),
)


def test_nothing_needs_nothing():
    assert allocate([]) == Layout((), 0, 0, 0, 0)
    assert allocate([Buffer(0, 1, 0)], capacity=0) == Layout((0,), 0, 0, 0, 0)


def test_a_buffer_is_free_at_its_upper_end():
    assert allocate([Buffer(0, 2, 8), Buffer(2, 4, 8)]) == Layout((0, 0), 8, 8, 8, 16)


@given(st.lists(any_buffer, max_size=25), st.sampled_from([1, 3, 64]), st.sampled_from([0, 0.003]))
def test_every_layout_is_valid_and_its_figures_true(buffers, alignment, effort):
    layout = allocate(buffers, alignment=alignment, effort=effort)
    assert_valid(buffers, layout, alignment)
    padded = [(b, b.size + -b.size % alignment) for b in buffers]
    loads = [sum(size for b, size in padded if b.lower <= t < b.upper) for t in range(-5, 21)]
    assert layout.lower_bound == max(loads)
    assert layout.size_without_reuse == sum(size for _, size in padded)
    assert layout.lower_bound <= layout.proven_minimum <= layout.size <= layout.size_without_reuse


def test_small_problems_are_solved_exactly():
    rng = random.Random(0)
    over_the_bound = 0
    for _ in range(250):
        buffers = full_load(rng, capacity=6, length=14)
        layout = allocate(buffers)
        assert_valid(buffers, layout)
        assert layout.size == layout.proven_minimum
        if layout.size > layout.lower_bound:
            over_the_bound += 1
            sizes = [buffer.size for buffer in buffers]
            assert not fits(sizes, conflicting_pairs(buffers), layout.size - 1)
            assert allocate(buffers, capacity=6).proven_minimum > 6
    assert over_the_bound >= 3


@pytest.mark.parametrize("seed", range(14))
def test_the_search_never_rules_out_a_layout_that_exists(seed):
    lower, upper, sizes = np.array([(b.lower, b.upper, b.size) for b in tiling(seed, 70, 64)]).T
    search = Backtracking(Cliques.of(Timeline.of(lower, upper, sizes)), 64, seed)
    budget, offsets = WorkBudget(5e6), None
    while offsets is None:
        offsets = search.restart(budget)
        assert not search.impossible
        assert not budget.spent
    assert (offsets + sizes).max() == 64


@pytest.mark.parametrize("mirrored", [False, True])
def test_a_perfect_packing_that_greedy_misses_is_found(mirrored):
    buffers = tiling(1, 150)
    if mirrored:
        buffers = [Buffer(-b.upper, -b.lower, b.size) for b in buffers]
    assert allocate(buffers, effort=0).size > 1100
    layout = allocate(buffers)
    assert_valid(buffers, layout)
    assert layout.size == 1024
    assert allocate(buffers) == layout


def test_a_capacity_ends_the_work_at_the_first_fit():
    buffers = tiling(1, 150)
    greedy = allocate(buffers, effort=0)
    assert allocate(buffers, capacity=greedy.size) == greedy
    assert allocate(buffers, capacity=1023) == greedy


def test_running_out_of_budget_proves_nothing():
    layout = allocate(tiling(1, 150), capacity=1024, effort=0.001)
    assert layout.proven_minimum == 1024 < layout.size


def test_a_part_that_repeats_is_solved_once():
    block = tiling(1, 150)
    buffers = [
        Buffer(b.lower + 1024 * n, b.upper + 1024 * n, b.size) for n in range(60) for b in block
    ]
    buffers.append(Buffer(0, 1024 * 60, 5))
    layout = allocate(buffers, effort=0.2)
    assert layout.size == 1029
    last = Layout(layout.offsets[-len(block) - 1 :], 1029, 0, 0, 0)
    assert_valid(buffers[-len(block) - 1 :], last)


def test_the_peak_of_a_trace_too_long_to_search_is_still_packed_tight():
    rng = random.Random(0)
    buffers = tiling(1, 150)
    # A trail of overlapping buffers, tied to the peak so that time cannot be cut between them.
    buffers += [
        Buffer(1024 + n, 1026 + n + rng.randrange(4), rng.randint(1, 90)) for n in range(3500)
    ]
    buffers += [Buffer(0, 1030, 7)]
    layout = allocate(buffers)
    assert layout.size == layout.lower_bound == 1031
    offsets = np.array(layout.offsets)
    lower, upper, sizes = np.array([(b.lower, b.upper, b.size) for b in buffers]).T
    for buffer, offset in zip(buffers, offsets, strict=True):
        together = (lower < buffer.upper) & (upper > buffer.lower)
        assert (together & (offsets < offset + buffer.size) & (offsets + sizes > offset)).sum() == 1


def test_huge_sizes_and_times_stay_exact():
    buffers = [Buffer(-(2**62), 2**62, 2**54 + 1), Buffer(2**62 - 1, 2**62 + 1, 2**54 + 2)]
    assert allocate(buffers).size == 2**55 + 3
    with pytest.raises(TooLarge):
        allocate(buffers * 2)


@pytest.mark.parametrize(
    ("buffer", "options", "message"),
    [
        (Buffer(3, 3, 1), {}, r"buffer 0: upper \(3\) must be greater"),
        (Buffer(0, 1, -1), {}, "size is -1"),
        (Buffer(0, 2**63, 1), {}, "64-bit"),
        (Buffer(0, 1, 1), {"alignment": 0}, "alignment"),
        (Buffer(0, 1, 1), {"capacity": -1}, "capacity"),
        (Buffer(0, 1, 1), {"effort": float("nan")}, "effort"),
    ],
)
def test_bad_input_is_named(buffer, options, message):
    with pytest.raises(InvalidInput, match=message):
        allocate([buffer], **options)
