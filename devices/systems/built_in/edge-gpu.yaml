name: edge-gpu
description: A board with a TensorRT-like GPU. Speeds are illustrative.
host: cpu
devices:
  - name: cpu
    driver: onnxruntime
    launch_us: 10

  - name: gpu
    driver: simulated
    description: >-
      Operator rules after the ONNX parser of TensorRT 10: the operator table of 10.1, and the
      parser's own checks, which outrank it.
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
      BatchNormalization: {attributes: {training_mode: [0]}, outputs: &one_output [{at: [1, 2, 3, 4], present: false}]}
      Cast: &cast {dtypes: &castable [float32, float16, bfloat16, int32, int64, uint8, bool], outputs: [{dtypes: *castable}]}
      CastLike: *cast
      Ceil: {}
      Celu: {}
      Clip: {}
      Concat: {dtypes: &all [float32, float16, bfloat16, int32, int64, bool]}
      Constant: {dtypes: *all, attributes: {sparse_value: [], value_string: [], value_strings: []}}
      ConstantOfShape: {dtypes: *all, outputs: [{dtypes: *all}]}
      Conv: {}
      ConvTranspose: {}
      Cos: {}
      Cosh: {}
      CumSum: {constant_inputs: [1]}
      DeformConv: {dtypes: [float32, float16], spatial_dims: [1, 2]}
      DepthToSpace: {dtypes: *numbers}
      # Quantisation is symmetric.
      DequantizeLinear: {dtypes: &quantised [int8, float8_e4m3fn, int4], constant_inputs: [2], inputs: &zero [{at: 2, values: [0]}]}
      Div: {dtypes: *numbers}
      Dropout: {constant_inputs: [2], inputs: [{at: 2, values: [0]}]}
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
      LayerNormalization: {outputs: *one_output}
      LeakyRelu: {}
      Less: {dtypes: *numbers}
      LessOrEqual: {dtypes: *numbers}
      Log: {}
      LogSoftmax: {}
      Loop: {dtypes: *all}
      LpNormalization: {attributes: {p: [1, 2]}}
      LpPool: {attributes: {p: [1, 2], dilations: [[1], [1, 1], [1, 1, 1]]}}
      MatMul: {}
      Max: {dtypes: *numbers}
      MaxPool: {spatial_dims: [2, 3], attributes: {dilations: [[1, 1], [1, 1, 1]]}, outputs: *one_output}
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
      QuantizeLinear: {constant_inputs: [2], inputs: *zero, outputs: [{dtypes: *quantised}]}
      RNN: {}
      # ONNX's numbers for float32 and float16.
      RandomNormal: &random {attributes: {dtype: [1, 10]}}
      RandomNormalLike: *random
      RandomUniform: *random
      RandomUniformLike: *random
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
      Resize:
        attributes: {keep_aspect_ratio_policy: [stretch], antialias: [0]}
        forms:
          - attributes: {coordinate_transformation_mode: [half_pixel, pytorch_half_pixel, asymmetric, align_corners]}
          - attributes: {coordinate_transformation_mode: [tf_half_pixel_for_nn], nearest_mode: [round_prefer_floor]}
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
      TopK: {dtypes: *numbers, attributes: {sorted: [1]}, inputs: [{at: 1, max: 3839}]}
      Transpose: {dtypes: *all}
      Trilu: {dtypes: *all}
      Unsqueeze: {dtypes: *all, constant_inputs: [1]}
      Upsample: {}
      Where: {dtypes: *all}
      Xor: {dtypes: [bool]}
