name: laptop
description: A laptop with a Core ML-like neural engine in shared memory. Speeds are illustrative.
host: cpu
devices:
  - name: cpu
    driver: onnxruntime
    launch_us: 10

  - name: npu
    driver: simulated
    description: Operator rules after ONNX Runtime's Core ML provider (ML Program).
    launch_us: 200
    transfer_gb_s: 20
    performance:
      float32: {time: 0.25, energy: 0.15}
      relaxed: {time: 0.08, energy: 0.04}
      quant8: {time: 0.25, energy: 0.15}
    constraints: {dtypes: [float32], max_rank: 5, max_dim: 16384}
    ops:
      Add: {dtypes: [float32, float16]}
      And: {dtypes: [bool]}
      ArgMax: {}
      AveragePool: {spatial_dims: [2], dtypes: [float32, float16]}
      Cast: {}
      Ceil: {}
      Clip: {}
      Concat: {dtypes: [float32, float16]}
      Conv: {spatial_dims: [1, 2], constant_inputs: [2]}
      ConvTranspose: {constant_inputs: [1, 2], attributes: {auto_pad: [NOTSET, VALID], output_padding: [[0], [0, 0]], output_shape: []}}
      Cos: {}
      DepthToSpace: {}
      Div: {dtypes: [float32, float16]}
      Elu: {}
      Erf: {}
      Exp: {}
      GatherND: {attributes: {batch_dims: [0]}}
      Gelu: {}
      Gemm: {constant_inputs: [1], attributes: {transA: [0], alpha: [1.0], beta: [1.0]}}
      GlobalAveragePool: {spatial_dims: [2], dtypes: [float32, float16]}
      GlobalMaxPool: {spatial_dims: [2], dtypes: [float32, float16]}
      GridSample: {min_rank: 4, max_rank: 4, dtypes: [float32, float16]}
      GroupNormalization: {}
      HardSigmoid: {}
      Identity: {}
      InstanceNormalization: {}
      LayerNormalization: {}
      LeakyRelu: {dtypes: [float32, float16]}
      MatMul: {}
      Max: {}
      MaxPool: {spatial_dims: [2], dtypes: [float32, float16]}
      Mul: {dtypes: [float32, float16]}
      PRelu: {}
      Pow: {dtypes: [float32]}
      Reciprocal: {dtypes: [float32, float16]}
      ReduceMax: {}
      ReduceMean: {}
      ReduceSum: {}
      Relu: {dtypes: [float32, float16]}
      Reshape: {dtypes: [float32, float16]}
      Resize: {}
      Round: {}
      Shape: {}
      Sigmoid: {dtypes: [float32, float16]}
      Sin: {}
      Slice: {constant_inputs: [1, 2, 3, 4]}
      Softmax: {}
      Softplus: {}
      Split: {constant_inputs: [1], dtypes: [float32, float16]}
      Sqrt: {dtypes: [float32, float16]}
      Squeeze: {}
      Sub: {dtypes: [float32, float16]}
      Tanh: {dtypes: [float32, float16]}
      Tile: {max_rank: 5}
      Transpose: {dtypes: [float32, float16]}
      Unsqueeze: {}
      Where: {}
      "com.microsoft:FusedConv": {attributes: {activation: [Relu, Sigmoid, Tanh, LeakyRelu, Clip, HardSigmoid]}}
      "com.microsoft:QuickGelu": {}
