"""The objectives under which steps run one after another: `latency` and `energy`."""
