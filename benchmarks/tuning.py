"""How well tuning predicts, and how the tuned plan compares with each runtime used on its own.

    python -m benchmarks.tuning [CORPUS] [--models NAME...] [--all]

CORPUS is the folder that benchmarks/corpus.py fills. Needs the extra `openvino`, and an idle
machine. The targets are for the models that take ONNX Runtime over 20 ms; --all tunes the rest too.
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from benchmarks.corpus import CORPUS, Inputs, fetch_model
from devices import load_system
from partitioner import compile_model, load_model
from partitioner.tuning import tune

SLOW_MS = 20
ROUNDS, RUNS = 15, 3
# Long enough for the threads of the runtime before to stop spinning.
PAUSE_S = 0.03


def medians_ms(jobs: Mapping[str, Callable[[], object]], rounds: int = ROUNDS) -> dict[str, float]:
    """Plain medians, so that tuning's own way of timing is checked too."""
    samples: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            time.sleep(PAUSE_S)
            job()
            for _ in range(RUNS):
                start = time.perf_counter()
                job()
                samples[name].append((time.perf_counter() - start) * 1000)
    return {name: statistics.median(times) for name, times in samples.items()}


def plain_onnxruntime(path: Path, inputs: Inputs) -> Callable[[], object]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # Threads that spin on after a run would slow whatever is timed next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, inputs)


def plain_openvino(path: Path, inputs: Inputs) -> Callable[[], object]:
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(value.shape) for name, value in inputs.items()})
    compiled = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    request = compiled.create_infer_request()
    return lambda: request.infer(inputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(tempfile.gettempdir()) / "hetplan-corpus"
    parser.add_argument("corpus", nargs="?", type=Path, default=default)
    parser.add_argument("--models", nargs="+", choices=list(CORPUS), default=list(CORPUS))
    parser.add_argument("--all", action="store_true")
    arguments = parser.parse_args()
    system = load_system("local")
    kept_errors, finalist_errors, ratios = [], [], []
    for name in arguments.models:
        path, inputs = fetch_model(name, arguments.corpus)
        jobs = {"ONNX Runtime": plain_onnxruntime(path, inputs)}
        alone_ms = medians_ms(jobs, rounds=3)["ONNX Runtime"]
        if alone_ms <= SLOW_MS and not arguments.all:
            print(f"{name}: {alone_ms:.1f} ms, left out")
            continue
        model, started = load_model(path), time.perf_counter()
        tuning = tune(model, system, inputs)
        print(f"{name}: tuned in {time.perf_counter() - started:.0f} s; kept {tuning.kept.label}")
        errors = []
        for each in tuning.finalists:
            if each.timing:
                errors.append(each.plan.cost / each.timing.us - 1)
                print(
                    f"  {each.label:22} {len(each.plan.steps):3} steps, predicted "
                    f"{each.plan.cost / 1000:.1f} ms, measured {each.timing.us / 1000:.1f} ms "
                    f"±{each.timing.noise:.1%} ({errors[-1]:+.1%})"
                )
        try:
            jobs["OpenVINO"] = plain_openvino(path, inputs)
        except RuntimeError:
            print("  OpenVINO cannot open this model on its own")
        with compile_model(model, system, plan=tuning.plan, fallback=False) as compiled:
            times = medians_ms(jobs | {"tuned": lambda: compiled.run(inputs)})  # noqa: B023
        ratio = times["tuned"] / min(times[runtime] for runtime in jobs)
        error = tuning.plan.cost / 1000 / times["tuned"] - 1
        listed = ", ".join(f"{label} {ms:.1f} ms" for label, ms in times.items())
        print(f"  timed again: {listed}; {ratio:.3f}× the better; prediction {error:+.1%}")
        if alone_ms > SLOW_MS:
            kept_errors.append(abs(error))
            finalist_errors += map(abs, errors)
            ratios.append(ratio)
    if not ratios:
        print(f"No model took over {SLOW_MS} ms.")
        return
    for what, found in (("the kept plans", kept_errors), ("all finalists", finalist_errors)):
        median = statistics.median(found)
        print(
            f"Median prediction error of {what}: {median:.1%} (target 10%: {verdict(median, 0.1)})"
        )
    worst = max(ratios)
    print(f"Worst ratio to the better runtime: {worst:.3f}× (target 1.03×: {verdict(worst, 1.03)})")


def verdict(figure: float, target: float) -> str:
    return "met" if figure <= target else "MISSED"


if __name__ == "__main__":
    main()
