"""Descriptions without weights, and a device whose true speed is known."""

import json
import random

from hetplan import ModelTiming, load_model, plan_model
from tests.support import device, system_of

TRUTH = {
    "launch_us": 200,
    "operation_us": 2,
    "convolution_us_per_mflop": 0.05,
    "depthwise_us_per_mflop": 0.6,
    "matmul_us_per_mflop": 0.08,
    "other_us_per_mflop": 0.5,
    "weight_us_per_mb": 25,
    "activation_us_per_mb": 6,
}
BASE = {"host": "cpu", "devices": [{"name": "cpu", "driver": "onnxruntime"}, device()]}


def network(seed, last="Sigmoid"):
    rng = random.Random(seed)
    width, side = rng.choice([32, 96, 256, 512]), rng.choice([7, 14, 56, 112])
    operands = [{"name": "t0", "dtype": "float32", "shape": [1, width, side, side]}]
    operations = []

    def add(kind, weight=None, **attributes):
        at = len(operations)
        if weight:
            operands.append(
                {"name": f"w{at}", "dtype": "float32", "shape": weight, "constant": True}
            )
        wiring = {"inputs": [f"t{at}", *[f"w{at}"] * bool(weight)], "outputs": [f"t{at + 1}"]}
        operations.append({"type": kind, "attributes": attributes, **wiring})

    for _ in range(rng.choice([1, 3, 12])):
        add("Conv", [width, width, 3, 3], pads=[1] * 4)
    for _ in range(rng.choice([0, 2, 20])):
        add("Conv", [width, 1, 5, 5], pads=[2] * 4, group=width)
    for _ in range(rng.choice([0, 1, 8])):
        add("MatMul", [side, side])
    for _ in range(rng.choice([1, 4, 40])):
        add(last)
    wiring = {"inputs": ["t0"], "outputs": [f"t{len(operations)}"]}
    return {"name": f"net{seed}", "operands": operands, "operations": operations, **wiring}


def predicted_ms(system, description, **options):
    return plan_model(load_model(description), system, strategy="priority", **options).cost / 1000


def true_ms(description):
    return predicted_ms(system_of(device(speed={"float32": TRUTH})), description)


def timings(seeds, noise=0.0, **fields):
    rng = random.Random(0)
    return [
        ModelTiming(load_model(each), true_ms(each) * rng.lognormvariate(0, noise), **fields)
        for each in map(network, seeds)
    ]


def write_table(folder, count):
    (folder / "models").mkdir()
    lines = ["model,ms"]
    for each in map(network, range(count)):
        (folder / "models" / f"{each['name']}.json").write_text(json.dumps(each))
        lines.append(f"models/{each['name']}.json,{true_ms(each):.6f}")
    (folder / "base.json").write_text(json.dumps(BASE))
    (folder / "timings.csv").write_text("\n".join(lines) + "\n")
    return lines
