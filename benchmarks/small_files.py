"""Small files that ask for endless work. Each must be planned or refused in 10 s and 2.5 GiB.

python -m benchmarks.small_files [NAME]...
"""

from __future__ import annotations

import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import onnx
import onnx.parser

MAX_SECONDS, MAX_BYTES = 10, 2.5 * 2**30
IMPORTS = 'opset_import: ["": 20, "com.microsoft": 1, "f": 1]'


def model(body: str, signature: str = "(float[1] x) => (float[?] y)", functions: str = "") -> bytes:
    text = f"<ir_version: 10, {IMPORTS}> g {signature} {{ {body} }} {functions}"
    parsed = onnx.parser.parse_model(text)
    parsed.graph.output[0].ClearField("type")
    return bytes(parsed.SerializeToString())


def ints(name: str, *values: int) -> str:
    return f"{name} = Constant<value_ints = {list(values)}>() "


def filled(name: str, *shape: int, value: str = "float[1] {1}") -> str:
    return ints(f"{name}_", *shape) + f"{name} = ConstantOfShape<value = {value}>({name}_) "


def folded(work: str, *shape: int) -> bytes:
    """`work` makes `b` of the constant `a`."""
    return model(filled("a", *shape) + work + " y = Add(x, b)")


def repeated(op_type: str, count: int, *shape: int) -> bytes:
    names = ["a", *(f"t{index}" for index in range(count)), "b"]
    return folded(" ".join(f"{b} = {op_type}({a})" for a, b in pairwise(names)), *shape)


def strings(work: str) -> bytes:
    text = f'a = Constant<value_strings = ["{"é" * 400}"]>() '
    return model(text + work + " y = Gather(b, x)", "(int64[1] x) => (string[?] y)")


def loops(depth: int, grow: Callable[[int], str]) -> bytes:
    text = ""
    for d in range(1, depth + 1):
        text = f"""y{d} = Loop(m, , x) <body = b (int64 i{d}, bool c{d}, float[?] p{d})
            => (bool c{d}, float[?] q{d}) {{ {text or "y0 = Neg(x)"} {grow(d)} }}>"""
    return model(f"m = Constant<value_int = 1>() {text} y = Neg(y{depth})")


def branches(depth: int) -> bytes:
    """Each level fails at its known shapes only after the level within has been inferred."""
    text = "y0 = Neg(x)"
    for d in range(1, depth + 1):
        then = f"{text} q{d} = Concat<axis = 0>(y{d - 1}, x) r{d} = MatMul(q{d}, x)"
        text = f"""y{d} = If(c) <then_branch = t () => (float[?] r{d}) {{ {then} }},
            else_branch = e () => (float[?] s{d}) {{ s{d} = Neg(x) }}>"""
    return model(f"{text} y = Neg(y{depth})", "(float[2,3] x, bool c) => (float[?] y)")


def calls(depth: int, leaf: str, fan: int = 2) -> bytes:
    def function(d: int) -> str:
        names = ["a", *(f"t{index}" for index in range(1, fan)), "b"]
        body = " ".join(f"{b} = f.F{d - 1}({a})" for a, b in pairwise(names))
        return f'<domain: "f", {IMPORTS}> F{d} (a) => (b) {{ {body if d else leaf} }}'

    return model(f"y = f.F{depth}(x)", functions=" ".join(map(function, range(depth + 1))))


def image(operation: str, *shape: int | str) -> bytes:
    return model(operation, f"(float[{','.join(map(str, shape))}] x) => (float[?] y)")


