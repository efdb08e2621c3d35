name: edge-gpu
description: A board with a TensorRT-like GPU. Speeds are illustrative.
host: cpu
devices:
  - name: cpu
    driver: onnxruntime
    launch_us: 10

  - name: gpu
    driver: simulated
    description: Operator rules after the ONNX parser of TensorRT 10.
    launch_us: 80
    transfer_gb_s: 10
    memory_bytes: 4000000000
    performance:
      float32: {time: 0.1, energy: 0.4}
      relaxed: {time: 0.05, energy: 0.2}
      quant8: {time: 0.04, energy: 0.12}
    constraints: {dtypes: [float32, float16, bfloat16]}
    ops:
      Abs: {dtypes: &numbers [float32, float16, bfloat16, int32, int64]}
      Acos: {}
      Acosh: {}
      Add: {dtypes: *numbers}
      And: {dtypes: [bool]}
      ArgMax: {dtypes: *numbers}
      ArgMin: {dtypes: *numbers}
      Asin: {}
      Asinh: {}
      Atan: {}
      Atanh: {}
      AveragePool: {spatial_dims: [2, 3], attributes: {dilations: [[1, 1], [1, 1, 1]]}}
      BatchNormalization: {}
      Cast: {dtypes: [float32, float16, bfloat16, int32, int64, uint8, bool]}
      CastLike: {dtypes: [float32, float16, bfloat16, int32, int64, uint8, bool]}
      Ceil: {}
      Celu: {}
      Clip: {}
      Concat: {dtypes: &all [float32, float16, bfloat16, int32, int64, bool]}
      Constant: {dtypes: *all, attributes: {sparse_value: [], value_string: [], value_strings: []}}
      ConstantOfShape: {dtypes: *all}
      Conv: {}
      ConvTranspose: {}
      Cos: {}
      Cosh: {}
      CumSum: {constant_inputs: [1]}
      DeformConv: {dtypes: [float32, float16], spatial_dims: [1, 2]}
      DepthToSpace: {dtypes: *numbers}
      DequantizeLinear: {dtypes: [int8, float8_e4m3fn, int4]}
      Div: {dtypes: *numbers}
      Dropout: {constant_inputs: [2]}
      Einsum: {}
      Elu: {}
      Equal: {dtypes: *numbers}
      Erf: {}
      Exp: {}
      Expand: {dtypes: *all}
      EyeLike: {dtypes: *all, static_shapes: true}
      Flatten: {dtypes: *all}
      Floor: {}
      GRU: {}
      Gather: {dtypes: *all}
      GatherElements: {dtypes: *all}
      GatherND: {dtypes: *all}
      Gelu: {dtypes: [float32, float16, bfloat16, int8, int32, int64]}
      Gemm: {}
      GlobalAveragePool: {}
      GlobalLpPool: {}
      GlobalMaxPool: {}
      Greater: {dtypes: *numbers}
      GreaterOrEqual: {dtypes: *numbers}
      GridSample: {dtypes: [float32, float16], min_rank: 4, max_rank: 4}
      GroupNormalization: {}
      HardSigmoid: {}
      HardSwish: {}
      Hardmax: {}
      Identity: {dtypes: *all}
      If: {dtypes: *all}
      ImageScaler: {}
      InstanceNormalization: {}
      IsInf: {}
      IsNaN: {dtypes: *numbers}
      LRN: {}
      LSTM: {attributes: {input_forget: [0], layout: [0]}}
      LayerNormalization: {}
      LeakyRelu: {}
      Less: {dtypes: *numbers}
      LessOrEqual: {dtypes: *numbers}
      Log: {}
      LogSoftmax: {}
      Loop: {dtypes: *all}
      LpNormalization: {}
      LpPool: {attributes: {dilations: [[1, 1], [1, 1, 1]]}}
      MatMul: {}
      Max: {dtypes: *numbers}
      MaxPool: {spatial_dims: [2, 3], attributes: {dilations: [[1, 1], [1, 1, 1]]}}
      Mean: {dtypes: [float32, float16, bfloat16, float8_e4m3fn, int32, int64]}
      MeanVarianceNormalization: {}
      Min: {dtypes: *numbers}
      Mish: {dtypes: [float32, float16]}
      Mod: {dtypes: *numbers}
      Mul: {dtypes: *numbers}
      Neg: {dtypes: *numbers}
      NonMaxSuppression: {dtypes: [float32, float16]}
      NonZero: {dtypes: [float32, float16]}
      Not: {dtypes: [bool]}
      OneHot: {dtypes: *all, constant_inputs: [1]}
      Or: {dtypes: [bool]}
      PRelu: {}
      Pad: {dtypes: *numbers, constant_inputs: [3]}
      ParametricSoftplus: {}
      Pow: {}
      QuantizeLinear: {}
      RNN: {}
      RandomNormal: {}
      RandomNormalLike: {}
      RandomUniform: {}
      RandomUniformLike: {}
      Range: {dtypes: *numbers}
      Reciprocal: {}
      ReduceL1: {dtypes: *numbers, constant_inputs: [1]}
      ReduceL2: {dtypes: *numbers, constant_inputs: [1]}
      ReduceLogSum: {dtypes: *numbers, constant_inputs: [1]}
      ReduceLogSumExp: {dtypes: *numbers, constant_inputs: [1]}
      ReduceMax: {dtypes: *numbers, constant_inputs: [1]}
      ReduceMean: {dtypes: *numbers, constant_inputs: [1]}
      ReduceMin: {dtypes: *numbers, constant_inputs: [1]}
      ReduceProd: {dtypes: *numbers, constant_inputs: [1]}
      ReduceSum: {dtypes: *numbers, constant_inputs: [1]}
      ReduceSumSquare: {dtypes: *numbers, constant_inputs: [1]}
      Relu: {dtypes: *numbers}
      Reshape: {dtypes: *all}
      Resize: {attributes: {mode: [nearest, linear], coordinate_transformation_mode: [half_pixel, pytorch_half_pixel, tf_half_pixel_for_nn, asymmetric, align_corners], nearest_mode: [floor, ceil, round_prefer_floor, round_prefer_ceil], keep_aspect_ratio_policy: [stretch], antialias: [0]}}
      ReverseSequence: {dtypes: *all}
      RoiAlign: {dtypes: [float32, float16]}
      Round: {}
      ScaledTanh: {}
      Scan: {}
      Scatter: {dtypes: *numbers}
      ScatterElements: {dtypes: *numbers}
      ScatterND: {dtypes: *numbers, attributes: {reduction: [none]}}
      Selu: {}
      Shape: {dtypes: *all}
      Shrink: {dtypes: *numbers}
      Sigmoid: {}
      Sign: {dtypes: *numbers}
      Sin: {}
      Sinh: {}
      Size: {dtypes: *all}
      Slice: {dtypes: *all, constant_inputs: [3]}
      Softmax: {}
      Softplus: {}
      Softsign: {}
      SpaceToDepth: {dtypes: *numbers}
      Split: {dtypes: *all}
      Sqrt: {}
      Squeeze: {dtypes: *all, constant_inputs: [1]}
      Sub: {dtypes: *numbers}
      Sum: {dtypes: *numbers}
      Tan: {}
      Tanh: {}
      ThresholdedRelu: {}
      Tile: {dtypes: *all}
      TopK: {dtypes: *numbers, attributes: {sorted: [1]}}
      Transpose: {dtypes: *all}
      Trilu: {dtypes: *all}
      Unsqueeze: {dtypes: *all, constant_inputs: [1]}
      Upsample: {}
      Where: {dtypes: *all}
      Xor: {dtypes: [bool]}
