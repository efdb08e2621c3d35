name: dragonwing-iq-9075
description: Dragonwing IQ-9075. What the NPU takes is Qualcomm's compiler's answer, and its
  speed is fitted. The CPU's speed is stated.
host: cpu
devices:
  - name: cpu
    driver: simulated
    description: Four large cores, through ONNX Runtime. Its speed is an assumption.
    speed:
      float32:
        operation_us: 2
        convolution_us_per_mflop: 12.5
        depthwise_us_per_mflop: 50
        matmul_us_per_mflop: 12.5
        other_us_per_mflop: 50
        weight_us_per_mb: 40
        activation_us_per_mb: 20
        reorder_us_per_mb: 80
        source: an assumed 80 GFLOP/s, never measured
      quant8:
        operation_us: 2
        convolution_us_per_mflop: 5
        depthwise_us_per_mflop: 20
        matmul_us_per_mflop: 5
        other_us_per_mflop: 50
        weight_us_per_mb: 40
        activation_us_per_mb: 20
        reorder_us_per_mb: 80
        source: an assumed 2.5 times its float32 arithmetic, never measured
    launch_us: 10

  - name: npu
    driver: qnn
    description: The Hexagon NPU (HTP). The transfer rate and the energy ratios are stated.
    options:
      soc_model: 77
      htp_arch: 73
    transfer_gb_s: 25
    performance:
      relaxed:
        energy: 0.05
      quant8:
        energy: 0.05
    speed:
      relaxed:
        launch_us: 638.1
        operation_us: 0.757
        convolution_us_per_mflop: 0.09876
        depthwise_us_per_mflop: 1.069
        matmul_us_per_mflop: 0.1277
        other_us_per_mflop: 0.9077
        weight_us_per_mb: 28.05
        activation_us_per_mb: 4.422
        reorder_us_per_mb: 34.05
        basis: fitted
        source: 16 timings from Qualcomm's ai-hub-models (b61a0090, BSD-3-Clause), on the IQ-9075
          EVK
        error: 0.065
        seen:
          types: [Add, Clip, Concat, Conv, Expand, Flatten, Gather, Gelu, Gemm, GlobalAveragePool,
            HardSigmoid, HardSwish, LayerNormalization, MatMul, MaxPool, Mul, ReduceMean, Relu,
            Reshape, Sigmoid, Slice, Softmax, Squeeze, Transpose, Unsqueeze]
          mflop: 929.6
          weight_mb: 18.88
          activation_mb: 10.84
      quant8:
        launch_us: 372.1
        operation_us: 0.3634
        convolution_us_per_mflop: 0.02874
        depthwise_us_per_mflop: 0.3112
        matmul_us_per_mflop: 0.03718
        other_us_per_mflop: 0.2642
        weight_us_per_mb: 11.17
        activation_us_per_mb: 3.574
        reorder_us_per_mb: 27.52
        basis: fitted
        source: 10 timings from Qualcomm's ai-hub-models (b61a0090, BSD-3-Clause), on the IQ-9075
          EVK
        error: 0.107
        seen:
          types: [Add, Clip, Concat, Conv, Flatten, Gemm, GlobalAveragePool, MaxPool, Mul, ReduceMean,
            Relu, Reshape, Sigmoid, Slice, Transpose]
          mflop: 924.8
          weight_mb: 9.438
          activation_mb: 2.408
