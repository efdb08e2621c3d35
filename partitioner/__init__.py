"""Split a neural network across devices, and run the plan."""

import os

# Both runtimes report usage unless told otherwise before their first import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")

from partitioner.formats.loading import load_model
from partitioner.planning.plan import Plan, load_plan
from partitioner.planning.planner import plan_model

__all__ = ["Plan", "load_model", "load_plan", "plan_model"]
