"""TFLite models cut into steps, beside plain LiteRT: the outputs, and the time.

    python -m benchmarks.tflite FOLDER...

Each model that LiteRT runs is cut after every operation, and compared over three runs. Each that
takes over 10 ms on one thread is also timed in five steps.
"""

from __future__ import annotations

import statistics
import sys
from pathlib import Path
from time import perf_counter

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from hetplan import compile_model, load_model, load_system, plan_model
from partitioner.costs.roofline import host_time_us
from partitioner.formats import specialise
from tests.partitioner.formats.tflite.building import random_inputs, units_of

STEPS, ROUNDS = 5, 60


class Plain:
    def __init__(self, path: Path, threads: int) -> None:
        self.interpreter = interpreter = Interpreter(str(path), num_threads=threads)
        interpreter.allocate_tensors()
        self.inputs = [each["index"] for each in interpreter.get_input_details()]
        self.outputs = [each["index"] for each in interpreter.get_output_details()]

    def run(self, inputs):
        for index, value in zip(self.inputs, inputs.values(), strict=True):
            self.interpreter.set_tensor(index, value)
        self.interpreter.invoke()
        return [self.interpreter.get_tensor(index) for index in self.outputs]


def cut(model, parts: list[list[str]], threads: int):
    """Neighbours never share a device, and there are too many devices for steps to merge."""
    count = min(len(parts), 256)
    devices = [
        {"name": f"d{n}", "driver": "litert", "options": {"threads": threads}} for n in range(count)
    ]
    system = load_system({"host": "d0", "devices": devices})
    pins = {name: f"d{n % count}" for n, part in enumerate(parts) for name in part}
    return compile_model(model, system, pins=pins, strategy="priority", fallback=False)


def in_equal_parts(graph) -> list[list[str]]:
    units = units_of(graph)
    work = np.cumsum([sum(host_time_us(graph.by_name[n], graph, "") for n in u) for u in units])
    ends = np.searchsorted(work, np.arange(1, STEPS) * work[-1] / STEPS) + 1
    return [
        [name for unit in units[a:b] for name in unit]
        for a, b in zip([0, *ends], [*ends, len(units)], strict=True)
        if a < b
    ]


def timed(contenders, inputs, rounds=ROUNDS) -> list[list[float]]:
    """In turns. A turn's first run is left out, since the other's threads may still be spinning."""
    times = [[] for _ in contenders]
    for _ in range(rounds):
        for contender, its_times in zip(contenders, times, strict=True):
            contender.run(inputs)
            start = perf_counter()
            contender.run(inputs)
            its_times.append(perf_counter() - start)
    return times


def main() -> None:
    print(
        "| model | steps | largest difference | LiteRT, ms | five steps ÷ it, on 1 and 2 threads |"
    )
    for path in sorted(path for folder in sys.argv[1:] for path in Path(folder).glob("*.tflite")):
        model = load_model(path)
        if reason := plan_model(model, load_system("cpu")).not_runnable_reason:
            print(f"| {path.stem} | planned only: {reason} |")
            continue
        graph, plain, worst = specialise(model), Plain(path, 1), 0.0
        with cut(model, units_of(graph), 1) as compiled:
            for inputs in (random_inputs(graph, seed) for seed in range(3)):
                for ours, theirs in zip(
                    compiled.run(inputs).values(), plain.run(inputs), strict=True
                ):
                    worst = max(worst, np.abs(ours.astype(float) - theirs).max())
        ms, ratios = 1000 * statistics.median(timed([plain], inputs, 5)[0]), []
        for threads in (1, 2) if ms > 10 else ():
            with cut(model, in_equal_parts(graph), threads) as five:
                assert len(five.plan.steps) == STEPS
                ours, theirs = timed([five, Plain(path, threads)], inputs)
            ratios.append(f"{statistics.median(np.divide(ours, theirs)):.2f}")
        row = (path.stem, len(compiled.plan.steps), f"{worst:g}", f"{ms:.1f}", ", ".join(ratios))
        print("|", " | ".join(map(str, row)), "|", flush=True)


if __name__ == "__main__":
    main()
