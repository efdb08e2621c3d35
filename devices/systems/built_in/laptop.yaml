name: laptop
description: A laptop with a Core ML-like neural engine in shared memory. Speeds are illustrative.
host: cpu
devices:
  - name: cpu
    driver: onnxruntime
    launch_us: 10

  - name: npu
    driver: simulated
    description: >-
      Operator rules after ONNX Runtime's Core ML provider (ML Program, Core ML 7): the list in
      release 1.32, and the checks in each operator's builder, which outrank it.
    launch_us: 200
    transfer_gb_s: 20
    performance:
      float32: {time: 0.25, energy: 0.15}
      relaxed: {time: 0.08, energy: 0.04}
      quant8: {time: 0.25, energy: 0.15}
    constraints: {dtypes: [float32, float16], max_rank: 5, max_dim: 16384}
    ops:
      Add: {}
      And: {dtypes: [bool]}
      ArgMax: {attributes: {select_last_index: [0]}}
      AveragePool: {spatial_dims: [2], attributes: {dilations: [[1, 1]]}}
      BatchNormalization:
        spatial_dims: [2]
        constant_inputs: [1, 2, 3, 4]
        attributes: {spatial: [1]}
        outputs: &one_output [{at: [1, 2, 3, 4], present: false}]
      Cast: {dtypes: &all [float32, float16, int32, int64, bool], outputs: [{dtypes: *all}]}
      Ceil: {}
      Clip: {constant_inputs: [1, 2]}
      Concat: {}
      Conv: {spatial_dims: [1, 2], constant_inputs: [2]}
      ConvTranspose: {constant_inputs: [1, 2], attributes: {auto_pad: [NOTSET, VALID], output_padding: [[0], [0, 0]], output_shape: []}}
      Cos: {}
      DepthToSpace: {forms: [{static_shapes: true}, {attributes: {mode: [DCR]}}]}
      Div: {}
      Elu: {}
      Erf: {}
      Exp: {}
      # A scalar index needs data of a static shape and at most four dimensions.
      Gather:
        dtypes: [float32, float16, int64]
        forms:
          - {static_shapes: true, max_rank: 4}
          - inputs: [{at: 1, shapes: [[A], [A, B], [A, B, C], [A, B, C, D], [A, B, C, D, E]]}]
      GatherND: {dtypes: *all, constant_inputs: [1], attributes: {batch_dims: [0]}}
      Gelu: {}
      Gemm:
        constant_inputs: [1, 2]
        attributes: {transA: [0], alpha: [1.0], beta: [1.0]}
        inputs: [{at: 2, shapes: [[], [1], [N], [1, N]]}]
        outputs: [{shapes: [[M, N]]}]
      GlobalAveragePool: {spatial_dims: [2]}
      GlobalMaxPool: {spatial_dims: [2]}
      GridSample:
        min_rank: 4
        max_rank: 4
        attributes: {mode: [linear, bilinear]}
        forms: [{attributes: {padding_mode: [zeros, border]}}, {attributes: {align_corners: [1]}}]
      GroupNormalization: {constant_inputs: [1, 2], attributes: {stash_type: [1]}}
      HardSigmoid: {}
      Identity: {}
      InstanceNormalization: {constant_inputs: [1, 2]}
      LayerNormalization: {constant_inputs: [1, 2], attributes: {stash_type: [1]}, outputs: *one_output}
      LeakyRelu: {}
      MatMul: {}
      Max: {}
      MaxPool: {spatial_dims: [2], attributes: {storage_order: [0], dilations: [[1, 1]]}, outputs: *one_output}
      Mul: {}
      # One slope, or one for each channel.
      PRelu:
        spatial_dims: [1, 2]
        constant_inputs: [1]
        inputs: [{at: 1, shapes: [[C, 1, 1], [], [1], [1, 1], [1, 1, 1, 1]]}]
      Pad:
        min_rank: 1
        constant_inputs: [1, 2, 3]
        attributes: {mode: [constant, reflect], pads: []}
        inputs: [{at: 1, min: 0}]
      Pow: {forms: [{inputs: [{dtypes: [float32]}]}, {inputs: [{dtypes: [float16]}]}]}
      Reciprocal: {}
      ReduceMax: {constant_inputs: [1]}
      ReduceMean: {constant_inputs: [1]}
      ReduceMin: {constant_inputs: [1]}
      ReduceProd: {constant_inputs: [1]}
      ReduceSum: {constant_inputs: [1]}
      Relu: {}
      Reshape: {min_rank: 1, static_shapes: true, constant_inputs: [1]}
      Resize:
        min_rank: 3
        constant_inputs: [2, 3]
        attributes: {exclude_outside: [0], antialias: [0], keep_aspect_ratio_policy: [stretch]}
        forms:
          - attributes: {mode: [nearest], coordinate_transformation_mode: [asymmetric], nearest_mode: [floor]}
          - attributes: {mode: [linear], coordinate_transformation_mode: [half_pixel, pytorch_half_pixel, align_corners]}
          - attributes: {mode: [linear], coordinate_transformation_mode: [asymmetric]}
            inputs: [{at: 3, present: true}]
      Round: {}
      Shape: {dtypes: [float32, float16, int32]}
      Sigmoid: {}
      Sin: {}
      Slice: {dtypes: [float32, float16, int64], static_shapes: true, constant_inputs: [1, 2, 3, 4]}
      Softmax: {static_shapes: true}
      Softplus: {}
      Split: {constant_inputs: [1], inputs: [{at: 1, min: 1}], outputs: [{at: 1, present: true}]}
      Sqrt: {}
      Squeeze: {constant_inputs: [1]}
      Sub: {}
      Tanh: {}
      Tile: {dtypes: *all, inputs: [{at: 1, min: 1}]}
      Transpose: {}
      Unsqueeze: {constant_inputs: [1]}
      Where: {}
      "com.microsoft:FusedConv": {attributes: {activation: [Relu, Sigmoid, Tanh, LeakyRelu, Clip, HardSigmoid]}}
      "com.microsoft:QuickGelu": {}
