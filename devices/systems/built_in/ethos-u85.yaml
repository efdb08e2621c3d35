name: ethos-u85
description: >-
  Ethos-U85 beside a Cortex-M85. NPU cycles are Vela's; the CPU's int8 speed is fitted, and its
  float speed stated.
host: cpu
devices:
  - name: cpu
    driver: simulated
    description: A Cortex-M85 at 500 MHz.
    speed:
      quant8:
        basis: fitted
        source: >-
          convolutions and matrix products to four MLPerf Tiny v1.2 times on Renesas's EK-RA8D1;
          the other terms are stated
        error: 0.38
        convolution_us_per_mflop: 250
        matmul_us_per_mflop: 250
        depthwise_us_per_mflop: 3707
        # Stated: 1,000 cycles an operation, two a unit of arithmetic, and one a byte.
        operation_us: 2
        other_us_per_mflop: 4000
        weight_us_per_mb: 2000
        activation_us_per_mb: 2000
      float32:
        source: two cycles a unit of arithmetic, and one a byte
        operation_us: 2
        convolution_us_per_mflop: 4000
        matmul_us_per_mflop: 4000
        depthwise_us_per_mflop: 4000
        other_us_per_mflop: 4000
        weight_us_per_mb: 2000
        activation_us_per_mb: 2000

  - name: npu
    driver: ethos-u
    description: >-
      256 MACs at 500 MHz, with weights and tensors in DRAM and 384 KiB of SRAM as a cache. The
      launch time is stated, as that of ethos-u55.
    launch_us: 27
    options:
      accelerator_config: ethos-u85-256
      system_config: Ethos_U85_SYS_DRAM_Low
      memory_mode: Dedicated_Sram_384KB
