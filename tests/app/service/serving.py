"""A real `hetplan serve` process, and models that misbehave."""

import io
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import httpx
import numpy as np
import psutil

from tests.support import HOST, ROOT, device, parse_onnx

TINY = json.loads((ROOT / "examples/tiny.json").read_text())
TINY_INPUTS, TINY_OUTPUTS = {"x": [[1, 2]]}, {"y": [[7, 10]]}
# The long form of the fuzzing and of the kill rounds.
THOROUGH = bool(os.environ.get("THOROUGH"))


class Server:
    def __init__(self, folder, *flags, env=None, cwd=None, before=None):
        folder.mkdir(exist_ok=True)
        self.data, self.log = folder / "data", folder / "log"
        command = [Path(sys.executable).with_name("hetplan"), "serve", "--port", "0"]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [*command, "--data-dir", self.data, *map(str, flags)],
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=os.environ | (env or {}),
                cwd=cwd,
                preexec_fn=before,
            )
        announced = re.search(r"http://\S+", self.process.stdout.readline())
        assert announced, self.log.read_text()
        self.url = announced[0]
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        self.get, self.post, self.put = self.http.get, self.http.post, self.http.put
        self.delete = self.http.delete

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self.process.terminate()
        self.process.communicate(timeout=60)

    def plan(self, model=TINY, **fields):
        """A description, or an ONNX model whose fields are then a form's."""
        if isinstance(model, dict | str):
            return ok(self.post("/plans", json={"model": model, **fields}), 201)
        data = {k: json.dumps(v) if isinstance(v, dict) else v for k, v in fields.items()}
        return ok(self.post("/plans", files={"model": model.SerializeToString()}, data=data), 201)

    def run(self, plan, inputs=TINY_INPUTS):
        return ok(self.post(f"/plans/{plan['id']}/run", json={"inputs": inputs}))["outputs"]

    def finished(self, job):
        def ended():
            state = ok(self.get(f"/jobs/{job['id']}"))
            return state["state"] not in ("queued", "running") and state

        return eventually(ended)

    def metric(self, series):
        found = re.search(rf"^hetplan_{re.escape(series)} (\S+)", self.get("/metrics").text, re.M)
        return float(found[1]) if found else 0.0

    def workers(self):
        return psutil.Process(self.process.pid).children()


def ok(response, status=200):
    assert response.status_code == status, response.text
    # Strictly, as a browser reads it.
    return json.loads(response.content, parse_constant=lambda name: 1 / 0)


def refused(response, status, code):
    """Gives the message."""
    problem = ok(response, status)
    assert problem.keys() == {"error", "code"}
    assert problem["code"] == code, problem
    return problem["error"]


def eventually(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def board(*devices, name="board"):
    return {"name": name, "host": "cpu", "devices": [HOST, *(devices or [device(ops=["MatMul"])])]}


def npz(**arrays):
    archive = io.BytesIO()
    np.savez(archive, **arrays)
    return archive.getvalue()


def identity(dtype, shape=(None,)):
    return {
        "operands": [{"name": "x", "dtype": dtype, "shape": list(shape)}],
        "operations": [{"type": "Identity", "inputs": ["x"], "outputs": ["y"]}],
        "inputs": ["x"],
        "outputs": ["y"],
    }


def counting_loop():
    """Adds 1 to x, `trips` times."""
    return parse_onnx(
        """g (int64 trips, float[1] x) => (float[1] y) {
            y = Loop(trips, go, x) <body = b (int64 i, bool c, float[1] s) => (bool d, float[1] t) {
                d = Identity(c)
                t = Add(s, one)
            }>
        }""",
        go=True,
        one=np.ones(1, np.float32),
    )


def long_chain(count):
    types = ("Relu", "Softsign", "Neg")
    return {
        "operands": [{"name": "t0", "dtype": "float32", "shape": [512, 512]}],
        "operations": [
            {"type": types[i % 3], "inputs": [f"t{i}"], "outputs": [f"t{i + 1}"]}
            for i in range(count)
        ],
        "inputs": ["t0"],
        "outputs": [f"t{count}"],
    }
