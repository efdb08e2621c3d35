"""How closely split models match unsplit ONNX Runtime, through every door.

python -m benchmarks.agreement [CORPUS_FOLDER]
"""

from __future__ import annotations

import io
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.corpus import CORPUS, Inputs, fetch_model
from benchmarks.runtime import unsplit
from devices import load_system
from partitioner import compile_model, load_model, verify
from tests.app.service.serving import Server, ok
from tests.support import device, system_of

TARGET = 1e-4


def through_the_library(path: Path, inputs: Inputs) -> tuple[dict[str, Inputs], str]:
    shapes = {name: value.shape for name, value in inputs.items()}
    with compile_model(
        load_model(path), load_system("phone"), shapes=shapes, strategy="nnapi", fallback=False
    ) as compiled:
        with compiled.controller(inputs) as controller:
            while not controller.done:
                controller.next()
            results = {"library": compiled.run(inputs), "stepped": controller.outputs}
        verdict = "verifies" if verify(compiled, inputs).ok else "DIVERGES"
        return results, f"{len(compiled.plan.steps):3} steps, {verdict}"


def through_the_command(path: Path, folder: Path) -> Inputs:
    files = ["--inputs", path.with_suffix(".npz"), "--outputs", folder / "out.npz"]
    command = [
        Path(sys.executable).with_name("hetplan"),
        "run",
        path,
        "--strategy",
        "nnapi",
        "--no-fallback",
    ]
    subprocess.run([*command, *files], check=True, capture_output=True)
    return dict(np.load(folder / "out.npz"))


def through_http(server: Server, path: Path, inputs: Inputs) -> dict[str, Inputs]:
    shapes = [f"{name}={','.join(map(str, value.shape))}" for name, value in inputs.items()]
    form = {"strategy": "nnapi", "shape": shapes}
    plan = ok(server.post("/plans", files={"model": path.read_bytes()}, data=form), 201)
    body = path.with_suffix(".npz").read_bytes()
    whole = server.post(f"/plans/{plan['id']}/run", content=body)
    execution = ok(server.post(f"/plans/{plan['id']}/executions", content=body), 201)
    while not execution["done"]:
        execution = ok(server.post(f"/executions/{execution['id']}/next"))
    return {"http": dict(np.load(io.BytesIO(whole.content))), "http stepped": execution["outputs"]}


def report_nested(path: Path, inputs: Inputs) -> None:
    """Nearly all of Silero is inside one If, which the search opens if hops are cheap."""
    system = system_of(device(ops=["Conv", "Relu"], launch_us=1))
    with compile_model(
        load_model(path), system, shapes={n: x.shape for n, x in inputs.items()}, fallback=False
    ) as compiled:
        bodies = [body for step in compiled.plan.steps for body in (step.bodies or {}).values()]
        verdict = "verifies" if verify(compiled, inputs).ok else "DIVERGES"
    print(
        f"{path.stem} with nested plans of {[len(body.steps) for body in bodies]} steps {verdict}"
    )


def main(corpus: Path) -> None:
    print(f"Largest difference as a share of the output's peak. Target for float models: {TARGET}")
    with tempfile.TemporaryDirectory() as scratch, Server(Path(scratch)) as server:
        for name in CORPUS:
            path, inputs = fetch_model(name, corpus)
            session = unsplit(path, 1)
            names = [output.name for output in session.get_outputs()]
            expected = dict(zip(names, session.run(None, inputs), strict=True))
            results, summary = through_the_library(path, inputs)
            results["command"] = through_the_command(path, Path(scratch))
            results |= through_http(server, path, inputs)
            errors = {
                door: max(
                    abs(outputs[n] - value).max() / abs(value).max()
                    for n, value in expected.items()
                )
                for door, outputs in results.items()
            }
            print(
                f"{name:13}",
                summary,
                *(f" {door} {e:.1e}" for door, e in errors.items()),
                flush=True,
            )
    report_nested(*fetch_model("silero", corpus))


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(tempfile.gettempdir(), "hetplan-corpus"))
