"""The functions that run in worker processes. Each takes the worker's `Workbench` first."""
