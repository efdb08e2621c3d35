"""From a provider's name in a system file to where it is on this machine, if anywhere."""

from __future__ import annotations

from dataclasses import dataclass, replace

import onnxruntime

from devices.onnxruntime.builds import build_clash
from devices.onnxruntime.dialects import SUFFIX, Dialect, short_name
from devices.onnxruntime.plugins import plugin_names, registered
from partitioner.errors import install_hint, suggest
from partitioner.exporting.stock.provider import StockProvider

_INSTALL = {"QNN": install_hint("qnn"), "WebGpu": "pip install onnxruntime-ep-webgpu"}
_QNN_HARDWARE = {"htp": "NPU", "gpu": "GPU", "cpu": "CPU"}


def provider_name(spelling: str, *, any_name: bool = False) -> str:
    """The full name of `cuda`, `CUDA` or `CUDAExecutionProvider`. Raises ValueError."""
    wanted = spelling.lower().removesuffix(SUFFIX.lower()).replace(" ", "")
    known: list[str] = [*onnxruntime.get_available_providers(), *onnxruntime.get_all_providers()]

    def among(names: list[str]) -> str | None:
        return next((name for name in names if short_name(name).lower() == wanted), None)

    if provider := among(known) or among(plugin_names()):
        return provider
    if any_name:
        return short_name(spelling) + SUFFIX
    names = map(short_name, [*known, *plugin_names()])
    raise ValueError(f"unknown provider {spelling!r}{suggest(wanted, names)}")


@dataclass(frozen=True)
class Located:
    dialect: Dialect
    # Without options, which depend on the precision that is allowed.
    place: StockProvider
    # A processor stands in for its hardware, so its times say nothing about that.
    emulated: bool = False

    @property
    def name(self) -> str:
        return self.dialect.provider

    def stock(self, relaxed: bool) -> StockProvider:
        return replace(self.place, options=self.dialect.options(relaxed))


def locate(dialect: Dialect, library: str | None = None, index: int | None = None) -> Located:
    """Raises ValueError for what is wrong wherever it runs."""
    name, short = dialect.provider, short_name(dialect.provider)
    place = StockProvider(name, needs_context=short == "QNN")
    try:
        plugin = registered(name, library)
    except ValueError as cause:
        return Located(dialect, replace(place, absent=str(cause)))
    if plugin is None:
        absent = None if name in onnxruntime.get_available_providers() else _not_installed(short)
        dialect = dialect if index is None else dialect.at_index(index)
        return Located(dialect, replace(place, absent=absent))

    kinds = [each.device.type.name for each in plugin.devices]
    wanted = _QNN_HARDWARE.get(str(dialect.qnn_backend))
    choices = [at for at, kind in enumerate(kinds) if kind == wanted] or range(len(kinds))
    if (index or 0) >= len(choices):
        found = f"only {len(choices)} device(s)" if choices else "no device"
        return Located(dialect, replace(place, absent=f"the {short} plug-in finds {found} here"))
    position = choices[index or 0]
    emulated = kinds[position] == "CPU" and (short == "WebGpu" or wanted in ("NPU", "GPU"))
    return Located(dialect, replace(place, library=plugin.library, position=position), emulated)


def _not_installed(short: str) -> str:
    if short in _INSTALL:
        return f"the {short} provider is not installed; run: {_INSTALL[short]}"
    has = ", ".join(map(short_name, onnxruntime.get_available_providers()))
    remedy = f"replace the onnxruntime package with a build that has the {short} provider"
    return f"this build of ONNX Runtime has only {has}; {build_clash() or remedy}"
