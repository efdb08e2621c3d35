"""Damages TFLite files, and takes each as far as it will go.

    python -m tests.partitioner.formats.tflite.fuzzing --seeds 20000 [FILE...]

Anything but one of hetplan's own errors is a fault. If the process dies, the last seed printed is.
"""

import argparse
import random
from collections import Counter
from pathlib import Path

import numpy as np

from partitioner import compile_model, load_model, plan_model
from partitioner.errors import HetplanError
from tests.partitioner.formats.tflite import models
from tests.partitioner.formats.tflite.building import packed, unpacked
from tests.support import device, system_of

NUMBERS = (-2, -1, 0, 0, 1, 1, 2, 3, 4, 5, 7, 9, 17, 100, 2**31 - 1)
# A damaged size is then a matter for the planner, and the run is not tried.
_MOST_RUN_BYTES = 1 << 24


def originals():
    builds = [*models.RUNNABLE.values(), models.labels, models.with_custom_operator]
    return [build().content() for build in builds]


def with_bytes_changed(content, rng):
    if rng.random() < 0.2:
        return content[: rng.randrange(8, len(content))]
    changed = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 8])):
        # The tables lie at the start and at the end, and the weights between them.
        near = rng.randrange(min(len(content), 4000))
        changed[rng.choice([near, -near])] = rng.choice([0, 1, 2, 255, rng.randrange(256)])
    return bytes(changed)


def with_a_field_changed(content, rng):
    """A sound flatbuffer, of a model that makes no sense."""
    model = unpacked(content)
    graph = rng.choice(model.subgraphs)
    operator, tensor = rng.choice(graph.operators), rng.choice(graph.tensors)
    tables = [
        graph,
        operator,
        operator,
        tensor,
        tensor,
        tensor.quantization,
        operator.builtinOptions,
    ]
    tables += [
        model.operatorCodes[operator.opcodeIndex],
        *getattr(tensor.sparsity, "dimMetadata", ()),
    ]
    table = rng.choice([each for each in tables if each and vars(each)])
    field, value = rng.choice(list(vars(table).items()))
    if isinstance(value, np.ndarray):
        items, at = value.tolist(), rng.randrange(len(value) + 1)
        items[at : at + rng.choice([0, 1, 1, 1])] = rng.choice([[], *[[rng.choice(NUMBERS)]] * 3])
        setattr(table, field, items)
    elif isinstance(value, int | float):
        setattr(table, field, type(value)(rng.choice([*NUMBERS, rng.randrange(160)])))
    try:
        return packed(model)
    except (TypeError, OverflowError):  # the field cannot hold that number
        return with_a_field_changed(content, rng)


def damaged(contents, seed):
    rng = random.Random(seed)
    return rng.choice([with_bytes_changed, with_a_field_changed])(rng.choice(contents), rng)


def outcome(content, system):
    stage = "refused on loading"
    try:
        model = load_model(content)
        stage = "refused on planning"
        plan, stage = plan_model(model, system, strategy="priority"), "planned"
        # A damaged loop may never end.
        loops = any("cond" in op.bodies for op in model.operations)
        if loops or max((step.peak_bytes for step in plan.steps), default=0) > _MOST_RUN_BYTES:
            return stage
        with compile_model(model, system, plan=plan) as compiled:
            compiled.run(compiled.sample_inputs())
        return "ran"
    except HetplanError:
        return stage


def two_devices():
    return system_of(device(ops=["Conv", "Gemm", "Neg", "Sin", "Reshape"]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--seeds", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0)
    given = parser.parse_args()
    contents, system = [path.read_bytes() for path in given.files] or originals(), two_devices()
    counts = Counter()
    for seed in range(given.first, given.first + given.seeds):
        print(seed, end="\r", flush=True)
        counts[outcome(damaged(contents, seed), system)] += 1
    print(dict(counts))


if __name__ == "__main__":
    main()
