name: ethos-u55
description: >-
  Ethos-U55 beside a Cortex-M85. NPU cycles are Vela's; the CPU's int8 speed is fitted, and its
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
      256 MACs at 500 MHz, with weights and tensors in SRAM. The launch time is fitted to five
      MLPerf Tiny v1.4 times on Renesas's EK-RA8P1.
    launch_us: 27
    options:
      accelerator_config: ethos-u55-256
      system_config: Ethos_U55_High_End_Embedded
      memory_mode: Sram_Only
