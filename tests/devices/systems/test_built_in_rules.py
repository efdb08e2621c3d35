"""The illustrative systems answer as their sources do. A reason of "" means that it is taken."""

from functools import cache

import ml_dtypes
import numpy as np
import pytest

from devices import load_system
from tests.devices.systems.single_operations import Quantised, given, ints, ones, said, single

system = cache(load_system)
IMAGE, HALF = given(1, 4, 8, 8), given(1, 4, 8, 8, dtype="float16")
PADS, TWICE = ints(0, 0, 1, 1, 0, 0, 1, 1), np.float32([1, 1, 2, 2])
STATISTICS = [ones(4)] * 4
FLOORED = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


def stored(dtype, *shape, **fields):
    return Quantised(given(*(shape or IMAGE.shape), dtype=dtype), **fields)


def unary(op_type, dtype, **attributes):
    return single(op_type, stored(dtype), to_dtype=dtype, **attributes)


def conv(dtype, weight, zero_point=0, weight_zero_point=0, scales=None):
    weights = Quantised(ones(4, 4, 3, 3, dtype=weight), weight_zero_point, scales)
    return single("Conv", stored(dtype, zero_point=zero_point), weights, to_dtype=dtype)


def matmul(x, weights):
    return single("MatMul", stored("uint8", *x), weights, to_dtype="uint8")


def quantise(dtype, zero_point=0):
    return single("QuantizeLinear", IMAGE, np.float32(1), np.array(zero_point, dtype))


def clip(*bounds):
    return single("Clip", IMAGE, *map(np.float32, bounds))


