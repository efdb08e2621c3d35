"""What is known of TFLite's operators by name. This needs no LiteRT."""

from __future__ import annotations

# A system file may call each by the nearest of ONNX's types.
NEAREST_ONNX = {
    **{
        name.upper(): name
        for name in (
            *("Abs", "Add", "Cast", "Ceil", "Cos", "Div", "Elu", "Equal", "Exp", "Floor", "Gather"),
            *("Gelu", "Greater", "If", "Less", "Log", "Mul", "Neg", "Pad", "Pow", "PRelu", "Range"),
            *("Relu", "Reshape", "Round", "Shape", "Sign", "Sin", "Slice", "Softmax", "Split"),
            *("Sqrt", "Squeeze", "Sub", "Tanh", "Tile", "Transpose", "Unique", "CumSum", "LSTM"),
            *("RNN", "Multinomial"),
        )
    },
    "ADD_N": "Sum",
    "ARG_MAX": "ArgMax",
    "ARG_MIN": "ArgMin",
    "ATAN2": "Atan",
    "AVERAGE_POOL_2D": "AveragePool",
    "BATCH_MATMUL": "MatMul",
    "BATCH_TO_SPACE_ND": "DepthToSpace",
    "BIDIRECTIONAL_SEQUENCE_LSTM": "LSTM",
    "BIDIRECTIONAL_SEQUENCE_RNN": "RNN",
    "BITWISE_XOR": "BitwiseXor",
    "BROADCAST_TO": "Expand",
    "CONCATENATION": "Concat",
    "CONV_2D": "Conv",
    "CONV_3D": "Conv",
    "CONV_3D_TRANSPOSE": "ConvTranspose",
    "DEPTH_TO_SPACE": "DepthToSpace",
    "DEPTHWISE_CONV_2D": "Conv",
    "DEQUANTIZE": "DequantizeLinear",
    "EMBEDDING_LOOKUP": "Gather",
    "EXPAND_DIMS": "Unsqueeze",
    "FILL": "ConstantOfShape",
    "FLOOR_DIV": "Div",
    "FLOOR_MOD": "Mod",
    "FULLY_CONNECTED": "Gemm",
    "GATHER_ND": "GatherND",
    "GREATER_EQUAL": "GreaterOrEqual",
    "HARD_SWISH": "HardSwish",
    "L2_NORMALIZATION": "LpNormalization",
    "L2_POOL_2D": "LpPool",
    "LEAKY_RELU": "LeakyRelu",
    "LESS_EQUAL": "LessOrEqual",
    "LOCAL_RESPONSE_NORMALIZATION": "LRN",
    "LOG_SOFTMAX": "LogSoftmax",
    "LOGICAL_AND": "And",
    "LOGICAL_NOT": "Not",
    "LOGICAL_OR": "Or",
    "LOGISTIC": "Sigmoid",
    "MAX_POOL_2D": "MaxPool",
    "MAXIMUM": "Max",
    "MEAN": "ReduceMean",
    "MINIMUM": "Min",
    "MIRROR_PAD": "Pad",
    "NON_MAX_SUPPRESSION_V4": "NonMaxSuppression",
    "NON_MAX_SUPPRESSION_V5": "NonMaxSuppression",
    "NOT_EQUAL": "Equal",
    "ONE_HOT": "OneHot",
    "PACK": "Concat",
    "PADV2": "Pad",
    "QUANTIZE": "QuantizeLinear",
    "RANDOM_STANDARD_NORMAL": "RandomNormal",
    "RANDOM_UNIFORM": "RandomUniform",
    "RANK": "Shape",
    "REDUCE_ALL": "ReduceMin",
    "REDUCE_ANY": "ReduceMax",
    "REDUCE_MAX": "ReduceMax",
    "REDUCE_MIN": "ReduceMin",
    "REDUCE_PROD": "ReduceProd",
    "RELU6": "Clip",
    "RELU_0_TO_1": "Clip",
    "RELU_N1_TO_1": "Clip",
    "RESIZE_BILINEAR": "Resize",
    "RESIZE_NEAREST_NEIGHBOR": "Resize",
    "REVERSE_SEQUENCE": "ReverseSequence",
    "REVERSE_V2": "Slice",
    "RFFT2D": "DFT",
    "RIGHT_SHIFT": "BitShift",
    "RSQRT": "Sqrt",
    "SCATTER_ND": "ScatterND",
    "SELECT": "Where",
    "SELECT_V2": "Where",
    "SPACE_TO_BATCH_ND": "SpaceToDepth",
    "SPACE_TO_DEPTH": "SpaceToDepth",
    "SPLIT_V": "Split",
    "SQUARE": "Mul",
    "SQUARED_DIFFERENCE": "Sub",
    "STRIDED_SLICE": "Slice",
    "SUM": "ReduceSum",
    "TOPK_V2": "TopK",
    "TRANSPOSE_CONV": "ConvTranspose",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "LSTM",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "RNN",
    "UNPACK": "Split",
    "WHERE": "NonZero",
    "WHILE": "Loop",
    "ZEROS_LIKE": "ConstantOfShape",
}
# The position of the first input that holds data, where that is not 0.
LEADING_INPUT = {
    **dict.fromkeys(("SELECT", "SELECT_V2", "SPLIT", "EMBEDDING_LOOKUP", "SCATTER_ND"), 1),
    **dict.fromkeys(("FILL", "IF", "ASSIGN_VARIABLE", "READ_VARIABLE"), 1),
    **dict.fromkeys(("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE"), 2),
}
# Their first result has the type of their leading input.
KEEP_TYPE = frozenset(
    {"RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "SLICE", "STRIDED_SLICE", "TILE", "FILL"}
    | {"SPLIT", "SPLIT_V", "PACK", "UNPACK", "CONCATENATION", "PAD", "PADV2", "MIRROR_PAD"}
    | {"BROADCAST_TO", "REVERSE_V2", "REVERSE_SEQUENCE", "GATHER", "GATHER_ND", "SCATTER_ND"}
    | {"SPACE_TO_DEPTH", "DEPTH_TO_SPACE", "SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND", "ZEROS_LIKE"}
    | {"RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "SELECT", "SELECT_V2", "MATRIX_DIAG"}
    | {"MATRIX_SET_DIAG", "DYNAMIC_UPDATE_SLICE", "SEGMENT_SUM", "CUMSUM", "TOPK_V2", "UNIQUE"}
    | {"SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ALL", "REDUCE_ANY"}
)
# The inputs whose values decide the output's shape, for the kernels that do not say so themselves:
# given such an input at run time, they start from the declared shape.
SIZING_INPUTS = {"RESHAPE": slice(1, 2), "SLICE": slice(1, 3), "STRIDED_SLICE": slice(1, 4)}
# The built-in operators on resources: their numbers of inputs and outputs. The handle comes first.
RESOURCE_OPERANDS = {
    **dict.fromkeys(("VAR_HANDLE", "HASHTABLE"), (0, 1)),
    **dict.fromkeys(("READ_VARIABLE", "HASHTABLE_SIZE"), (1, 1)),
    "ASSIGN_VARIABLE": (2, 0),
    "HASHTABLE_FIND": (3, 1),
    "HASHTABLE_IMPORT": (3, 0),
}
RANDOM_TYPES = frozenset(
    {"RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM", "MULTINOMIAL", "STABLEHLO_RNG_BIT_GENERATOR"}
)
# The custom operators for which LiteRT has kernels, its own or XNNPACK's.
STOCK_CUSTOM_TYPES = frozenset(
    {"TFLite_Detection_PostProcess", "Mfcc", "AudioSpectrogram", "NumericVerify"}
    | {"Convolution2DTransposeBias", "MaxPoolingWithArgmax2D", "MaxUnpooling2D"}
)
