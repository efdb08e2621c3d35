"""Seeded random models and systems."""

import random

import numpy as np

from tests.support import device, noise, parse_onnx, system_of

FORMS = {
    "Relu": "{y} = Relu({a})",
    "Tanh": "{y} = Tanh({a})",
    "Neg": "{y} = Neg({a})",
    "Add": "{y} = Add({a}, {b})",
    "Mul": "{y} = Mul({a}, w)",
    "MatMul": "{y} = MatMul({a}, w)",
    "Transpose": "{y} = Transpose({a})",
    "Split": "{y}_l, {y}_r = Split<axis=1>({a})  {y} = Concat<axis=1>({y}_r, {y}_l)",
    "Reshape": "{y}_s = Shape({b})  {y} = Reshape({a}, {y}_s)",
    "Cast": "{y}_d = Cast<to=11>({a})  {y} = Cast<to=1>({y}_d)",
    "If": """{y} = If(c) <then_branch = t () => (float[4, 4] {y}_t) {{ {y}_t = Add({a}, {b}) }},
                          else_branch = e () => (float[4, 4] {y}_e)
                              {{ {y}_e = MatMul({b}, w) }}>""",
}


def random_model(seed, count):
    rng = random.Random(seed)
    names, lines = ["x", "z"], []
    for index in range(count):
        form = rng.choice(list(FORMS.values()))
        lines.append(form.format(y=f"t{index}", a=rng.choice(names[-4:]), b=rng.choice(names)))
        names.append(f"t{index}")
    outputs = ", ".join(
        f"float[4, 4] {name}" for name in names if name == names[-1] or rng.random() < 0.25
    )
    text = f"g (float[4, 4] x, float[4, 4] z, bool c) => ({outputs}) {{ {' '.join(lines)} }}"
    inputs = {
        "x": noise(4, 4, seed=seed),
        "z": noise(4, 4, seed=seed + 1),
        "c": np.array(seed % 2 == 0),
    }
    return parse_onnx(text, w=noise(4, 4, seed=seed + 2)), inputs


def random_system(seed):
    rng = random.Random(seed)
    return system_of(
        *(
            device(
                f"d{index}",
                rng.sample([*FORMS, "Concat"], rng.randint(1, 9)),
                launch_us=rng.choice([0, 0.5, 5]),
                transfer_gb_s=rng.choice([None, 0.5, 10]),
                performance={
                    "float32": {"time": rng.uniform(0.05, 1.2), "energy": rng.uniform(0.05, 1.2)}
                },
            )
            for index in range(rng.randint(1, 3))
        )
    )
