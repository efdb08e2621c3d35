"""The forms that QNN takes and gets wrong, and their neighbours that it gets right."""

import numpy as np
import pytest

from devices.onnxruntime.session import open_session
from devices.qnn.repairs import repaired
from devices.qnn.rules import mistaken
from partitioner.formats import specialise
from tests.support import assert_same, loaded, noise, parse_onnx, unsplit

CONSTANTS = {
    "twice": np.array([1, 1, 2, 2], np.float32),
    "uneven": np.array([1, 1, 1.7, 1.7], np.float32),
    "smaller": np.array([1, 1, 3, 3]),
    "w": noise(1, 1, 3, 3),
    "scale": np.array(0.1, np.float32),
    "negative": np.array(-0.5, np.float32),
    "three": np.array([3]),
    "wide": np.array([2**40]),
}
IMAGE, IDS, ROWS = "float[1,1,8,8] x", "int64[4] x", "float[2,4000] x"
ASYMMETRIC = 'coordinate_transformation_mode="asymmetric", nearest_mode="floor"'
QUANTISED_POOL = """a = DequantizeLinear(x, scale)
    b = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad={}>(a)
    y = QuantizeLinear(b, scale)"""


@pytest.mark.parametrize(
    ("inputs", "body", "reason"),
    [
        (IMAGE, "y = Resize(x, , twice)", None),
        (IMAGE, f"y = Resize<{ASYMMETRIC}>(x, , , smaller)", None),
        (IMAGE, "y = Resize(x, , , smaller)", "round_prefer_floor, at this scale"),
        (IMAGE, 'y = Resize<mode="linear">(x, , uneven)', "no whole size"),
        (IMAGE, "y = Conv<strides=[2,2]>(x, w)", None),
        (IMAGE, "y = Conv<strides=[3,3]>(x, w)", "on one channel"),
        (IMAGE, "y = ConvTranspose<strides=[2,2], output_padding=[1,1]>(x, w)", "beyond its pads"),
        (
            IMAGE,
            "y = ConvTranspose<strides=[2,2], output_padding=[1,1], pads=[1,1,1,1]>(x, w)",
            None,
        ),
        (IMAGE, "y = Conv<pads=[0,0,3,0]>(x, w)", "wholly in the padding"),
        (IMAGE, "y = Pow(x, three)", None),
        (IMAGE, "y = Pow(x, scale)", "this exponent"),
        (IMAGE, "t = Mul(x, scale) y = Softmax(t)", None),
        (IMAGE, "t = Mul(x, negative) y = Softmax(t)", "a negative number"),
        ("int32[4,4,4] x", "y = Gather<axis=1>(x, three)", "inner axis"),
        (f"{IMAGE}, int64[1,2] i", "y = Gather(x, i)", None),
        (f"{IMAGE}, int64[1,2] i", "y = Gather<axis=3>(x, i)", "a table of indices"),
        ("int32[4] x", "y = ReduceSum(x)", "may exceed"),
        (IMAGE, "y = LogSoftmax<axis=1>(x)", "one class"),
        ("uint8[1,4,8,8] x", QUANTISED_POOL.format(1), None),
        ("uint8[1,4,8,8] x", QUANTISED_POOL.format(0), "leaves the input"),
        ("uint8[4] x", "y = Cast<to=1>(x)", "from uint8 to float32"),
        ("float[0,4] x", "y = Relu(x)", "empty"),
        (IDS, "y = Cast<to=9>(x)", "from int64 to bool"),
        (IDS, "y = Gather(twice, x)", None),
        (IDS, "y = GatherElements(twice, x)", "negative index"),
        (IDS, "y = Add(x, three)", "more than 32 bits"),
        (IDS, "y = Min(x, wide)", "'wide' may need more than 32 bits"),
        (IDS, "y = Slice(x, three, wide)", None),
        (ROWS, "v, i = TopK(x, three) j = Div(i, three) y = GatherElements<axis=1>(x, j)", None),
        (ROWS, "i = ArgMax<axis=1>(x) y = Mul(i, three)", None),
        (ROWS, "i = ArgMax<axis=1>(x) y = Mod(i, three)", "may exceed 2048"),
    ],
)
def test_only_forms_that_go_wrong_are_refused(inputs, body, reason):
    model = parse_onnx(f"g ({inputs}) => (y) {{ {body} }}", **CONSTANTS)
    reasons = list(mistaken(specialise(loaded(model))).values())
    assert [reason in each for each in reasons] == [True] if reason else not reasons


@pytest.mark.parametrize("counts_padding", [0, 1])
@pytest.mark.parametrize(
    "form",
    [
        "kernel_shape=[3,3], pads=[1,1,1,1]",
        "kernel_shape=[7,2], pads=[0,1,1,0]",
        "kernel_shape=[3,3], strides=[2,3], ceil_mode=1",
        'kernel_shape=[2,4], strides=[1,2], auto_pad="SAME_LOWER"',
    ],
)
def test_a_padded_pool_is_rewritten_to_the_same_function(form, counts_padding):
    pool = f"y = AveragePool<{form}, count_include_pad={counts_padding}>(x)"
    model, x = parse_onnx(f"g (float[2,3,6,7] x) => (y) {{ {pool} }}", 19), noise(2, 3, 6, 7)
    step = repaired(specialise(loaded(model)))
    assert step.operations[0].type == "Conv"
    (y,) = open_session(step, 1).run([x], [None])
    assert_same({"y": y}, unsplit(model, {"x": x}))


@pytest.mark.parametrize(("output", "keeps_pow"), [("y", True), ("variance", False)])
def test_a_square_stays_a_pow_only_where_it_will_be_fused(output, keeps_pow):
    model = parse_onnx(
        f"""g (float[2,4] x) => ({output}) {{
            mean = ReduceMean<axes=[-1]>(x) centred = Sub(x, mean) squares = Pow(centred, two)
            variance = ReduceMean<axes=[-1]>(squares) sum = Add(variance, scale) root = Sqrt(sum)
            normal = Div(centred, root) scaled = Mul(normal, twice) y = Add(scaled, twice)
        }}""",
        two=np.float32(2),
        **CONSTANTS,
    )
    step = repaired(specialise(loaded(model)))
    assert any(op.type == "Pow" for op in step.operations) == keeps_pow
