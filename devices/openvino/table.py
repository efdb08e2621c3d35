"""The forms of each operator on which OpenVINO is shown to agree with ONNX Runtime.

`tests/devices/openvino/differential` is the evidence, and must draw a form before it is added here.
"""

from __future__ import annotations

from typing import Any

from devices.openvino import rules
from devices.openvino.forms import Empty, OpForm

OPSETS = range(7, 25)

_IMAGES = (3, 4, 5)


def _any(names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split())


def _each(types: str, form: OpForm) -> dict[str, OpForm]:
    return dict.fromkeys(types.split(), form)


def _passing(attributes: str = "", **more: Any) -> OpForm:
    return OpForm(_any(attributes), empty=Empty.PASSES, **more)


_WINDOW = _any("kernel_shape strides dilations pads auto_pad")
_FILTER = _WINDOW | _any("group")
_POOLING: dict[str, Any] = {"ranks": _IMAGES, "rule": rules.pooling, "least": rules.one_window}
_RECURRENT = _any("hidden_size direction") | {"layout": (0,)}

_ELEMENTWISE = {
    **_each("Abs Neg Sign Relu Not Sigmoid Tanh Softplus Softsign HardSwish Mish", _passing()),
    **_each("Erf Exp Log Sqrt Reciprocal Floor Ceil Round IsNaN Sin Cos Tan", _passing()),
    **_each("Asin Acos Atan Sinh Cosh Asinh Acosh Atanh", _passing()),
    **_each("Add Sub Mul Min Max Sum Mean And Or Xor Where", _passing()),
    **_each("Equal Less LessOrEqual Greater GreaterOrEqual", _passing()),
    **_each("LeakyRelu Elu Swish", _passing("alpha")),
    "Div": _passing(),
    "Pow": _passing(),
    "Mod": OpForm({"fmod": (0,)}, empty=Empty.PASSES),
    "PRelu": OpForm(rule=rules.slopes),
    "Celu": _passing("alpha", rule=rules.no_zeros),
    "Selu": _passing("alpha gamma", rule=rules.no_zeros),
    "HardSigmoid": _passing("alpha beta", rule=rules.no_zeros),
    "Gelu": _passing("approximate"),
    "IsInf": _passing("detect_negative detect_positive"),
    "Clip": _passing("min max"),
    "Cast": _passing("to saturate round_mode"),
    "CastLike": OpForm(_any("saturate round_mode")),
    **_each("com.microsoft:Gelu com.microsoft:BiasGelu com.microsoft:FastGelu", OpForm()),
    "com.microsoft:QuickGelu": OpForm(_any("alpha")),
    "RandomNormalLike": OpForm(_any("mean scale dtype"), rule=rules.single_precision),
    "RandomUniformLike": OpForm(_any("low high dtype"), rule=rules.single_precision),
}

_REDUCTIONS = {
    **_each(
        "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceSumSquare "
        "ReduceLogSum ReduceLogSumExp",
        OpForm(_any("axes keepdims noop_with_empty_axes"), constant=(1,), rule=rules.reduction),
    ),
    **_each("ArgMax ArgMin", OpForm(_any("axis keepdims select_last_index"))),
    **_each("Softmax LogSoftmax", OpForm(_any("axis"))),
    "CumSum": OpForm(_any("exclusive reverse"), constant=(1,)),
    "TopK": OpForm(_any("axis largest k") | {"sorted": (1,)}, outputs=2),
}

_MOVES = {
    "Identity": _passing(),
    "Dropout": _passing("ratio seed", constant=(1, 2), outputs=2, rule=rules.dropout),
    "Shape": OpForm(_any("start end"), empty=Empty.MEASURES),
    "Size": OpForm(empty=Empty.MEASURES),
    "NonZero": OpForm(),
    "Reshape": _passing("allowzero"),
    "Flatten": OpForm(_any("axis")),
    "Squeeze": _passing("axes", constant=(1,)),
    "Unsqueeze": _passing("axes", constant=(1,)),
    "Transpose": _passing("perm"),
    "Expand": _passing(),
    "Tile": OpForm(constant=(1,)),
    "Slice": _passing("starts ends axes", constant=(3, 4), rule=rules.slicing),
    "Split": OpForm(_any("axis split num_outputs"), outputs=None),
    "Concat": OpForm(_any("axis"), empty=Empty.JOINS),
    "Pad": OpForm(_any("mode pads value"), constant=(2, 3)),
    "Gather": OpForm(_any("axis"), empty=Empty.PICKS, rule=rules.indices),
    "GatherElements": OpForm(_any("axis"), rule=rules.indices),
    "GatherND": OpForm(_any("batch_dims"), empty=Empty.PICKS, rule=rules.batched_indices),
    "ScatterND": OpForm(_any("reduction"), empty=Empty.UPDATES, rule=rules.indices),
    "ScatterElements": OpForm(_any("axis reduction"), rule=rules.scattering),
    "Trilu": OpForm(_any("upper"), rule=rules.triangle),
    "DepthToSpace": OpForm(_any("blocksize mode")),
    "SpaceToDepth": OpForm(_any("blocksize")),
    "ConstantOfShape": OpForm(_any("value")),
    "Range": OpForm(constant=(2,), rule=rules.counting),
    "If": OpForm(outputs=None),
}

