name: snapdragon-8-gen-3
description: Snapdragon 8 Gen 3. What the NPU takes is Qualcomm's compiler's answer, and its
  speed is fitted. The CPU's speed is stated.
host: cpu
devices:
  - name: cpu
    driver: simulated
    description: Four large cores, through ONNX Runtime. Its speed is an assumption.
    speed:
      float32:
        operation_us: 2
        convolution_us_per_mflop: 8
        depthwise_us_per_mflop: 32
        matmul_us_per_mflop: 8
        other_us_per_mflop: 32
        weight_us_per_mb: 40
        activation_us_per_mb: 20
        reorder_us_per_mb: 80
        source: an assumed 125 GFLOP/s, never measured
      quant8:
        operation_us: 2
        convolution_us_per_mflop: 3.2
        depthwise_us_per_mflop: 12.8
        matmul_us_per_mflop: 3.2
        other_us_per_mflop: 32
        weight_us_per_mb: 40
        activation_us_per_mb: 20
        reorder_us_per_mb: 80
        source: an assumed 2.5 times its float32 arithmetic, never measured
    launch_us: 10

  - name: npu
    driver: qnn
    description: The Hexagon NPU (HTP). The transfer rate and the energy ratios are stated.
    options:
      soc_model: 57
      htp_arch: 75
    transfer_gb_s: 25
    performance:
      relaxed:
        energy: 0.05
      quant8:
        energy: 0.05
    speed:
      relaxed:
        launch_us: 304.5
        operation_us: 0.6867
        convolution_us_per_mflop: 0.02288
        depthwise_us_per_mflop: 0.2703
        matmul_us_per_mflop: 0.0349
        other_us_per_mflop: 0.2386
        weight_us_per_mb: 17.18
        activation_us_per_mb: 2.829
        reorder_us_per_mb: 20.13
        basis: fitted
        source: 16 timings from Qualcomm's ai-hub-models (b61a0090, BSD-3-Clause), on the Galaxy
          S24
        error: 0.074
        seen:
          types: [Add, Clip, Concat, Conv, Expand, Flatten, Gather, Gelu, Gemm, GlobalAveragePool,
            HardSigmoid, HardSwish, LayerNormalization, MatMul, MaxPool, Mul, ReduceMean, Relu,
            Reshape, Sigmoid, Slice, Softmax, Squeeze, Transpose, Unsqueeze]
          mflop: 929.6
          weight_mb: 18.88
          activation_mb: 10.84
      quant8:
        launch_us: 182.2
        operation_us: 0.4769
        convolution_us_per_mflop: 0.01147
        depthwise_us_per_mflop: 0.1355
        matmul_us_per_mflop: 0.01749
        other_us_per_mflop: 0.1196
        weight_us_per_mb: 11.33
        activation_us_per_mb: 3.005
        reorder_us_per_mb: 21.37
        basis: fitted
        source: 10 timings from Qualcomm's ai-hub-models (b61a0090, BSD-3-Clause), on the Galaxy
          S24
        error: 0.042
        seen:
          types: [Add, Clip, Concat, Conv, Flatten, Gemm, GlobalAveragePool, MaxPool, Mul, ReduceMean,
            Relu, Reshape, Sigmoid, Slice, Transpose]
          mflop: 924.8
          weight_mb: 9.438
          activation_mb: 2.408
