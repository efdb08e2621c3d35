"""One working call of each operator that ONNX's backend suite lacks, or has only in new forms."""

import numpy as np

from tests.support import noise

X, ROW, MATRIX, IMAGE = noise(2, 3, 8), noise(8), noise(8, 4), noise(1, 2, 6, 6)
SCALE, ZERO = np.float32(0.1), np.uint8(0)


def quantised(*shape):
    return [np.ones(shape, np.uint8), SCALE, ZERO]


def ms(name, inputs, outputs=1, **attributes):
    return f"com.microsoft:{name}", 1, inputs, outputs, attributes


def ml(name, inputs, outputs=1, **attributes):
    return f"ai.onnx.ml:{name}", 1, inputs, outputs, attributes


# Type, opset, inputs, number of outputs, attributes.
RUNTIME_OPERATORS = [
    ("Upsample", 7, [IMAGE], 1, {"scales": [1.0, 1.0, 2.0, 1.7]}),
    ("Resize", 10, [IMAGE, np.float32([1, 1, 0.7, 2])], 1, {}),
    ("Slice", 9, [X], 1, {"starts": [1, -2], "ends": [5, 9], "axes": [1, 2]}),
    ("Pad", 10, [X], 1, {"pads": [0, 1, 2, 0, 1, 0]}),
    ("Split", 11, [X], 2, {"axis": 2, "split": [3, 5]}),
    ("Squeeze", 11, [IMAGE], 1, {"axes": [0]}),
    ("Unsqueeze", 11, [X], 1, {"axes": [1]}),
    ("TopK", 9, [X], 2, {"k": 2}),
    *((name, 12, [X], 1, {"axes": [1]}) for name in ("ReduceSum", "ReduceMean", "ReduceMax")),
    ("Dropout", 9, [X], 2, {}),
    *((name, 17, [], 1, {"shape": [2, 3]}) for name in ("RandomNormal", "RandomUniform")),
    *((name, 17, [X], 1, {}) for name in ("RandomNormalLike", "RandomUniformLike")),
    ("Bernoulli", 17, [abs(X)], 1, {}),
    ("Affine", 9, [X], 1, {"alpha": 2.0, "beta": 1.0}),
    ("ImageScaler", 9, [IMAGE], 1, {"scale": 2.0, "bias": [0.0, 1.0]}),
    ("Multinomial", 17, [MATRIX], 1, {"sample_size": 3}),
    ("GlobalLpPool", 17, [IMAGE], 1, {}),
    ("MaxRoiPool", 17, [IMAGE, np.float32([[0, 0, 0, 3, 3]])], 1, {"pooled_shape": [2, 2]}),
    *((name, 17, [X, X], 1, {}) for name in ("GreaterOrEqual", "LessOrEqual")),
    ("SimplifiedLayerNormalization", 17, [X, ROW], 1, {}),
    ("SimplifiedLayerNormalization", 17, [X, ROW], 2, {"axis": -1}),
    *(ms(name, [X]) for name in ("Gelu", "FastGelu", "QuickGelu")),
    *(ms(name, [X, ROW]) for name in ("BiasGelu", "FastGelu")),
    ms("SkipLayerNormalization", [X, X, ROW, ROW]),
    ms("SkipLayerNormalization", [X, X, ROW, ROW, ROW], 4),
    ms("SkipSimplifiedLayerNormalization", [X, X, ROW]),
    ms("SkipSimplifiedLayerNormalization", [X, X, ROW], 4),
    ms("FusedMatMul", [X, MATRIX], transA=0, transB=0, transBatchA=0, transBatchB=0),
    ms("FusedMatMul", [noise(3, 3, 3)] * 2, transA=1, transB=0, transBatchA=1, transBatchB=0),
    ms("TransposeMatMul", [X, MATRIX], transA=0, transB=0),
    ms(
        "MatMulBnb4",
        [noise(2, 32), np.ones(64, "u1"), noise(4)],
        K=32,
        N=4,
        block_size=32,
        quant_type=1,
    ),
    ms("MoE", [X, noise(6, 2), noise(2, 4, 8), None, noise(2, 8, 4)], k=1, activation_type="relu"),
    ms("QLinearWhere", [np.ones((3, 8), bool), *quantised(3, 8), *quantised(8), SCALE, ZERO]),
    ms("GridSample", [IMAGE, noise(1, 3, 4, 2)]),
    ml("Scaler", [MATRIX], offset=[0.0], scale=[2.0]),
    ml("Normalizer", [MATRIX], norm="L1"),
    ms("FusedGemm", [X[0], MATRIX], activation="Relu", transA=0, transB=0),
    ms("FusedConv", [IMAGE, noise(4, 2, 3, 3)], activation="Relu", strides=[1, 1], pads=[0] * 4),
    ms(
        "MatMulNBits",
        [noise(2, 3, 32), np.ones((4, 1, 16), "u1"), noise(4)],
        K=32,
        N=4,
        bits=4,
        block_size=32,
    ),
    ms("DynamicQuantizeMatMul", [X, *quantised(8, 4)]),
    ms("MatMulIntegerToFloat", [quantised(3, 8)[0], quantised(8, 4)[0], SCALE, SCALE]),
    ms("QGemm", [*quantised(3, 8), *quantised(8, 4), None, SCALE, ZERO], transA=0, transB=0),
    *(
        ms(name, [*quantised(3, 8), *quantised(8), SCALE, ZERO])
        for name in ("QLinearAdd", "QLinearMul")
    ),
    *(ms(name, [*quantised(3, 8), SCALE, ZERO]) for name in ("QLinearSigmoid", "QLinearLeakyRelu")),
    ms("QLinearSoftmax", [*quantised(3, 8), SCALE, ZERO], opset=13, axis=-1),
    ms("QLinearGlobalAveragePool", [*quantised(1, 2, 6, 6), SCALE, ZERO], channels_last=0),
    ms(
        "QLinearAveragePool",
        [*quantised(1, 2, 6, 6), SCALE, ZERO],
        kernel_shape=[2, 2],
        strides=[3, 3],
        ceil_mode=0,
    ),
    ms("QLinearConcat", [SCALE, ZERO, *quantised(3, 8), *quantised(2, 8)], axis=0),
    ms("QuantizeLinear", [X, SCALE, ZERO]),
    ms("DequantizeLinear", quantised(3, 8)),
    ms(
        "GatherBlockQuantized",
        [np.ones((5, 32), "u1"), np.int64([[1, 2]]), noise(5, 1)],
        bits=8,
        block_size=32,
    ),
    ms("RotaryEmbedding", [X, np.int64([0]), noise(9, 2), noise(9, 2)], interleaved=0),
    ms("MultiHeadAttention", [X, X, X], num_heads=2),
    ms("MultiHeadAttention", [X, noise(2, 5, 8), noise(2, 5, 4)], num_heads=2),
    ms("MultiHeadAttention", [X, X, X, None, None, None, *[noise(2, 2, 5, 4)] * 2], 3, num_heads=2),
    ms("Attention", [X, noise(8, 24), noise(24)], num_heads=2),
    ms("Attention", [X, noise(8, 20), noise(20)], num_heads=2, qkv_hidden_sizes=[8, 8, 4]),
    ms("Attention", [X, noise(8, 24), noise(24), None, noise(2, 2, 2, 5, 4)], 2, num_heads=2),
    ms(
        "QAttention",
        [quantised(2, 3, 8)[0], quantised(8, 24)[0], noise(24), SCALE, SCALE],
        num_heads=2,
    ),
    ms(
        "EmbedLayerNormalization",
        [np.int32([[1, 2, 3]]), None, noise(5, 8), noise(5, 8), None, ROW, ROW],
        2,
    ),
    ms(
        "GroupQueryAttention",
        [
            noise(1, 1, 16),
            *[noise(1, 1, 8)] * 2,
            *[noise(1, 1, 3, 8)] * 2,
            np.int32([3]),
            np.int32(4),
        ],
        3,
        num_heads=2,
        kv_num_heads=1,
    ),
    ms(
        "GroupQueryAttention",
        [noise(1, 2, 32), None, None, *[noise(1, 1, 7, 8)] * 2, np.int32([1]), np.int32(2)],
        3,
        num_heads=2,
        kv_num_heads=1,
    ),
    ms(
        "DynamicQuantizeLSTM",
        [
            X,
            quantised(1, 8, 12)[0],
            quantised(1, 3, 12)[0],
            *[None] * 5,
            *[np.float32([0.1]), np.uint8([0])] * 2,
        ],
        3,
        hidden_size=3,
    ),
]
