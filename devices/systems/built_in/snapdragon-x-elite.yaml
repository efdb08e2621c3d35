name: snapdragon-x-elite
description: Snapdragon X Elite. What the NPU takes is Qualcomm's compiler's answer, and its
  speed is fitted. The CPU's speed is stated.
host: cpu
devices:
  - name: cpu
    driver: simulated
    description: Four large cores, through ONNX Runtime. Its speed is an assumption.
    speed:
      float32:
        operation_us: 2
        convolution_us_per_mflop: 5
        depthwise_us_per_mflop: 20
        matmul_us_per_mflop: 5
        other_us_per_mflop: 20
        weight_us_per_mb: 40
        activation_us_per_mb: 20
        reorder_us_per_mb: 80
        source: an assumed 200 GFLOP/s, never measured
      quant8:
        operation_us: 2
        convolution_us_per_mflop: 2
        depthwise_us_per_mflop: 8
        matmul_us_per_mflop: 2
        other_us_per_mflop: 20
        weight_us_per_mb: 40
        activation_us_per_mb: 20
        reorder_us_per_mb: 80
        source: an assumed 2.5 times its float32 arithmetic, never measured
    launch_us: 10

  - name: npu
    driver: qnn
    description: The Hexagon NPU (HTP). The transfer rate and the energy ratios are stated.
    options:
      soc_model: 60
      htp_arch: 73
    transfer_gb_s: 25
    performance:
      relaxed:
        energy: 0.05
      quant8:
        energy: 0.05
    speed:
      relaxed:
        launch_us: 680.9
        operation_us: 0.9959
        convolution_us_per_mflop: 0.0518
        depthwise_us_per_mflop: 0.7126
        matmul_us_per_mflop: 0.07885
        other_us_per_mflop: 0.5362
        weight_us_per_mb: 16.6
        activation_us_per_mb: 4.582
        reorder_us_per_mb: 35.77
        basis: fitted
        source: 16 timings from Qualcomm's ai-hub-models (b61a0090, BSD-3-Clause), on the X
          Elite reference laptop
        error: 0.073
        seen:
          types: [Add, Clip, Concat, Conv, Expand, Flatten, Gather, Gelu, Gemm, GlobalAveragePool,
            HardSigmoid, HardSwish, LayerNormalization, MatMul, MaxPool, Mul, ReduceMean, Relu,
            Reshape, Sigmoid, Slice, Softmax, Squeeze, Transpose, Unsqueeze]
          mflop: 929.6
          weight_mb: 18.88
          activation_mb: 10.84
      quant8:
        launch_us: 371.3
        operation_us: 0.6456
        convolution_us_per_mflop: 0.02403
        depthwise_us_per_mflop: 0.3306
        matmul_us_per_mflop: 0.03659
        other_us_per_mflop: 0.2488
        weight_us_per_mb: 9.772
        activation_us_per_mb: 4.589
        reorder_us_per_mb: 35.82
        basis: fitted
        source: 10 timings from Qualcomm's ai-hub-models (b61a0090, BSD-3-Clause), on the X
          Elite reference laptop
        error: 0.068
        seen:
          types: [Add, Clip, Concat, Conv, Flatten, Gemm, GlobalAveragePool, MaxPool, Mul, ReduceMean,
            Relu, Reshape, Sigmoid, Slice, Transpose]
          mflop: 924.8
          weight_mb: 9.438
          activation_mb: 2.408
