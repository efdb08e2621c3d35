name: ethos-u65
description: Ethos-U65 beside a Cortex-A55. NPU cycles are Vela's; the CPU's speed is only stated.
host: cpu
devices:
  - name: cpu
    driver: simulated
    description: One Cortex-A55 core at 1.7 GHz.
    speed:
      quant8:
        source: half of the core's 16 multiply-adds a cycle, a cycle for other arithmetic, 2 GB/s
        operation_us: 2
        convolution_us_per_mflop: 37
        matmul_us_per_mflop: 37
        # No dot products here, so a quarter of that.
        depthwise_us_per_mflop: 147
        other_us_per_mflop: 588
        weight_us_per_mb: 500
        activation_us_per_mb: 500
      float32:
        source: half of the core's 4 multiply-adds a cycle, a cycle for other arithmetic, 2 GB/s
        operation_us: 2
        convolution_us_per_mflop: 147
        matmul_us_per_mflop: 147
        depthwise_us_per_mflop: 294
        other_us_per_mflop: 588
        weight_us_per_mb: 500
        activation_us_per_mb: 500

  - name: npu
    driver: ethos-u
    description: >-
      256 MACs at 1 GHz, with weights and tensors in DRAM and 384 KiB of SRAM as a cache. The launch
      and the copying, by a delegate under Linux, are stated.
    launch_us: 200
    transfer_gb_s: 2
    options:
      accelerator_config: ethos-u65-256
      system_config: Ethos_U65_High_End
      memory_mode: Dedicated_Sram_384KB
