name: phone
description: A phone with an NNAPI-like NPU, a GPU and a quantised DSP. Speeds are illustrative.
host: cpu
devices:
  - name: cpu
    driver: onnxruntime
    launch_us: 10

  - name: npu
    driver: simulated
    description: >-
      Operator rules after ONNX Runtime's NNAPI provider at Android API level 30: the list in
      release 1.32, and the checks in each operator's builder.
    launch_us: 300
    transfer_gb_s: 4
    performance:
      float32: {time: 0.2, energy: 0.1}
      relaxed: {time: 0.1, energy: 0.05}
      quant8: {time: 0.08, energy: 0.04}
    # Few operators have a quantised form. Its tensors are uint8, and only weights may be int8.
    constraints: {dtypes: [float32], quantised_dtypes: [], max_rank: 4, static_shapes: true}
    ops:
      Abs: {}
      Add: &arithmetic {quantised_dtypes: [uint8], inputs: [{dtypes: [float32, uint8]}]}
      AveragePool:
        quantised_dtypes: [uint8]
        spatial_dims: [2]
        attributes: {ceil_mode: [0], count_include_pad: [0], dilations: [[1, 1]]}
      BatchNormalization:
        constant_inputs: [1, 2, 3, 4]
        attributes: {spatial: [1]}
        outputs: &one_output [{at: [1, 2, 3, 4], present: false}]
      Cast: {outputs: [{dtypes: [float32, int32]}]}
      # Only as RELU6 or RELU1. The bounds are inputs from opset 11, and attributes before it.
      Clip:
        constant_inputs: [1, 2]
        forms:
          - inputs: [{at: 1, present: true, values: [0]}, {at: 2, present: true, values: [6]}]
          - inputs: [{at: 1, present: true, values: [-1]}, {at: 2, present: true, values: [1]}]
          - {attributes: {min: [0], max: [6]}, inputs: [{at: [1, 2], present: false}]}
          - {attributes: {min: [-1], max: [1]}, inputs: [{at: [1, 2], present: false}]}
      Concat: {dtypes: [float32, uint8], quantised_dtypes: [uint8], min_rank: 1, inputs: [{dtypes: [float32, uint8]}]}
      # A grouped convolution is dilated only if it is depthwise.
      Conv:
        quantised_dtypes: [uint8]
        spatial_dims: [2]
        constant_inputs: [1, 2]
        forms:
          - attributes: {dilations: [[1, 1]]}
          - attributes: {group: [1]}
          - inputs: [{at: 1, shapes: [[M, 1, H, W]]}]
      DepthToSpace: {attributes: {mode: [DCR]}}
      DequantizeLinear:
        dtypes: [uint8]
        quantised_dtypes: [uint8, int8]
        constant_inputs: [1, 2]
        forms:
          - {dtypes: [uint8], inputs: [&one_scale {at: 1, shapes: &one [[], [1]]}]}
          - {dtypes: [int8], constant_inputs: [0], inputs: [{at: 2, values: [0]}]}
      Div: {}
      Elu: {}
      Exp: {}
      Flatten: {min_rank: 1}
      Floor: {}
      Gather:
        min_rank: 1
        forms: [{constant_inputs: [1]}, {inputs: [{at: 1, dtypes: [int32]}]}]
      # As FULLY_CONNECTED, whose weights are transposed and whose bias is one row.
      Gemm:
        quantised_dtypes: [uint8]
        attributes: {transA: [0], alpha: [1.0], beta: [1.0]}
        outputs: [{shapes: [[M, N]]}]
        inputs: [&row {at: 2, shapes: [[N], [1, N]]}]
        forms: [{constant_inputs: [1]}, {attributes: {transB: [1]}}]
      GlobalAveragePool: {spatial_dims: [2]}
      GlobalMaxPool: {spatial_dims: [2]}
      Identity: {}
      LRN: {spatial_dims: [2]}
      LeakyRelu: {min_rank: 1}
      Log: {}
      # A matrix by constant weights, or two float batches of one size. Nothing is broadcast.
      MatMul:
        quantised_dtypes: [uint8]
        forms:
          - constant_inputs: [1]
            inputs: [{at: 0, shapes: [[M, K]]}, {at: 1, shapes: [[K, N]], per_tensor: true}]
          - quantised_dtypes: []
            inputs: [{at: 0, shapes: [[A, M, K]]}, {at: 1, shapes: [[A, K, N]]}]
          - quantised_dtypes: []
            inputs: [{at: 0, shapes: [[A, B, M, K]]}, {at: 1, shapes: [[A, B, K, N]]}]
      Max: &two_inputs {inputs: [{at: 1, present: true}, {at: 2, present: false}]}
      MaxPool:
        dtypes: [float32, uint8]
        spatial_dims: [2]
        attributes: {ceil_mode: [0], storage_order: [0], dilations: [[1, 1]]}
        outputs: *one_output
      Min: *two_inputs
      Mul: *arithmetic
      Neg: {}
      PRelu: {}
      # The builder reads neither the attribute `pads` of opset 2 nor the input `axes` of opset 18.
      Pad:
        min_rank: 1
        constant_inputs: [1, 2]
        attributes: {mode: [constant], pads: []}
        inputs: [{at: 1, min: 0}, {at: 3, present: false}]
      Pow: {inputs: [{at: 1, dtypes: [float32]}]}
      QLinearConv:
        dtypes: [uint8]
        spatial_dims: [2]
        constant_inputs: [1, 2, 3, 4, 5, 6, 7, 8]
        outputs: &unsigned [{dtypes: [uint8]}]
        forms:
          - inputs: [{at: 3, dtypes: [uint8]}, {at: 4, shapes: *one}]
          - inputs: &signed_weights [{at: 3, dtypes: [int8]}, {at: 5, values: [0]}]
      QLinearMatMul:
        dtypes: [uint8]
        constant_inputs: [1, 2, 3, 4, 5, 6, 7]
        inputs: [{at: 0, shapes: [[M, K]]}, {at: 3, shapes: [[K, N]]}, {at: [1, 4, 6], shapes: *one}]
        outputs: *unsigned
        forms: [{inputs: [{at: 3, dtypes: [uint8]}]}, {inputs: *signed_weights}]
      QuantizeLinear:
        quantised_dtypes: [uint8]
        constant_inputs: [1, 2]
        inputs: [*one_scale]
        outputs: *unsigned
      ReduceMean: {min_rank: 1, constant_inputs: [1]}
      Relu: {}
      Reshape: {quantised_dtypes: [uint8], min_rank: 1, constant_inputs: [1]}
      # Of the height and width only, in either layout.
      Resize:
        dtypes: [float32, uint8]
        quantised_dtypes: [uint8]
        spatial_dims: [2]
        constant_inputs: [2, 3]
        attributes: {exclude_outside: [0], antialias: [0], axes: [], keep_aspect_ratio_policy: [stretch]}
        outputs: [{shapes: [[N, C, H, W]]}]
        inputs: [{at: 0, shapes: [[N, C, null, null], [N, null, null, W]]}]
        forms:
          - attributes: {mode: [nearest], coordinate_transformation_mode: [asymmetric], nearest_mode: [floor]}
          - attributes: {mode: [linear], coordinate_transformation_mode: [asymmetric, half_pixel, align_corners]}
      Sigmoid: {min_rank: 1}
      Sin: {}
      Slice: {constant_inputs: [1, 2, 3, 4]}
      Softmax: {quantised_dtypes: [uint8]}
      # Into equal parts.
      Split: {constant_inputs: [1], outputs: [{shapes: [[A], [A, B], [A, B, C], [A, B, C, D]]}]}
      Sqrt: {}
      Squeeze: {constant_inputs: [1]}
      Sub: {}
      Tanh: {}
      Transpose: {dtypes: [float32, uint8], quantised_dtypes: [uint8], min_rank: 1}
      Unsqueeze: {min_rank: 1, constant_inputs: [1]}
      "com.microsoft:QLinearAdd": &qlinear {dtypes: [uint8], constant_inputs: [1, 2, 4, 5, 6, 7]}
      "com.microsoft:QLinearAveragePool":
        dtypes: [uint8]
        spatial_dims: [2]
        constant_inputs: [1, 2, 3, 4]
        attributes: {ceil_mode: [0], count_include_pad: [0]}
      "com.microsoft:QLinearMul": *qlinear
      # The output's scale is fixed at 1/256, and its zero point at 0.
      "com.microsoft:QLinearSigmoid":
        dtypes: [uint8]
        constant_inputs: [1, 2, 3, 4]
        inputs: [{at: 3, values: [0.00390625]}, {at: 4, values: [0]}]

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
    description: >-
      Operator rules after ONNX Runtime's QNN provider, for quantised tensors only: what release
      2.7.0 of the provider compiles for an HTP of architecture 75, one operator at a time.
    launch_us: 200
    transfer_gb_s: 5
    performance:
      quant8: {time: 0.06, energy: 0.02}
    constraints: {dtypes: [uint8, int8, uint16, int16], max_rank: 5, static_shapes: true}
    ops:
      Abs: {dtypes: &no_int16 [uint8, int8, uint16]}
      Add: {}
      And: {dtypes: [bool]}
      ArgMax: {dtypes: *no_int16, attributes: {select_last_index: [0]}}
      ArgMin: {dtypes: *no_int16, attributes: {select_last_index: [0]}}
      Asin: {dtypes: *no_int16}
      Atan: {dtypes: *no_int16}
      AveragePool: {dtypes: *no_int16, attributes: {dilations: &undilated [[1], [1, 1], [1, 1, 1]]}}
      BatchNormalization: {dtypes: &unsigned_only [uint8, uint16]}
      Cast: {}
      Ceil: {dtypes: *no_int16}
      Clip: {dtypes: *no_int16, constant_inputs: [1, 2]}
      Concat: {}
      Conv: {}
      ConvTranspose: {attributes: {dilations: *undilated}}
      Cos: {dtypes: *no_int16}
      CumSum: {dtypes: *unsigned_only, constant_inputs: [1]}
      DepthToSpace: {dtypes: *no_int16}
      DequantizeLinear: &dequantise {quantised_dtypes: [uint8, int8, uint16, int16, int4]}
      Div: {}
      Einsum: {dtypes: *no_int16}
      Elu: {}
      Equal: {}
      Exp: {dtypes: *no_int16}
      Expand: {dtypes: *no_int16}
      Flatten: {}
      Floor: {dtypes: *no_int16}
      Gather: {}
      GatherElements: {dtypes: *unsigned_only}
      GatherND: {}
      Gelu: {}
      Gemm: {attributes: {alpha: [1.0], beta: [1.0]}, inputs: [*row], outputs: [{shapes: [[M, N]]}]}
      GlobalAveragePool: {dtypes: *no_int16}
      GlobalMaxPool: {}
      Greater: {}
      GreaterOrEqual: {}
      GridSample: {dtypes: *unsigned_only, attributes: {mode: [linear, bilinear, nearest]}}
      HardSigmoid: {dtypes: *unsigned_only}
      HardSwish: {dtypes: *no_int16}
      Identity: {}
      InstanceNormalization: {dtypes: *unsigned_only, max_rank: 4}
      LRN: {dtypes: [uint8]}
      LSTM: {}
      # Over the last axis only.
      LayerNormalization:
        dtypes: *no_int16
        forms:
          - attributes: {axis: [-1]}
          - inputs: [{at: 1, shapes: [[N]]}]
      LeakyRelu: {dtypes: *unsigned_only}
      Less: {}
      LessOrEqual: {}
      Log: {dtypes: *no_int16}
      LogSoftmax: {dtypes: *unsigned_only}
      LpNormalization: {attributes: {p: [2]}}
      MatMul: {}
      Max: {}
      MaxPool: {spatial_dims: [1, 2], attributes: {dilations: *undilated}, outputs: [{at: 1, present: false}]}
      Mean: {}
      Min: {dtypes: *no_int16}
      Mul: {}
      Neg: {dtypes: *unsigned_only}
      Not: {dtypes: [bool]}
      Or: {dtypes: [bool]}
      PRelu: {}
      Pad: {attributes: {mode: [constant, reflect, edge]}}
      Pow: {dtypes: *no_int16}
      QuantizeLinear: {}
      RMSNormalization: {dtypes: *unsigned_only}
      RandomUniformLike: {}
      Reciprocal: {}
      ReduceL2: {}
      ReduceMax: {}
      ReduceMean: {}
      ReduceMin: {dtypes: *no_int16}
      ReduceSum: {}
      Relu: {}
      Reshape: {}
      Resize: {min_rank: 4, attributes: {antialias: [0], coordinate_transformation_mode: [half_pixel, pytorch_half_pixel, asymmetric, align_corners]}}
      Round: {dtypes: *no_int16}
      STFT: {}
      ScatterElements: {dtypes: *unsigned_only}
      ScatterND: {attributes: {reduction: [none, add, mul]}}
      Sigmoid: {}
      Sign: {dtypes: *no_int16}
      Sin: {dtypes: *no_int16}
      Slice: {}
      Softmax: {}
      Softplus: {}
      SpaceToDepth: {dtypes: *no_int16}
      Split: {}
      Sqrt: {}
      Squeeze: {}
      Sub: {}
      Sum: {}
      Tan: {}
      Tanh: {}
      ThresholdedRelu: {}
      Tile: {dtypes: *no_int16}
      TopK: {}
      Transpose: {}
      Unsqueeze: {}
      Upsample: {}
      Where: {}
      "com.microsoft:DequantizeLinear": *dequantise
      "com.microsoft:Gelu": {}
      "com.microsoft:QuantizeLinear": {}
