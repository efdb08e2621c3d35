"""Opens sessions as an application would. It runs in a child process, and imports none of ours."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnxruntime

_registered: set[str] = set()
_sessions: dict[str, Any] = {}


def _open(
    path: str, providers: Sequence[Mapping[str, Any]], config: Mapping[str, str], optimise: bool
) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    for key, value in config.items():
        options.add_session_config_entry(key, value)
    for provider in providers:
        name = provider["name"]
        if provider["library"] is None:
            options.add_provider(name, dict(provider["options"]))
            continue
        if name not in _registered:
            onnxruntime.register_execution_provider_library(name, provider["library"])
            _registered.add(name)
        devices = [each for each in onnxruntime.get_ep_devices() if each.ep_name == name]
        options.add_provider_for_devices([devices[provider["position"]]], dict(provider["options"]))
    return onnxruntime.InferenceSession(path, options, enable_fallback=False)


def assignment(
    path: str, providers: Sequence[Mapping[str, Any]], config: Mapping[str, str], optimise: bool
) -> list[tuple[str, str]]:
    recorded = {**config, "session.record_ep_graph_assignment_info": "1"}
    session = _open(path, providers, recorded, optimise)
    parts = session.get_provider_graph_assignment_info()
    return [(node.name, part.ep_name) for part in parts for node in part.get_nodes()]


def run(
    path: str,
    provider: Mapping[str, Any],
    feeds: Mapping[str, Any],
    outputs: list[str],
    closed: Sequence[str],
) -> Any:
    for each in closed:
        _sessions.pop(each, None)
    if path not in _sessions:
        _sessions[path] = _open(path, [provider], {}, True)
    return _sessions[path].run(outputs, feeds)
