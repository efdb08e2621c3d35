"""What planning costs beside opening the model, and what the command costs beside its imports.

python -m benchmarks.startup [CORPUS_FOLDER] [--only planning,commands,analysis] [--rounds 5]

A ratio is the median over the rounds, in each of which the contenders take turns.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

# First, since it turns the runtime's telemetry off.
import hetplan

# isort: split
import numpy as np
import onnxruntime

from benchmarks.corpus import CORPUS, HELD_OUT, fetch_model, from_hub
from benchmarks.runtime import interleaved, judged, median_ratio

SECTIONS = ("planning", "commands", "analysis")
LARGE_FROM_BYTES = 20e6
KOKORO = from_hub("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
KOKORO_SHAPES = {"input_ids": (1, 32), "style": (1, 256), "speed": (1,)}
TINY = Path(__file__).parents[1] / "examples/tiny.json"


def shapes_of(inputs: dict[str, np.ndarray]) -> dict[str, tuple[int, ...]]:
    return {name: value.shape for name, value in inputs.items()}


def report_planning(path: Path, shapes: dict[str, tuple[int, ...]], rounds: int) -> None:
    system, plans = hetplan.load_system("phone"), []
    runs = {
        "ours": lambda: plans.append(
            hetplan.plan_model(hetplan.load_model(path), system, shapes=shapes)
        ),
        "theirs": lambda: onnxruntime.InferenceSession(path),
    }
    interleaved(runs, 1, 0)
    times = interleaved(runs, rounds, 0)
    ours, theirs = (statistics.median(times[name]) for name in runs)
    print(
        f"{path.stem:13} {ours:5.2f} s ÷ {theirs:5.2f} s: "
        f"{judged(median_ratio(times['ours'], times['theirs']), 1.5)}, gap {plans[-1].gap:.2%}",
        flush=True,
    )


def command(*arguments: object) -> Callable[[], object]:
    line = [sys.executable, *map(str, arguments)]
    return partial(subprocess.run, line, check=True, stdout=subprocess.DEVNULL)


def report_commands(
    base: Callable[[], object], targets: dict[tuple[object, ...], float], rounds: int
) -> None:
    runs = {words: command("-m", "hetplan", *words) for words in targets}
    base()
    interleaved(runs, 1, 0)
    times = interleaved({"base": base, **runs}, rounds, 0)
    for words, target in targets.items():
        name = " ".join(str(word) for word in words if word == words[0] or word == "--html")
        ours, theirs = statistics.median(times[words]), statistics.median(times["base"])
        ratio = median_ratio(times[words], times["base"])
        print(f"{name:13} {ours:5.2f} s ÷ {theirs:5.2f} s: {judged(ratio, target)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="?", type=Path)
    parser.add_argument("--only", default=",".join(SECTIONS))
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    sections, rounds = arguments.only.split(","), arguments.rounds
    onnxruntime.set_default_logger_severity(3)
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.corpus or Path(scratch)
        # As after `pip install`, both sides have their bytecode, whatever this shell says.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(Path(scratch, "bytecode"))
        if "planning" in sections:
            for path, inputs in (fetch_model(name, folder) for name in CORPUS | HELD_OUT):
                if path.stat().st_size > LARGE_FROM_BYTES:
                    report_planning(path, shapes_of(inputs), rounds)
            if not (kokoro := folder / "kokoro.onnx").exists():
                KOKORO(kokoro)
            report_planning(kokoro, KOKORO_SHAPES, rounds)
        if "commands" in sections:
            imports = command("-c", "import onnx, onnxruntime")
            report_commands(imports, {("--help",): 1, ("plan", TINY): 2.2}, 3 * rounds)
        if "analysis" in sections:
            path, inputs = fetch_model("piper", folder)
            flags = [f"--shape={n}={','.join(map(str, s))}" for n, s in shapes_of(inputs).items()]
            html = ("plan", path, *flags, "--html", Path(scratch, "plan.html"))
            asked = [("advise", path, *flags), ("compare", path, *flags), html]
            plan = command("-m", "hetplan", "plan", path, *flags)
            report_commands(plan, dict.fromkeys(asked, 3), rounds)


if __name__ == "__main__":
    main()
