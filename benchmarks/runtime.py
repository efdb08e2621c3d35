"""What running a plan costs beside unsplit ONNX Runtime, in time and in memory.

python -m benchmarks.runtime [CORPUS_FOLDER] [--only time|memory|step] [--models a,b]
"""

from __future__ import annotations

import argparse
import gc
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

# First, since it turns the runtime's telemetry off.
import partitioner

# isort: split
import numpy as np
import onnxruntime
import psutil
from onnx import helper

import devices.simulated.simulated_driver
from benchmarks.corpus import CORPUS, Inputs, fetch_model
from partitioner.formats import specialise

TIME_TARGETS = {1: 1.02, 5: 1.05, 20: 1.15}
MEMORY_TARGET = 1.25
SLOW_FROM_S = 0.02
# Long enough for the other contender's threads to stop spinning.
REST_S = 0.1


def unsplit(model: Path | bytes, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def split(
    model: Path | bytes, inputs: Inputs, steps: int, threads: int
) -> partitioner.CompiledModel:
    """Cut blindly into equal runs of operations, each on a device of its own."""
    graph, shapes = partitioner.load_model(model), {name: x.shape for name, x in inputs.items()}
    operations = specialise(graph, shapes).operations
    count = min(steps, 200)
    pins = {op.name: f"d{i * steps // len(operations) % count}" for i, op in enumerate(operations)}
    specs = [
        {"name": f"d{index}", "driver": "simulated", "options": {"threads": threads}}
        for index in range(count)
    ]
    specs[0]["driver"] = "onnxruntime"
    system = devices.load_system({"host": "d0", "devices": specs})
    return partitioner.compile_model(
        graph, system, shapes=shapes, strategy="priority", pins=pins, fallback=False
    )


def interleaved(
    runs: Mapping[Any, Callable[[], object]], rounds: int, rest_s: float
) -> dict[Any, list[float]]:
    times: dict[Any, list[float]] = {name: [] for name in runs}
    order = np.random.default_rng(0)
    for _ in range(rounds):
        for name in map(list(runs).__getitem__, order.permutation(len(runs))):
            if rest_s:
                time.sleep(rest_s)
                runs[name]()  # untimed: wakes this contender's own threads
            start = time.perf_counter()
            runs[name]()
            times[name].append(time.perf_counter() - start)
    return times


def median_ratio(times: list[float], reference: list[float]) -> float:
    return statistics.median(a / b for a, b in zip(times, reference, strict=True))


def judged(figure: float, target: float) -> str:
    return f"{figure:.3f}× ({'meets' if figure <= target else 'MISSES'} {target})"


def is_slow(path: Path, inputs: Inputs) -> bool:
    session = unsplit(path, 1)
    return min(interleaved({0: lambda: session.run(None, inputs)}, 3, 0)[0]) > SLOW_FROM_S


def report_time(name: str, path: Path, inputs: Inputs, rounds: int) -> None:
    for threads in (1, 2):
        session = unsplit(path, threads)
        runs: dict[int, Callable[[], object]] = {0: lambda s=session: s.run(None, inputs)}
        for steps in TIME_TARGETS:
            runs[steps] = lambda c=split(path, inputs, steps, threads): c.run(inputs)  # noqa: B008
        interleaved(runs, 3, 0)
        times = interleaved(runs, rounds, REST_S * (threads > 1))
        figures = (
            f"{n}: {judged(median_ratio(times[n], times[0]), t)}" for n, t in TIME_TARGETS.items()
        )
        unsplit_ms = statistics.median(times[0]) * 1e3
        print(f"{name:13} threads {threads}  {unsplit_ms:6.1f} ms  steps", *figures, flush=True)


def resident_growth(path: Path, steps: int) -> int:
    """Run in a new process: after loading and three runs. No steps means the unsplit runtime."""
    inputs = dict(np.load(path.with_suffix(".npz")))
    before = psutil.Process().memory_info().rss
    runner = split(path, inputs, steps, 1) if steps else unsplit(path, 1)
    for _ in range(3):
        runner.run(inputs) if steps else runner.run(None, inputs)
    gc.collect()
    return int(psutil.Process().memory_info().rss - before)


def report_memory(name: str, path: Path) -> None:
    def growth(steps: int) -> int:
        command = [sys.executable, "-m", "benchmarks.runtime", "--probe", str(path), str(steps)]
        return int(subprocess.run(command, capture_output=True, check=True).stdout)

    reference = growth(0)
    figures = (f"{n}: {judged(growth(n) / reference, MEMORY_TARGET)}" for n in TIME_TARGETS)
    print(f"{name:13} memory    {reference / 2**20:6.1f} MiB steps", *figures, flush=True)


def negations(count: int) -> bytes:
    nodes = [helper.make_node("Neg", [f"t{i}"], [f"t{i + 1}"]) for i in range(count)]
    first, last = (helper.make_tensor_value_info(f"t{i}", 1, [4]) for i in (0, count))
    graph = helper.make_graph(nodes, "chain", [first], [last])
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])
    return model.SerializeToString()


def report_step_cost(count: int = 100) -> None:
    inputs = {"t0": np.ones(4, np.float32)}
    compiled, sessions = (
        split(negations(count), inputs, count, 1),
        [unsplit(negations(1), 1) for _ in range(count)],
    )
    assert len(compiled.plan.steps) == count
    runs = {
        "ours": lambda: compiled.run(inputs),
        "plain": lambda: [session.run(None, inputs) for session in sessions],
    }
    times = interleaved(runs, 500, 0)
    ours, plain = (statistics.median(times[name]) / count * 1e6 for name in runs)
    ratio = judged(median_ratio(times["ours"], times["plain"]), 1)
    print(f"a trivial step, kernel included: {ours:.1f} µs; session.run: {plain:.1f} µs; {ratio}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "corpus", nargs="?", type=Path, default=Path(tempfile.gettempdir(), "hetplan-corpus")
    )
    parser.add_argument("--only", choices=["time", "memory", "step"])
    parser.add_argument("--models", default=",".join(CORPUS))
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--probe", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.probe:
        print(resident_growth(Path(arguments.probe[0]), int(arguments.probe[1])))
        return
    if arguments.only in (None, "step"):
        report_step_cost()
    for name in arguments.models.split(",") if arguments.only != "step" else ():
        path, inputs = fetch_model(name, arguments.corpus)
        if not is_slow(path, inputs):
            print(
                f"{name:13} takes under {SLOW_FROM_S * 1e3:g} ms on one thread; no target applies"
            )
        if arguments.only != "memory":
            report_time(name, path, inputs, arguments.rounds)
        if arguments.only != "time":
            report_memory(name, path)


if __name__ == "__main__":
    main()
