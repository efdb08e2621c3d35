name: acme-board
host: cpu
devices:
  - name: cpu
    driver: onnxruntime
    launch_us: 10

  - name: chip
    driver: acme
    # A vendor operation goes only to a device that names it.
    ops: [Add, MatMul, Relu, "acme:SoftClip"]
    launch_us: 20
    options: {max_elements: 65536}
