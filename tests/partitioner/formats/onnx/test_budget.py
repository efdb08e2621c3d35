"""A small file buys little work. benchmarks/small_files.py times these same models."""

import numpy as np
import pytest

from benchmarks.small_files import CASES
from partitioner import compile_model, load_model
from partitioner.errors import InvalidModel, TooLarge
from partitioner.formats import specialise
from partitioner.formats.onnx.passes import folding_budget as budget
from tests.support import assert_same, loaded, noise, parse_onnx, system_of, unsplit


@pytest.mark.parametrize(
    ("case", "op_type"),
    [
        ("fold a pool", "MaxPool"),
        ("fold a convolution", "Conv"),
        ("fold a subnormal product", "MatMul"),
        ("fold a giant", "ConstantOfShape"),
        ("fold an empty tensor", "Concat"),
        ("repeat a string", "Expand"),
        ("tile a string", "Tile"),
    ],
)
def test_what_is_too_much_to_fold_runs_with_the_model(case, op_type):
    assert specialise(load_model(CASES[case])).operations[0].type == op_type


@pytest.mark.parametrize(("case", "rank"), [("try a pool", 4), ("try an output shape", 4)])
def test_a_shape_that_is_too_much_to_try_stays_unknown(case, rank):
    shape = specialise(load_model(CASES[case])).operands["y"].shape
    assert (len(shape), shape[2:]) == (rank, (None, None))


@pytest.mark.parametrize("case", ["loops that grow", "loops that gain axes", "calls that fold"])
def test_nesting_does_not_multiply_the_work(case):
    assert specialise(load_model(CASES[case])).operands["y"].dtype == "float32"


def test_past_the_limits_a_model_is_refused(monkeypatch):
    with pytest.raises(TooLarge, match="46 operations become 4,194,304"):
        load_model(CASES["calls"])
    with pytest.raises(InvalidModel, match="Range"):
        specialise(load_model(CASES["fold a range of vectors"]))
    monkeypatch.setattr(budget, "_VISITS", (300, 0))
    with pytest.raises(TooLarge, match="more than 300 steps"):
        specialise(load_model(CASES["calls that differ"]))


def test_a_function_that_calls_itself():
    model = parse_onnx("""g (float[1] x) => (float[1] y) { y = acme.F(x) }
        <domain: "acme", opset_import: ["acme": 1]> F (a) => (b) { b = acme.F(a) }""")
    with pytest.raises(InvalidModel, match="acme:F calls itself"):
        loaded(model)


def test_shape_arithmetic_is_folded_when_the_work_is_spent(monkeypatch):
    monkeypatch.setattr(budget, "_WORK", (0, 0))
    model = parse_onnx(
        """g (float[200,200] x) => (float[?] y) { [turn] t = Transpose(w)  a = Add(x, t)
            s = Shape(a)  n = ReduceProd(s)  y = Reshape(a, n) }""",
        w=noise(200, 200),
    )
    compiled = compile_model(loaded(model), system_of())
    assert "turn" not in compiled.plan.folded and compiled.graph.operands["y"].shape == (40000,)
    inputs = {"x": np.ones((200, 200), np.float32)}
    assert_same(compiled.run(inputs), unsplit(model, inputs))