_LAYERS = {
    "Conv": OpForm(_FILTER, ranks=_IMAGES, rule=rules.convolution, least=rules.two_columns),
    "ConvTranspose": OpForm(
        _FILTER | _any("output_padding") | {"auto_pad": ("NOTSET", "VALID")},
        ranks=_IMAGES,
        rule=rules.convolution,
    ),
    "MaxPool": OpForm(_WINDOW | _any("ceil_mode storage_order"), **_POOLING),
    "AveragePool": OpForm(_WINDOW | _any("ceil_mode count_include_pad"), **_POOLING),
    **_each("GlobalAveragePool GlobalMaxPool", OpForm(ranks=_IMAGES)),
    "BatchNormalization": OpForm(
        _any("epsilon momentum") | {"spatial": (1,), "training_mode": (0,)}
    ),
    "InstanceNormalization": OpForm(_any("epsilon")),
    "GroupNormalization": OpForm(_any("epsilon num_groups") | {"stash_type": (1,)}),
    **_each(
        "LayerNormalization RMSNormalization", OpForm(_any("axis epsilon") | {"stash_type": (1,)})
    ),
    "com.microsoft:SkipLayerNormalization": OpForm(_any("epsilon"), rule=rules.skipping),
    "LRN": OpForm(_any("size alpha beta bias"), ranks=(4,)),
    "MatMul": OpForm(),
    "Gemm": OpForm(_any("alpha beta transA transB")),
    "com.microsoft:FusedMatMul": OpForm(
        _any("alpha transA transB") | {"transBatchA": (0,), "transBatchB": (0,)}
    ),
    "Einsum": OpForm(_any("equation")),
    "Resize": OpForm(
        _any("mode coordinate_transformation_mode nearest_mode cubic_coeff_a extrapolation_value")
        | {"exclude_outside": (0,), "antialias": (0,), "keep_aspect_ratio_policy": ("stretch",)},
        rule=rules.resizing,
    ),
    "GridSample": OpForm(_any("mode padding_mode align_corners"), ranks=(4,)),
    "LSTM": OpForm(
        _RECURRENT | {"input_forget": (0,)}, absent=(4, 7), outputs=3, rule=rules.recurrent
    ),
    "GRU": OpForm(
        _RECURRENT | _any("linear_before_reset"), absent=(4,), outputs=2, rule=rules.recurrent
    ),
    "RNN": OpForm(_RECURRENT, absent=(4,), outputs=2, rule=rules.recurrent),
}

_BLOCKLESS = {"block_size": (0,), "precision": (0,)}
_QUANTISED = {
    "QuantizeLinear": OpForm(
        _any("axis saturate output_dtype") | _BLOCKLESS, rule=rules.quantising
    ),
    "DequantizeLinear": OpForm(
        _any("axis") | _BLOCKLESS | {"output_dtype": (0,)}, rule=rules.dequantising
    ),
    "DynamicQuantizeLinear": OpForm(outputs=3),
    "MatMulInteger": OpForm(rule=rules.no_gaps),
    "QLinearMatMul": OpForm(constant=(1, 2, 4, 5, 6, 7)),
    "ConvInteger": OpForm(
        _FILTER, constant=(1, 3), ranks=(3, 4), rule=rules.no_gaps, least=rules.two_columns
    ),
    "QLinearConv": OpForm(
        _FILTER, constant=range(1, 9), ranks=(3, 4), rule=rules.one_scale, least=rules.two_columns
    ),
    "com.microsoft:MatMulNBits": OpForm(
        _any("K N bits block_size accuracy_level"), constant=(1, 2, 3), absent=(4, 5)
    ),
}

FORMS = _ELEMENTWISE | _REDUCTIONS | _MOVES | _LAYERS | _QUANTISED
