"""Where ONNX's shape inference is known to match ONNX Runtime's kernels, and where it is not.

Resizing 10 by 0.7 gives 6 by inference and 7 by the kernel, for one. Folding would turn such a
shape into wrong numbers. The tests' shape_trials.py holds every type here to its kernel.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from partitioner.formats.onnx.operators import find_schema
from partitioner.formats.onnx.passes.kernel_cost import POOLS
from partitioner.graph import Dim, Graph, Operand, Operation
from partitioner.graph.rewriting import misleads_inference, nested_graphs

_STANDARD = """
    Abs Acos Acosh Add Affine AffineGrid And ArgMax ArgMin Asin Asinh Atan Atanh Attention
    AveragePool BatchNormalization Bernoulli BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr
    BitwiseXor BlackmanWindow Cast CastLike Ceil Celu CenterCropPad Clip Col2Im Compress Concat
    ConstantOfShape Conv ConvInteger ConvTranspose Cos Cosh CumProd CumSum DFT DeformConv
    DepthToSpace DequantizeLinear Det Div Dropout DynamicQuantizeLinear Einsum Elu Equal Erf Exp
    Expand EyeLike Flatten Floor GRU Gather GatherElements GatherND Gelu Gemm GlobalAveragePool
    GlobalLpPool GlobalMaxPool Greater GreaterOrEqual GridSample GroupNormalization HammingWindow
    HannWindow HardSigmoid HardSwish Hardmax Identity ImageScaler InstanceNormalization IsInf
    IsNaN LRN LSTM LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax LpNormalization
    LpPool MatMul MatMulInteger Max MaxPool MaxRoiPool MaxUnpool Mean MeanVarianceNormalization
    MelWeightMatrix Min Mish Mod Mul Multinomial Neg NegativeLogLikelihoodLoss NonMaxSuppression
    NonZero Not OneHot OptionalGetElement Or PRelu Pad Pow QLinearConv QLinearMatMul
    QuantizeLinear RMSNormalization RNN RandomNormal RandomNormalLike RandomUniform
    RandomUniformLike Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax
    ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare RegexFullMatch Relu Reshape Resize
    ReverseSequence RoiAlign RotaryEmbedding Round STFT Scatter ScatterElements ScatterND Selu
    Shape Shrink Sigmoid Sign SimplifiedLayerNormalization Sin Sinh Size Slice Softmax
    SoftmaxCrossEntropyLoss Softplus Softsign SpaceToDepth Split SplitToSequence Sqrt Squeeze
    StringConcat StringNormalizer StringSplit Sub Sum Swish Tan Tanh TensorScatter
    TfIdfVectorizer ThresholdedRelu Tile TopK Transpose Trilu Unique Unsqueeze Upsample Where Xor"""
_MICROSOFT = """
    Attention BiasGelu DequantizeLinear DynamicQuantizeLSTM DynamicQuantizeMatMul
    EmbedLayerNormalization FastGelu FusedConv FusedGemm FusedMatMul GatherBlockQuantized Gelu
    GridSample GroupQueryAttention MatMulBnb4 MatMulIntegerToFloat MatMulNBits MoE
    MultiHeadAttention QAttention QGemm QLinearAdd QLinearAveragePool QLinearConcat
    QLinearGlobalAveragePool QLinearLeakyRelu QLinearMul QLinearSigmoid QLinearSoftmax
    QLinearWhere QuantizeLinear QuickGelu RotaryEmbedding SkipLayerNormalization
    SkipSimplifiedLayerNormalization TransposeMatMul"""
_MACHINE_LEARNING = """
    ArrayFeatureExtractor Binarizer LabelEncoder Normalizer Scaler TreeEnsemble"""
TRIED_TYPES = frozenset(
    [
        *_STANDARD.split(),
        *(f"com.microsoft:{name}" for name in _MICROSOFT.split()),
        *(f"ai.onnx.ml:{name}" for name in _MACHINE_LEARNING.split()),
    ]
)
# Each gives a scalar, whatever it is given.
_SCALAR_TYPES = ("SequenceLength", "OptionalHasElement")
# Inference and the kernels read values other than 0 and 1 differently.
_FLAGS = ("keepdims", "noop_with_empty_axes", "allowzero", "ceil_mode")


def reliable_part(op: Operation, inferred: list[Operand]) -> list[Operand]:
    """The outputs, less what inference cannot vouch for and no trial can settle."""
    if op.type not in TRIED_TYPES and op.type not in _SCALAR_TYPES:
        return [replace(operand, shape=None) for operand in inferred]
    first, *others = inferred
    if op.type == "com.microsoft:GroupQueryAttention":  # the cache's length follows from a value
        inferred = [first, *(_without(operand, axes=(2, 3)) for operand in others)]
    if op.type == "SimplifiedLayerNormalization":  # its statistics are inferred for the last axis
        return [first, *(replace(operand, shape=None) for operand in others)]
    if op.type == "com.microsoft:MultiHeadAttention" and len(others) > 1:
        # The values' cache is inferred from the past, and sized by the values.
        hidden, size = ((o.shape or (None,))[-1] for o in (first, others[1]))
        if isinstance(size, int) and hidden != size * op.attributes.get("num_heads", 0):
            inferred = [first, others[0], _without(others[1], axes=(3,)), *others[2:]]
    if op.type == "Attention" and len(others) > 2:  # older inference omits a past of unknown length
        inferred = [*inferred[:3], _without(others[2], axes=(3,))]
    if op.type.endswith("Attention"):  # an unknown size counts as 0
        return [
            _without(o, axes=[axis for axis, dim in enumerate(o.shape or ()) if dim == 0])
            for o in inferred
        ]
    return inferred


def needs_trial(op: Operation, known: Mapping[str, Operand]) -> bool:
    """Whether this is a form of its type in which the two have been seen to disagree."""

    def constant(position: int) -> list[float] | None:
        name = op.inputs[position] if position < len(op.inputs) else ""
        operand = known[name] if name else Operand("")
        # Anything longer is no list of axes, and is not worth reading.
        if (
            operand.data is None
            or len(operand.estimated_shape) > 1
            or operand.estimated_bytes > 512
        ):
            return None
        values: list[float] = operand.data.array().reshape(-1).tolist()
        return values

    attributes = op.attributes
    if any(attributes.get(flag, 0) not in (0, 1) for flag in _FLAGS):
        return True
    padding = attributes.get("auto_pad") or "NOTSET"
    if padding != "NOTSET" and any(attributes.get("pads", ())):
        return True
    pads_itself = str(padding).startswith("SAME")
    if op.type in (*POOLS, "com.microsoft:QLinearAveragePool"):
        return bool(attributes.get("ceil_mode")) or (pads_itself and "dilations" in attributes)
    # Older kernels pass over a negative axis of an empty tensor.
    if op.type.startswith(("Reduce", "ArgM")):
        return 0 in (known[op.inputs[0]].shape or ())
    match op.type:
        case "STFT":  # older inference takes the wrong default
            return "onesided" not in attributes
        case "DFT":  # older kernels keep the inverse of a real signal real
            shape = known[op.inputs[0]].shape or (None,)
            return bool(attributes.get("inverse")) and shape[-1] != 2
        case "ConvTranspose":
            return pads_itself or "output_shape" in attributes
        case "Resize" | "Upsample":
            scales = attributes.get("scales") or constant(min(2, len(op.inputs) - 1)) or ()
            # Products with these few binary digits are exact at any precision.
            return any(scale * 16 % 1 for scale in scales)
        case "Slice":
            return any(step < 0 for step in constant(4) or ())
        case "Squeeze":
            return constant(1) == [] or attributes.get("axes") == []
        case "NonZero":
            return known[op.inputs[0]].shape == ()
        case "Concat":  # the kernel passes over an empty input, whatever its other sizes
            parts = [known[name] for name in op.reads]
            return any(0 in (o.shape or ()) for o in parts) and not all(
                o.static_shape for o in parts
            )
        case "PRelu":
            return _broadcasts_its_input(*(known[name].shape for name in op.inputs))
        case "Einsum":
            return _broadcasts_a_label(op, known)
    return False


def is_safer_without_shapes(graph: Graph) -> bool:
    """Whether to keep the inputs' sizes from a runtime, which would infer wrong ones from them."""
    return misleads_inference(graph) and not any(
        _needs_shapes(op, inner) for inner in nested_graphs(graph) for op in inner.operations
    )


