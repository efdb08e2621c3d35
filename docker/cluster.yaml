name: cluster
description: The host, and the compose file's Dask worker as a device. Its speeds are illustrative.
host: cpu
devices:
  - name: cpu
    driver: onnxruntime
    launch_us: 10

  - name: board
    driver: dask
    options: {scheduler: "tcp://scheduler:8786", worker: board}
    performance:
      float32: {time: 0.5, energy: 1}
    launch_us: 2000
    transfer_gb_s: 0.5
