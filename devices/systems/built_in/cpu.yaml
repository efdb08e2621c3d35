name: cpu
description: The host alone, through ONNX Runtime.
host: cpu
devices:
  - name: cpu
    driver: onnxruntime
    launch_us: 10
