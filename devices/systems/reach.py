"""Which devices only compute on this machine, so that a stranger's system file may name them."""

from __future__ import annotations

from devices.systems.included_files import is_path
from devices.systems.schema import DeviceSpec

_VELA_OPTIONS = frozenset(
    {"accelerator_config", "system_config", "memory_mode", "config", "optimise", "arena_cache_size"}
    | {"tensor_allocator", "cpu_tensor_alignment", "sram_bytes", "flash_bytes", "dram_bytes"}
)
# By driver: the options, besides `threads`, that load no library and name no file or machine.
# Listed one by one, so that one that is added later is refused until it is known to be safe.
SELF_CONTAINED_DRIVERS = {
    "onnxruntime": frozenset[str](),
    "simulated": frozenset[str](),
    "litert": frozenset({"xnnpack"}),
    "ethos-u": _VELA_OPTIONS,
    "qnn": frozenset({"soc_model", "htp_arch", "htp_performance_mode", "vtcm_mb"}),
}
# They stand for hardware that is not here.
SIMULATING_DRIVERS = ("simulated", "ethos-u", "qnn")


def far_reaching_options(device: DeviceSpec) -> list[str]:
    allowed = {"threads", *SELF_CONTAINED_DRIVERS.get(device.driver, ())}
    if is_path(device.options.get("config")):
        allowed.discard("config")
    return sorted(device.options.keys() - allowed)