def _needs_shapes(op: Operation, graph: Graph) -> bool:
    """Scan allocates by its body's inferred ranks, and some operators expand by their shapes."""
    if op.type == "Scan":
        return any(b.operands[name].shape is None for b in op.bodies.values() for name in b.outputs)
    schema = None if op.type in TRIED_TYPES else find_schema(op.type, graph.opsets)
    return getattr(schema, "has_context_dependent_function", False)


def _without(operand: Operand, axes: Sequence[int]) -> Operand:
    dims = (None if axis in axes else dim for axis, dim in enumerate(operand.shape or ()))
    return replace(operand, shape=operand.shape and tuple(dims))


def _broadcasts_its_input(shape: Sequence[Dim] | None, slope: Sequence[Dim] | None) -> bool:
    if shape is None or slope is None:
        return shape is not None
    pairs = zip(reversed(shape), reversed(slope), strict=False)
    return len(slope) > len(shape) or any(size == 1 and other != 1 for size, other in pairs)


def _broadcasts_a_label(op: Operation, known: Mapping[str, Operand]) -> bool:
    terms = str(op.attributes.get("equation")).replace(" ", "").partition("->")[0].split(",")
    sizes: dict[str, set[Dim]] = {}
    for term, name in zip(terms, op.inputs, strict=False):
        shape = known[name].shape or ()
        leading, _, trailing = term.partition("...")
        pairs = [
            *zip(leading, shape, strict=False),
            *zip(trailing[::-1], shape[::-1], strict=False),
        ]
        for label, dim in pairs:
            sizes.setdefault(label, set()).add(dim)
    return any(1 in dims and len(dims) > 1 for dims in sizes.values())
