"""The worker processes, in which models are loaded, planned and run."""
