"""Slow and obvious versions of what the allocator does, and problems with known answers."""

import itertools
import random

from partitioner.memory import Buffer
from partitioner.planning.pool_layout import ALIGNMENT, Crossing


def conflicting_pairs(buffers):
    return {
        (i, j)
        for (i, a), (j, b) in itertools.combinations(enumerate(buffers), 2)
        if a.lower < b.upper and b.lower < a.upper
    }


def assert_apart(sizes, pairs, layout, alignment=1):
    for offset, size in zip(layout.offsets, sizes, strict=True):
        assert offset % alignment == 0
        assert 0 <= offset <= layout.size - size
    for i, j in pairs:
        start = max(layout.offsets[i], layout.offsets[j])
        assert start >= min(layout.offsets[i] + sizes[i], layout.offsets[j] + sizes[j]), (i, j)


def assert_valid(buffers, layout, alignment=1):
    assert_apart([b.size for b in buffers], conflicting_pairs(buffers), layout, alignment)


def fits(sizes, pairs, capacity, offsets=()):
    """Try every offset for every buffer."""
    new = len(offsets)
    if new == len(sizes):
        return True
    taken = [(at, at + sizes[old]) for old, at in enumerate(offsets) if (old, new) in pairs]
    return any(
        all(max(at, start) >= min(at + sizes[new], end) for start, end in taken)
        and fits(sizes, pairs, capacity, (*offsets, at))
        for at in range(capacity - sizes[new] + 1)
    )


def full_load(rng, capacity, length):
    """Buffers that total `capacity` at every moment. Many such sets need more than that."""
    live, buffers = [], []
    for time in range(length):
        while free := capacity - sum(size for _, size in live):
            live.append((time, rng.randint(1, min(free, capacity // 2 + 1))))
        rng.shuffle(live)
        for _ in range(len(live) if time == length - 1 else rng.randint(1, 2)):
            lower, size = live.pop()
            buffers.append(Buffer(lower, time + 1, size))
    return sorted(buffers, key=lambda buffer: buffer.lower)


def tiling(seed, count, side=1024):
    """A square cut into buffers, so that they fit in `side` bytes and no fewer.

    Pinwheel cuts leave no straight line along which the problem falls apart.
    """
    rng = random.Random(seed)
    tiles = [(0, side, side)]
    while len(tiles) < count:
        weights = [((upper - lower) * size) ** 0.5 for lower, upper, size in tiles]
        at = rng.choices(range(len(tiles)), weights)[0]
        lower, upper, size = tiles[at]
        if upper - lower < 3 or size < 3:
            continue
        early, late = sorted(rng.sample(range(lower + 1, upper), 2))
        low, high = sorted(rng.sample(range(1, size), 2))
        pinwheel = [
            (lower, late, low),
            (late, upper, high),
            (early, upper, size - high),
            (lower, early, size - low),
            (early, late, high - low),
        ]
        in_time = [(lower, early, size), (early, upper, size)]
        in_space = [(lower, upper, low), (lower, upper, size - low)]
        tiles[at : at + 1] = rng.choice([pinwheel, in_time, in_space])
    rng.shuffle(tiles)
    return [Buffer(*tile) for tile in tiles]


def random_plan(rng, steps, devices=3, reach=5, largest=4):
    """Crossings, what each step depends on, and what it waits for when steps overlap."""
    crossings = []
    for writer in range(steps - 1):
        later = range(writer + 1, min(steps, writer + 1 + reach))
        for _ in range(rng.choice([0, 1, 1, 1, 2])):
            readers = sorted(set(rng.choices(later, k=rng.randint(1, 2))))
            size = max(0, ALIGNMENT * rng.randint(0, largest) - rng.randrange(ALIGNMENT))
            crossings.append(Crossing(size, writer, tuple(readers)))
    depends_on = [set() for _ in range(steps)]
    for crossing in crossings:
        for reader in crossing.readers:
            depends_on[reader].add(crossing.writer)
    waits, latest = [], {}
    for step in range(steps):
        device = rng.randrange(devices)
        waits.append(sorted(depends_on[step] | latest.get(device, set())))
        latest[device] = {step}
    return crossings, [sorted(each) for each in depends_on], waits