NNAPI = {
    "uint8": (conv("uint8", "uint8", 128), ""),
    "int8 weights": (conv("uint8", "int8", scales=4), ""),
    "int8": (conv("int8", "int8"), "takes uint8 for a quantised Conv, not int8"),
    "shifted int8 weights": (conv("uint8", "int8", weight_zero_point=3), "for DequantizeLinear"),
    "uint8 by channel": (conv("uint8", "uint8", scales=4), "input 1 of DequantizeLinear"),
    "int8 addend": (
        single("Add", stored("uint8"), Quantised(ones(1, dtype="int8")), to_dtype="uint8"),
        "'in1' is int8",
    ),
    "to uint8": (quantise("uint8"), ""),
    "to int8": (quantise("int8"), "is int8"),
    "from int8": (single("DequantizeLinear", given(4, dtype="int8"), np.float32(1)), "not int8"),
    "bare uint8 Add": (single("Add", *[given(4, dtype="uint8")] * 2), "not uint8"),
    "Sin": (single("Sin", IMAGE), ""),
    **{f"quantised {t}": (unary(t, "uint8"), f"no quantised {t}") for t in ("Sin", "Exp", "Tanh")},
    "quantised Transpose": (unary("Transpose", "uint8"), ""),
    "2-D MatMul": (single("MatMul", given(2, 8), ones(8, 4)), ""),
    "3-D by 2-D": (single("MatMul", given(3, 2, 8), ones(8, 4)), "'in0' is [3, 2, 8]"),
    "run-time matrix": (single("MatMul", given(2, 8), given(8, 4)), "to be constant"),
    "batches": (single("MatMul", IMAGE, IMAGE), ""),
    "broadcast batches": (single("MatMul", IMAGE, given(1, 1, 8, 8)), "be [1, 4, 8, N]"),
    "quantised MatMul": (matmul((2, 8), Quantised(ones(8, 4, dtype="int8"))), ""),
    "MatMul by channel": (
        matmul((2, 8), Quantised(ones(8, 4, dtype="int8"), scales=4, axis=1)),
        "one scale",
    ),
    "quantised batches": (matmul((3, 8, 8), stored("uint8", 3, 8, 8)), "no quantised MatMul"),
    "Gemm": (single("Gemm", given(2, 8), ones(8, 4), ones(1, 4)), ""),
    "transB": (single("Gemm", given(2, 8), given(4, 8), ones(4), transB=1), ""),
    "run-time B": (single("Gemm", given(2, 8), given(8, 4)), "to be constant"),
    "transA": (single("Gemm", given(8, 2), ones(8, 4), transA=1), "transA"),
    "alpha": (single("Gemm", given(2, 8), ones(8, 4), alpha=2.0), "alpha"),
    **{
        f"bias {shape}": (single("Gemm", given(2, 8), ones(8, 4), ones(*shape)), "[4] or [1, 4]")
        for shape in [(), (1,), (2, 4)]
    },
    "constant indices": (single("Gather", IMAGE, ints(0)), ""),
    "int32 indices": (single("Gather", IMAGE, given(2, dtype="int32")), ""),
    "int64 indices": (single("Gather", IMAGE, given(2, dtype="int64")), "to be constant"),
    "Pad": (single("Pad", IMAGE, PADS), ""),
    "cropping Pad": (single("Pad", IMAGE, -PADS), "at least 0; 'in1' holds -1"),
    "old Pad": (single("Pad", IMAGE, pads=PADS.tolist(), opset=10), "pads unset"),
    "RELU6": (clip(0, 6), ""),
    "RELU1": (clip(-1, 1), ""),
    "old RELU6": (single("Clip", IMAGE, min=0.0, max=6.0, opset=10), ""),
    "other bounds": (clip(0, 1), "to be 6"),
    "one bound": (clip(0), "to be given"),
    "ceil_mode": (single("MaxPool", IMAGE, kernel_shape=[3, 3], ceil_mode=1), "ceil_mode"),
    "indices": (single("MaxPool", IMAGE, kernel_shape=[2, 2], outputs=2), "output 1"),
    "dilated depthwise": (single("Conv", IMAGE, ones(4, 1, 2, 2), group=4, dilations=[2, 2]), ""),
    "dilated groups": (
        single("Conv", IMAGE, ones(4, 2, 2, 2), group=2, dilations=[2, 2]),
        "dilations",
    ),
    "Resize": (single("Resize", IMAGE, None, TWICE, **FLOORED), ""),
    "rounding Resize": (single("Resize", IMAGE, None, TWICE), "needs mode"),
    "Resize of the batch": (single("Resize", IMAGE, None, TWICE * 2, **FLOORED), "input 0"),
    "even Split": (single("Split", IMAGE, ints(2, 2), axis=1, outputs=2), ""),
    "uneven Split": (single("Split", IMAGE, ints(1, 3), axis=1, outputs=2), "output 1"),
    "Max of three": (single("Max", IMAGE, IMAGE, IMAGE), "input 2"),
    "Cast to int64": (single("Cast", IMAGE, to=7), "is int64"),
}
HTP = {
    "int8": (conv("int8", "int8", -128, scales=4), ""),
    "int8 weights": (conv("uint8", "int8"), ""),
    "int4 weights": (conv("uint16", ml_dtypes.int4), ""),
    "int8 Sin": (unary("Sin", "int8"), ""),
    "int16 Sin": (unary("Sin", "int16"), "not int16"),
    "int8 LeakyRelu": (unary("LeakyRelu", "int8"), "not int8"),
    "ReduceProd": (unary("ReduceProd", "uint8"), "does not support"),
    "rank 6": (single("Relu", stored("uint8", *[2] * 6), to_dtype="uint8"), "up to rank 5"),
    "dilated pool": (unary("MaxPool", "uint8", kernel_shape=[2, 2], dilations=[2, 2]), "dilations"),
}
CORE_ML = {
    "float16 Conv": (single("Conv", HALF, ones(4, 4, 3, 3, dtype="float16")), ""),
    **{f"float16 {t}": (single(t, HALF, HALF), "") for t in ("MatMul", "Pow", "Max")},
    **{f"float16 {t}": (single(t, HALF), "") for t in ("Softmax", "Gelu", "ReduceMin")},
    "mixed Pow": (single("Pow", IMAGE, ints(2)), "is int64"),
    "BatchNormalization": (single("BatchNormalization", IMAGE, *STATISTICS), ""),
    "float16 BatchNormalization": (single("BatchNormalization", HALF, *np.float16(STATISTICS)), ""),
    "1-D BatchNormalization": (single("BatchNormalization", given(1, 4, 8), *STATISTICS), "2-D"),
    "Gather": (single("Gather", IMAGE, given("n", dtype="int64")), ""),
    "float16 Gather": (single("Gather", HALF, np.int64(0)), ""),
    "scalar of a free shape": (single("Gather", given("n", 4), np.int64(0)), "static"),
    "Pad": (single("Pad", IMAGE, PADS, mode="reflect"), ""),
    "Cast of integers": (single("Cast", given(4, dtype="int64"), to=1), ""),
    "Cast to uint8": (single("Cast", IMAGE, to=2), "is uint8"),
    "scalar bias": (single("Gemm", given(2, 8), ones(8, 4), ones()), ""),
    "full bias": (single("Gemm", given(2, 8), ones(8, 4), ones(2, 4)), "input 2"),
    "cubic": (single("Resize", IMAGE, None, TWICE, mode="cubic"), "needs mode"),
    "run-time shape": (single("Reshape", IMAGE, given(2, dtype="int64")), "to be constant"),
}
TENSOR_RT = {
    "symmetric": (conv("int8", "int8", scales=4), ""),
    "int4 weights": (conv("int8", ml_dtypes.int4), ""),
    "shifted input": (conv("int8", "int8", -128), "to be 0; 'in0_zero' holds -128"),
    "shifted output": (quantise("int8", 3), "to be 0; 'in2' holds 3"),
    "to uint8": (quantise("uint8"), "is uint8"),
    "largest K": (single("TopK", given(5000), ints(3839), outputs=2), ""),
    "larger K": (single("TopK", given(5000), ints(3840), outputs=2), "at most 3839"),
    "training": (single("Dropout", IMAGE, np.float32(0.5), np.True_), "input 2 of Dropout"),
    "indices": (single("MaxPool", IMAGE, kernel_shape=[2, 2], outputs=2), "output 1"),
    "statistics": (single("LayerNormalization", IMAGE, ones(8), outputs=3), "output 1"),
    "L3 pool": (single("LpPool", IMAGE, kernel_shape=[2, 2], p=3), "p in [1, 2]"),
    "cubic": (single("Resize", IMAGE, None, TWICE, mode="cubic"), ""),
}
SOURCES = {
    ("phone", "npu"): NNAPI,
    ("phone", "dsp"): HTP,
    ("laptop", "npu"): CORE_ML,
    ("edge-gpu", "gpu"): TENSOR_RT,
}


@pytest.mark.parametrize(
    ("name", "device", "model", "reason"),
    [
        pytest.param(*place, *case, id=" ".join([*place, label]))
        for place, cases in SOURCES.items()
        for label, case in cases.items()
    ],
)
def test_a_device_answers_as_its_source_does(name, device, model, reason):
    reasons = said(model, system(name), device)
    assert reason in reasons if reason else not reasons
