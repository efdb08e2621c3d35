"""Finds and registers plug-in providers, which ONNX Runtime knows nothing of until it is told."""

from __future__ import annotations

import os
import pkgutil
import re
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

import onnxruntime

from partitioner.formats.onnx.passes.evaluation import runtime_message

# The names that ONNX Runtime's packaging guide gives plug-ins, and Qualcomm's own.
_PACKAGE = re.compile(r"(\w+_)?onnxruntime_ep_\w+|onnxruntime_qnn")

_registering = threading.Lock()
# By provider. A plug-in that finds no hardware is not among the runtime's devices.
_libraries: dict[str, str] = {}


@dataclass(frozen=True)
class Plugin:
    library: str
    # Accelerators before processors, as the runtime lists them.
    devices: Sequence[Any]


@cache
def installed_plugins() -> Mapping[str, str]:
    """Each one's library, by the provider's name."""
    found: dict[str, str] = {}
    for name in sorted(each.name for each in pkgutil.iter_modules()):
        if _PACKAGE.fullmatch(name):
            try:
                package = import_module(name)
                found |= dict.fromkeys(package.get_ep_names(), package.get_library_path())
            except Exception:  # one broken package must not hide the others
                continue
    return found


def plugin_names() -> list[str]:
    """With those that the application has registered itself."""
    devices = onnxruntime.get_ep_devices()
    return list(dict.fromkeys([*installed_plugins(), *(d.ep_name for d in devices if _file(d))]))


def registered(provider: str, library: str | None = None) -> Plugin | None:
    """None unless it is a plug-in. Raises ValueError if its library cannot be used."""
    with _registering:
        loaded = next(filter(None, map(_file, _devices(provider))), _libraries.get(provider))
        wanted = library or loaded or installed_plugins().get(provider)
        if wanted is None:
            return None
        if not os.path.isfile(wanted):
            raise ValueError(f"there is no file {wanted}")
        if loaded and not os.path.samefile(loaded, wanted):
            raise ValueError(f"this process already has that provider from {loaded}")
        if not loaded:
            _register(provider, os.path.abspath(wanted))
        return Plugin(os.path.abspath(wanted), _devices(provider))


def _register(provider: str, library: str) -> None:
    before = Counter(each.ep_name for each in onnxruntime.get_ep_devices())
    try:
        onnxruntime.register_execution_provider_library(provider, library)
    except Exception as error:  # the runtime's errors have no common base
        raise ValueError(f"{library} cannot be loaded: {runtime_message(error)}") from error
    offered = Counter(each.ep_name for each in onnxruntime.get_ep_devices()) - before
    if offered and provider not in offered:
        onnxruntime.unregister_execution_provider_library(provider)
        raise ValueError(f"{library} holds {min(offered)}, not {provider}")
    _libraries[provider] = library


def _devices(provider: str) -> list[Any]:
    return [each for each in onnxruntime.get_ep_devices() if each.ep_name == provider]


def _file(device: Any) -> str | None:
    """Older runtimes do not say."""
    path: str | None = device.ep_metadata.get("library_path")
    return path
