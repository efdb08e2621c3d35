"""The functions that run in worker processes. Each takes the worker's `WorkerState` first."""