CASES: dict[str, bytes] = {
    "fold a pool": folded("b = MaxPool<kernel_shape = [1000, 1000]>(a)", 1, 1, 2000, 2000),
    "fold a convolution": folded(filled("k", 1, 1, 900, 900) + "b = Conv(a, k)", 1, 1, 2000, 2000),
    "fold a product": folded("b = MatMul(a, a)", 12000, 12000),
    "fold a subnormal product": model(
        filled("a", 1100, 1100, value="float[1] {1e-20}") + "b = MatMul(a, a) y = Add(x, b)"
    ),
    "fold an einsum": folded('b = Einsum<equation = "ij,jk,kl->il">(a, a, a)', 6000, 6000),
    "fold a determinant": folded("b = Det(a)", 12000, 12000),
    "fold a transform": folded("b = DFT(a)", 1, 30000001, 1),
    "fold a sort": folded(ints("k", 9999999) + "b, i = TopK(a, k)", 99999999),
    "fold a giant": folded("b = Neg(a)", 500_000_000),
    "fold a chain of copies": repeated("Neg", 40, 60_000_000),
    "fold a chain of sines": repeated("Sin", 40, 10_000_000),
    "fold a chain of transposes": repeated("Transpose", 30, *[3, 2] * 9),
    "fold an empty tensor": folded("b = Concat<axis = 1>(a, a)", 2**40, 0),
    "fold positions": folded("n = NonZero(a) b = Cast<to = 1>(n)", *[2] * 24),
    "fold a range of vectors": model(
        ints("s", 0) + ints("e", 2 * 10**9) + ints("d", 1) + "r = Range(s, e, d) "
        "b = Cast<to = 1>(r) y = Add(x, b)"
    ),
    "repeat a string": strings(ints("s", 3_000_000) + "b = Expand(a, s)"),
    "tile a string": strings(ints("s", 3_000_000) + "b = Tile(a, s)"),
    "double a string": strings(
        " ".join(f"a{'_' * (n + 1)} = StringConcat(a{'_' * n}, a{'_' * n})" for n in range(26))
        + f" b = Identity(a{'_' * 26})"
    ),
    "spell out numbers": strings(filled("n", 100_000_000) + "b = Cast<to = 8>(n)"),
    "try a pool": image(
        "y = MaxPool<kernel_shape = [1000, 1000], ceil_mode = 1>(x)", 1, 1, 2000, 2000
    ),
    "try a stride": image(
        filled("k", 1, 1, 1, 1)
        + 'y = ConvTranspose<strides = [300, 300], auto_pad = "SAME_UPPER">(x, k)',
        *(1, 1, 100, 100),
    ),
    "try an output shape": image(
        filled("k", 1, 1, 1, 1)
        + "y = ConvTranspose<strides = [9000, 9000], output_shape = [30000, 30000]>(x, k)",
        *(1, 1, 4, 4),
    ),
    "try a scale": image(
        "k = Constant<value_floats = [1.0, 1.0, 2000.3, 2000.3]>() y = Resize(x, , k)",
        1,
        1,
        "h",
        "w",
    ),
    "a rank from a long shape": model(
        filled("s", 50_000_000, value="int64[1] {1}") + "y = Reshape(x, s)"
    ),
    "a rank from a long input": model(
        "y = ConstantOfShape(x)", "(int64[2000000000] x) => (float[?] y)"
    ),
    "a split into billions": image("y = Split<num_outputs = 2000000000>(x)", 2 * 10**9),
    "loops that grow": loops(24, lambda d: f"q{d} = Concat<axis = 0>(p{d}, y{d - 1})"),
    "loops that gain axes": loops(
        24, lambda d: ints(f"a{d}", 0) + f"u{d} = Add(p{d}, y{d - 1}) q{d} = Unsqueeze(u{d}, a{d})"
    ),
    "branches that fail": branches(24),
    "calls": calls(22, "b = Relu(a)"),
    "calls just within the limit": calls(14, "b = Relu(a)"),
    "calls that differ": calls(13, ints("p", 0, 1) + "b = Pad(a, p)"),
    "calls that fold": calls(12, filled("k", 20_000_000) + "m = ReduceMax(k) b = Add(a, m)"),
    "calls that fail": calls(13, "t = com.microsoft.Inverse(a) b = MatMul(t, a)"),
}


def _cap() -> None:
    resource.setrlimit(resource.RLIMIT_CPU, (3 * MAX_SECONDS,) * 2)
    resource.setrlimit(resource.RLIMIT_AS, (8 << 30,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def main(names: list[str]) -> int:
    misses = 0
    command = [Path(sys.executable).with_name("hetplan"), "plan", "--system", "phone"]
    for name in names or CASES:
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(CASES[name])
            quiet = subprocess.DEVNULL
            child = subprocess.Popen(
                [*command, file.name], stdout=quiet, stderr=quiet, preexec_fn=_cap
            )
            _, status, usage = os.wait4(child.pid, 0)
        code, seconds = os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime
        missed = code not in (0, 2) or seconds > MAX_SECONDS or usage.ru_maxrss << 10 > MAX_BYTES
        misses += missed
        outcome = {0: "planned", 2: "refused"}.get(code, f"status {code}")
        print(
            f"{name:30}{len(CASES[name]):6} bytes  {outcome:10}{seconds:5.1f} s"
            f"{usage.ru_maxrss >> 10:6} MiB{'  MISSED' * missed}",
            flush=True,
        )
    return misses


if __name__ == "__main__":
    sys.exit(bool(main(sys.argv[1:])))
