name: usb-stick
description: A fast accelerator with few operators behind a slow link. Speeds are illustrative.
host: cpu
devices:
  - name: cpu
    driver: onnxruntime
    launch_us: 10

  - name: stick
    driver: simulated
    description: Its operator list is illustrative too.
    launch_us: 500
    transfer_gb_s: 0.4
    memory_bytes: 500000000
    performance:
      float32: {time: 0.08, energy: 0.05}
      relaxed: {time: 0.05, energy: 0.03}
      quant8: {time: 0.08, energy: 0.05}
    ops: [Add, AveragePool, Concat, Conv, Gemm, MatMul, MaxPool, Mul, Relu, Reshape]
