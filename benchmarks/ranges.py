"""A length never seen, under a plan for a range, beside unsplit ONNX Runtime.

python -m benchmarks.ranges [CORPUS_FOLDER] [--lengths 30]

Each length is run once by each, in turn. A ratio is the median over the lengths.
"""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

# First, since it turns the runtime's telemetry off.
import hetplan

# isort: split
import numpy as np

from benchmarks.corpus import Inputs, fetch_model
from benchmarks.runtime import judged, median_ratio, unsplit

TARGET = 1.15
_random = np.random.default_rng(0)


def _line(width: int) -> Inputs:
    return {"x": _random.uniform(-1, 1, (1, 3, 48, width)).astype(np.float32)}


def _phonemes(count: int) -> Inputs:
    return {
        "input": _random.integers(1, 100, (1, count)),
        "input_lengths": np.array([count]),
        # No noise, so that both give speech of one length.
        "scales": np.array([0, 1, 0], np.float32),
    }


CASES: dict[str, tuple[str, tuple[Any, ...], Callable[[int], Inputs]]] = {
    "ocr_rec": ("x", (1, 3, 48, hetplan.Range(160, 640)), _line),
    "piper": ("input", (1, hetplan.Range(16, 128)), _phonemes),
}


def phone(threads: int) -> hetplan.System:
    document = dict(hetplan.load_system("phone").document)
    devices = [each | {"options": {"threads": threads}} for each in document["devices"]]
    return hetplan.load_system(document | {"devices": devices})


def report(name: str, path: Path, threads: int, count: int) -> None:
    varying, shape, inputs_at = CASES[name]
    session, model = unsplit(path, threads), hetplan.load_model(path)
    runs: dict[str, Callable[[Inputs], object]] = {"ONNX Runtime": lambda x: session.run(None, x)}
    for strategy in ("host", "search"):
        compiled = hetplan.compile_model(
            model, phone(threads), shapes={varying: shape}, strategy=strategy, fallback=False
        )
        runs[f"{strategy}, {len(compiled.plan.steps)} steps"] = compiled.run
    lengths = _random.permutation(np.arange(shape[-1].low, shape[-1].high + 1))[: count + 1]
    times: dict[str, list[float]] = {label: [] for label in runs}
    for inputs in map(inputs_at, lengths):
        for label in _random.permutation(list(runs)):
            time.sleep(0.1 * (threads > 1))  # the last one's threads stop spinning
            began = time.perf_counter()
            runs[label](inputs)
            times[label].append(time.perf_counter() - began)
    peer = times.pop("ONNX Runtime")[1:]
    figures = (f"{k}: {judged(median_ratio(each[1:], peer), TARGET)}" for k, each in times.items())
    print(f"{name:8} threads {threads} ", *figures, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="?", type=Path)
    parser.add_argument("--lengths", type=int, default=30)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in CASES:
            path, _ = fetch_model(name, arguments.corpus or Path(scratch))
            for threads in (1, 2):
                report(name, path, threads, arguments.lengths)


if __name__ == "__main__":
    main()
