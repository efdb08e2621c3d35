"""The `simulated` driver."""
