"""Exported files in the real TFLite Micro, beside the models that they were made from.

    pip install --pre tflite-micro
    python -m benchmarks.micro FOLDER...

That build has no Ethos-U kernel, so all is placed on the CPU. What is tried is the file's form, and
the memory layout that Vela made, which TFLite Micro follows.
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

import numpy as np
from tflite_micro.python.tflite_micro import runtime

from hetplan import export_deployable, load_model, load_system, plan_model
from partitioner.formats import specialise
from tests.partitioner.formats.tflite import models
from tests.partitioner.formats.tflite.building import random_inputs


def outputs_of(content: bytes, graph) -> list[np.ndarray]:
    """Of three runs, so that state counts."""
    interpreter, outputs = runtime.Interpreter.from_bytes(content, arena_size=80 << 20), []
    for seed in range(3):
        for position, value in enumerate(random_inputs(graph, seed).values()):
            interpreter.set_input(value, position)
        interpreter.invoke()
        outputs += [interpreter.get_output(n).copy() for n in range(len(graph.outputs))]
    return outputs


def verdict(content: bytes, system, path: Path) -> str:
    model = load_model(content)
    graph = specialise(model)
    try:
        expected = outputs_of(content, graph)
    except RuntimeError:
        return "TFLite Micro refuses the model itself"
    export_deployable(model, system, plan_model(model, system, strategy="host"), path)
    same = all(map(np.array_equal, outputs_of(path.read_bytes(), graph), expected))
    return "the same outputs" if same else "OTHER OUTPUTS"


def main() -> None:
    paths = sorted(path for folder in sys.argv[1:] for path in Path(folder).glob("*.tflite"))
    contents = {path.stem: path.read_bytes() for path in paths}
    contents |= {name: build().content() for name, build in models.RUNNABLE.items()}
    with tempfile.TemporaryDirectory() as folder:
        for name, content in contents.items():
            print(f"{name}: {verdict(content, load_system('ethos-u55'), Path(folder, 'out'))}")


if __name__ == "__main__":
    main()
