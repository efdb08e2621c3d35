name: phone
description: A phone with an NNAPI-like NPU, a GPU and a quantised DSP. Speeds are illustrative.
host: cpu
devices:
  - name: cpu
    driver: onnxruntime
    launch_us: 10

  - name: npu
    driver: simulated
    description: Operator rules after ONNX Runtime's NNAPI provider.
    launch_us: 300
    transfer_gb_s: 4
    performance:
      float32: {time: 0.2, energy: 0.1}
      relaxed: {time: 0.1, energy: 0.05}
      quant8: {time: 0.08, energy: 0.04}
    constraints: {dtypes: [float32], max_rank: 4, static_shapes: true}
    ops:
      Abs: {}
      Add: {max_rank: 4}
      AveragePool: {spatial_dims: [2]}
      BatchNormalization: {}
      Cast: {}
      Clip: {}
      Concat: {min_rank: 1, max_rank: 4}
      Conv: {spatial_dims: [2], constant_inputs: [1, 2]}
      DepthToSpace: {attributes: {mode: [DCR]}}
      DequantizeLinear: {constant_inputs: [1, 2], dtypes: [uint8, int8]}
      Div: {max_rank: 4}
      Elu: {}
      Exp: {}
      Flatten: {min_rank: 1, max_rank: 4}
      Floor: {}
      Gather: {min_rank: 1, max_rank: 4}
      Gemm: {}
      GlobalAveragePool: {spatial_dims: [2]}
      GlobalMaxPool: {spatial_dims: [2]}
      Identity: {}
      LRN: {}
      LeakyRelu: {}
      Log: {}
      MatMul: {}
      Max: {}
      MaxPool: {spatial_dims: [2]}
      Min: {}
      Mul: {max_rank: 4}
      Neg: {}
      PRelu: {max_rank: 4}
      Pad: {min_rank: 1, max_rank: 4, constant_inputs: [1, 2], attributes: {mode: [constant]}}
      Pow: {dtypes: [float32], max_rank: 4}
      QLinearConv: {spatial_dims: [2], constant_inputs: [1, 2, 3, 4, 5, 6, 7, 8], dtypes: [uint8, int8]}
      QLinearMatMul: {constant_inputs: [1, 2, 4, 5, 6, 7], dtypes: [uint8, int8]}
      QuantizeLinear: {constant_inputs: [1, 2]}
      ReduceMean: {}
      Relu: {}
      Reshape: {min_rank: 1, max_rank: 4, constant_inputs: [1]}
      Resize: {spatial_dims: [2]}
      Sigmoid: {}
      Sin: {}
      Slice: {}
      Softmax: {}
      Split: {constant_inputs: [1]}
      Sqrt: {}
      Squeeze: {constant_inputs: [1]}
      Sub: {max_rank: 4}
      Tanh: {}
      Transpose: {}
      Unsqueeze: {constant_inputs: [1]}
      "com.microsoft:QLinearAdd": {max_rank: 4, constant_inputs: [1, 2, 4, 5, 6, 7], dtypes: [uint8, int8]}
      "com.microsoft:QLinearAveragePool": {spatial_dims: [2], constant_inputs: [1, 2, 3, 4], dtypes: [uint8, int8]}
      "com.microsoft:QLinearSigmoid": {constant_inputs: [1, 2, 3, 4], dtypes: [uint8, int8]}

  - name: gpu
    driver: simulated
    description: A mobile GPU for floats. Its operator list is illustrative too.
    launch_us: 150
    transfer_gb_s: 8
    performance:
      float32: {time: 0.35, energy: 0.6}
      relaxed: {time: 0.2, energy: 0.35}
    constraints: {dtypes: [float32, float16], max_rank: 5}
    ops: [
      Abs, Add, ArgMax, AveragePool, BatchNormalization, Cast, Ceil, Clip, Concat, Conv,
      ConvTranspose, Cos, DepthToSpace, Div, Elu, Erf, Exp, Flatten, Gather, GatherND, Gelu, Gemm,
      GlobalAveragePool, GlobalMaxPool, GridSample, GroupNormalization, HardSigmoid, HardSwish,
      Identity, InstanceNormalization, LRN, LayerNormalization, LeakyRelu, Log, MatMul, Max,
      MaxPool, Min, Mul, Neg, PRelu, Pad, Pow, Reciprocal, ReduceMax, ReduceMean, ReduceSum, Relu,
      Reshape, Resize, Round, Sigmoid, Sin, Slice, Softmax, Softplus, Split, Sqrt, Squeeze, Sub,
      Sum, Tanh, Tile, Transpose, Unsqueeze, Where
    ]

  - name: dsp
    driver: simulated
    description: Operator rules after ONNX Runtime's QNN provider, for quantised tensors only.
    launch_us: 200
    transfer_gb_s: 5
    performance:
      quant8: {time: 0.06, energy: 0.02}
    constraints: {dtypes: [uint8, uint16], static_shapes: true}
    ops:
      Abs: {}
      Add: {}
      And: {}
      ArgMax: {}
      ArgMin: {}
      Asin: {}
      Atan: {}
      AveragePool: {}
      BatchNormalization: {dtypes: [uint8, uint16, float16]}
      Cast: {}
      Ceil: {}
      Clip: {dtypes: [uint8, uint16, float16]}
      Concat: {}
      Conv: {}
      ConvTranspose: {}
      Cos: {}
      CumSum: {}
      DepthToSpace: {}
      DequantizeLinear: {}
      Div: {}
      Einsum: {}
      Elu: {}
      Equal: {}
      Exp: {}
      Expand: {}
      Flatten: {}
      Floor: {}
      Gather: {}
      GatherElements: {}
      GatherND: {}
      Gelu: {}
      Gemm: {}
      GlobalAveragePool: {}
      GlobalMaxPool: {}
      Greater: {}
      GreaterOrEqual: {}
      GridSample: {}
      HardSigmoid: {}
      HardSwish: {}
      InstanceNormalization: {}
      LRN: {}
      LSTM: {}
      LayerNormalization: {}
      LeakyRelu: {}
      Less: {}
      LessOrEqual: {}
      Log: {}
      LogSoftmax: {}
      LpNormalization: {attributes: {p: [2]}}
      MatMul: {}
      Max: {}
      MaxPool: {}
      Mean: {}
      Min: {}
      Mod: {}
      Mul: {}
      Neg: {}
      Not: {}
      Or: {}
      PRelu: {dtypes: [uint8, uint16, float16, int32]}
      Pad: {}
      Pow: {}
      QuantizeLinear: {}
      RMSNormalization: {}
      RandomUniformLike: {}
      Reciprocal: {}
      ReduceL2: {}
      ReduceMax: {}
      ReduceMean: {}
      ReduceMin: {}
      ReduceProd: {}
      ReduceSum: {}
      Relu: {}
      Reshape: {}
      Resize: {}
      Round: {}
      STFT: {}
      ScatterElements: {}
      ScatterND: {}
      Sigmoid: {}
      Sign: {}
      Sin: {}
      Slice: {}
      Softmax: {}
      SpaceToDepth: {}
      Split: {}
      Sqrt: {}
      Squeeze: {}
      Sub: {}
      Sum: {}
      Tanh: {}
      ThresholdedRelu: {}
      Tile: {}
      TopK: {}
      Transpose: {}
      Unsqueeze: {}
      Upsample: {}
      Where: {}
      "com.microsoft:DequantizeLinear": {}
      "com.microsoft:Gelu": {}
      "com.microsoft:QuantizeLinear": {}
