# A host and one simulated accelerator. The speeds are illustrative.
name: board
description: A board whose NPU knows five operators.
host: cpu
devices:
  - name: cpu
    driver: onnxruntime
    launch_us: 10
    options: {threads: 1}

  - name: npu
    driver: simulated
    ops: [Add, Conv, MatMul, Mul, Relu]
    performance:
      float32: {time: 0.2, energy: 0.1}
      quant8: {time: 0.1, energy: 0.05}
    launch_us: 300
    transfer_gb_s: 4
    memory_bytes: 8000000
