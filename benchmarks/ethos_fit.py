"""Fit the Cortex-M85's speed and the Ethos-U55's launch time to MLPerf Tiny's measured times.

    python -m benchmarks.ethos_fit CASES/tflite

The built-in systems hold what this prints. Each fit is least squares on the relative error.
"""

from __future__ import annotations

import csv
import sys
from collections import Counter
from pathlib import Path

import numpy as np

from hetplan import load_model, load_system, plan_model
from partitioner.costs.amounts import amounts
from partitioner.formats import specialise

# The timed board runs at 480 MHz, and the built-in system at 500.
CLOCK_RATIO = 480 / 500
# Four timings carry two terms: with the weights' as a third, one row left out is off by 12×.
# The others keep the values that the system states.
FITTED = {
    "convolution_us_per_mflop and matmul_us_per_mflop": (
        "convolution_us_per_mflop",
        "matmul_us_per_mflop",
    ),
    "depthwise_us_per_mflop": ("depthwise_us_per_mflop",),
}
STATED = ("operation_us", "other_us_per_mflop", "weight_us_per_mb", "activation_us_per_mb")


def timings(folder: Path, device: str) -> dict[str, float]:
    with (folder / f"{device}.timings.csv").open(newline="") as file:
        return {row["model"]: float(row["ms"]) * 1000 for row in csv.DictReader(file)}


def fitted(features, known, measured):
    """The coefficients, and each row's prediction ÷ its time when it is left out of the fit."""

    def solve(rows):
        weights = 1 / measured[rows]
        scaled = features[rows] * weights[:, None]
        return np.linalg.lstsq(scaled, (measured - known)[rows] * weights)[0].clip(min=0)

    everything = np.arange(len(measured))
    left_out = [(known[i] + features[i] @ solve(everything != i)) / measured[i] for i in everything]
    return solve(everything), np.array(left_out)


def fit_cpu(folder: Path):
    speed, rows = load_system("ethos-u55").performance("cpu").speed["quant8"], []
    times = timings(folder, "cortex-m85")
    for name in times:
        graph, totals = specialise(load_model(folder / name)), Counter()
        for op in graph.operations:
            totals.update(amounts(op, graph))
        rows.append(totals)
    features = np.array([[sum(row[t] for t in terms) for terms in FITTED.values()] for row in rows])
    known = np.array([sum(getattr(speed, term) * row[term] for term in STATED) for row in rows])
    values, left_out = fitted(features, known, np.array(list(times.values())) * CLOCK_RATIO)
    return dict(zip(FITTED, values, strict=True)), dict(zip(times, left_out, strict=True))


def fit_launch(folder: Path):
    system, times = load_system("ethos-u55"), timings(folder, "ethos-u55")
    plans = [plan_model(load_model(folder / name), system, strategy="priority") for name in times]
    steps = np.array([[sum(step.device == "npu" for step in plan.steps)] for plan in plans])
    known = np.array([sum(step.estimate.compute_us for step in plan.steps) for plan in plans])
    values, left_out = fitted(steps, known, np.array(list(times.values())))
    return {"launch_us": values[0]}, dict(zip(times, left_out, strict=True))


def main() -> None:
    for title, fit in (("Cortex-M85", fit_cpu), ("Ethos-U55", fit_launch)):
        values, left_out = fit(Path(sys.argv[1]))
        print(title)
        for term, value in values.items():
            print(f"  {term}: {value:.0f}")
        for name, ratio in left_out.items():
            print(f"  {name}, left out: {ratio:.2f}× its measured time")
        error = np.median([abs(ratio - 1) for ratio in left_out.values()])
        print(f"  median leave-one-out error: {error:.2f}")


if __name__ == "__main__":
    main()
