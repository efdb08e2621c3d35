"""No body gives a 5xx, a crash or a hang. `THOROUGH=1` tries many more."""

import copy
import json
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.app.service.serving import THOROUGH, TINY, TINY_INPUTS, board, counting_loop, npz, ok
from tests.support import device, noise, parse_onnx

CASES = 3000 if THOROUGH else 60
ODD_VALUES = [
    *(None, True, 0, -1, 3, 2**31, 2**63, 10**400, 1e308, 0.5, float("nan"), float("inf")),
    *("", "x", "h", "npu", "Loop", "string", "a:b", "\0", "\ud800", "../x", "é" * 300),
    *([], {}, [[]], [None], [-1], [1, [2]], ["x", "x"], {"": {}}, {"operations": []}),
]
MODELS = [
    parse_onnx(
        """g (float[n, 2, 4, 4] x) => (float[n, 4] y) {
            c = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, w)
            q = QuantizeLinear(c, scale)
            d = DequantizeLinear(q, scale)
            r = Reshape(d, shape)
            y, i = TopK<axis = 1>(r, k)
        }""",
        w=noise(2, 2, 3, 3),
        scale=np.float32(0.1),
        shape=[0, -1],
        k=[4],
    ),
    counting_loop(),
]


def mutated_bytes(content, rng):
    data = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, kind = rng.randrange(len(data)), rng.random()
        if kind < 0.5:
            data[at] ^= 1 << rng.randrange(8)
        elif kind < 0.9:
            data[at] = rng.choice([0, 1, 2, 127, 255, rng.randrange(256)])
        else:
            data[at : at + rng.randrange(8)] = rng.randbytes(rng.randrange(1, 8))
    return bytes(data)


def mutated_json(document, rng):
    document = copy.deepcopy(document)
    for _ in range(rng.choice([1, 1, 2])):
        containers = [document]
        for each in containers:
            values = each.values() if isinstance(each, dict) else each
            containers += [value for value in values if isinstance(value, dict | list) and value]
        target = rng.choice(containers)
        key = rng.choice(list(target) if isinstance(target, dict) else range(len(target)))
        if rng.random() < 0.15 and len(target) > 1:
            del target[key]
        else:
            target[key] = copy.deepcopy(rng.choice(ODD_VALUES))
    return json.dumps(document).encode()


class Verdicts:
    def __init__(self, server):
        self.server, self.statuses, self.faults = server, set(), []

    def post(self, place, content, **keywords):
        response = self.server.post(place, content=content, **keywords)
        self.statuses.add(response.status_code // 100)
        if response.is_error and (
            response.is_server_error or response.json()["code"] in ("crashed", "timed_out")
        ):
            self.faults.append((response.headers["x-request-id"], place, response.text, content))
        return response

    def plan_and_run(self, content):
        response = self.post("/plans", content)
        if response.is_success:
            place = response.headers["location"]
            self.post(f"{place}/run", b'{"seed": 0}')
            self.server.delete(place)

    def check(self):
        assert not self.faults, f"{len(self.faults)} faults; see {self.server.log}"
        assert self.statuses == {2, 4}


@pytest.fixture
def verdicts(server):
    return Verdicts(server)


def test_mutated_onnx(verdicts):
    rng = random.Random(0)
    for _ in range(CASES):
        verdicts.plan_and_run(mutated_bytes(rng.choice(MODELS).SerializeToString(), rng))
    verdicts.check()


def test_mutated_requests_to_plan(verdicts):
    rng = random.Random(0)
    rules = {"MatMul": {"max_rank": 4, "dtypes": ["float32"], "attributes": {"a": [1]}}}
    request = {
        "model": TINY,
        "system": board(device(ops=rules, launch_us=1, transfer_gb_s=1, memory_bytes=99)),
        "shapes": {"x": [1, 2]},
        "hints": {"h": [1, 2]},
        "pins": {"act": "cpu"},
        "objective": "energy",
        "effort": 1,
        "pool_limit": 999,
        "deadline_us": 1e6,
    }
    for _ in range(CASES):
        verdicts.plan_and_run(mutated_json(request, rng))
    verdicts.check()


def test_mutated_inputs(verdicts, tiny):
    rng, run = random.Random(0), f"/plans/{tiny['id']}/run"
    archive = npz(x=noise(1, 2))
    tensor = {"name": "x", "shape": [1, 2], "datatype": "FP32", "data": [1, 2]}
    inference = {"id": "1", "inputs": [tensor], "outputs": [{"name": "y", "parameters": {"a": 1}}]}
    for _ in range(CASES):
        verdicts.post(run, mutated_bytes(archive, rng))
        verdicts.post(run, mutated_json({"inputs": TINY_INPUTS, "outputs": ["y"], "seed": 1}, rng))
        verdicts.post(f"/v2/models/{tiny['id']}/infer", mutated_json(inference, rng))
    verdicts.check()


@pytest.mark.parametrize("depth", [70, 300, 950, 100_000])
def test_deep_nesting(verdicts, tiny, depth):
    def deep(document):
        return json.dumps(document).replace('"deep"', "[" * depth + "]" * depth)

    system = board(device(ops={"Relu": {"attributes": {"a": ["deep"]}}}), name="deep one")
    tensor = {"name": "x", "shape": [1, 2], "datatype": "FP32", "data": "deep"}
    verdicts.plan_and_run(json.dumps(TINY))
    verdicts.post("/plans", deep({"model": TINY | {"inputs": "deep"}}))
    verdicts.post("/plans?job=true", deep({"model": TINY, "system": system}))
    verdicts.post("/systems", deep(system))
    verdicts.post(f"/plans/{tiny['id']}/run", deep({"inputs": {"x": "deep"}}))
    verdicts.post(f"/v2/models/{tiny['id']}/infer", deep({"inputs": [tensor]}))
    ok(verdicts.server.get("/systems"))
    verdicts.check()


def test_mutated_forms(verdicts, server):
    rng = random.Random(0)
    files = {"model": ("m", json.dumps(TINY, separators=",:")), "weights": ("w", b"1")}
    headers = {"content-type": "multipart/form-data; boundary=b"}
    form = server.http.build_request(
        "POST", "/", files=files, data={"shape": "x=1,2", "system": "cpu"}, headers=headers
    ).read()
    for _ in range(CASES):
        verdicts.post("/plans", mutated_bytes(form, rng), headers=headers)
    verdicts.check()


def test_schemathesis(server, tmp_path):
    """On things that exist, so that generated bodies get past a 404; then on anything."""
    plan = server.plan(name="fuzzed")
    execution = ok(server.post("/plans/fuzzed/executions", json={"seed": 0}), 201)
    known = {"plan": plan["id"], "execution_id": execution["id"], "version": "1"}
    lines = [f'"path.{name}" = "{value}"' for name, value in known.items()]
    (tmp_path / "known.toml").write_text("\n".join(["[parameters]", *lines]))
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    options = ["--checks", checks, "--seed", "1", "--generation-database", "none"]
    options += ["--max-examples", "50" if THOROUGH else "3", "--suppress-health-check", "all"]
    options += ["--phases", "examples,coverage,fuzzing" if THOROUGH else "examples,fuzzing"]
    passes = [(["--config-file", "known.toml"], ["--exclude-method", "DELETE"])]
    passes.append(([], [] if THOROUGH else ["--include-method", "DELETE"]))
    for before, after in passes:
        command = [Path(sys.executable).with_name("schemathesis"), *before, "run"]
        finished = subprocess.run(
            [*command, f"{server.url}/openapi.json", *options, *after],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert finished.returncode == 0, finished.stdout[-6000:] + finished.stderr[-2000:]
