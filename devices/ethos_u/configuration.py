"""An Ethos-U device's options, which are Vela's own, and what follows from them."""

from __future__ import annotations

import configparser
import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from devices.engines import CpuOptions
from devices.systems.included_files import STOCK_VELA_CONFIG, is_path
from partitioner.errors import suggest

Accelerator = Literal[
    "ethos-u55-32", "ethos-u55-64", "ethos-u55-128", "ethos-u55-256", "ethos-u65-256",
    "ethos-u65-512", "ethos-u85-128", "ethos-u85-256", "ethos-u85-512", "ethos-u85-1024",
    "ethos-u85-2048",
]  # fmt: skip
Bytes = Annotated[int, Field(ge=0, le=2**40)]
_PORTS = ("Axi0", "Axi1")
_MEMORIES = {"Sram": "sram", "Dram": "dram", "OnChipFlash": "flash", "OffChipFlash": "flash"}


class EthosOptions(CpuOptions):
    accelerator_config: Accelerator
    system_config: Annotated[str, Field(pattern=r"^[\w.-]+$")]
    memory_mode: Annotated[str, Field(pattern=r"^[\w.-]+$")]
    # Vela's own file, the path of another, or the text of one.
    config: str = STOCK_VELA_CONFIG
    optimise: Literal["Performance", "Size"] = "Performance"
    arena_cache_size: Bytes | None = None
    tensor_allocator: Literal["HillClimb", "LinearAlloc"] = "HillClimb"
    cpu_tensor_alignment: Literal[16, 32, 64, 128, 256] = 16
    # What the board has for the model. These are not Vela's.
    sram_bytes: Bytes | None = None
    flash_bytes: Bytes | None = None
    dram_bytes: Bytes | None = None


@dataclass(frozen=True)
class Tactic:
    """What Vela is told about memory for one compilation."""

    optimise: str
    # The SRAM that it may fill: its cache if it has one of its own, and otherwise the arena.
    sram_limit: int


class Chip:
    def __init__(self, options: EthosOptions) -> None:
        """Raises ValueError if the configuration is wrong."""
        self.options, self._text = options, _text_of(options.config)
        self._ini = configparser.ConfigParser(interpolation=None)
        try:
            self._ini.read_string(self._text, "config")
        except configparser.Error as cause:
            raise ValueError(" ".join(str(cause).split())) from cause
        system = self._section("System_Config", options.system_config)
        mode = self._section("Memory_Mode", options.memory_mode)
        self.clock_hz = _number(system, "core_clock", float)
        ports = (_choice(mode, f"{area}_mem_area", _PORTS) for area in ("const", "arena", "cache"))
        # The memory that each lies in.
        self.constants, self.arena, self.cache = (
            _MEMORIES[_choice(system, f"{port.lower()}_port", _MEMORIES)] for port in ports
        )
        if self.cache != "sram" or self.arena == "flash":
            raise ValueError(
                "the memory mode must keep its cache in Sram, and its arena not in flash"
            )
        _, family, macs = options.accelerator_config.split("-")
        # The U65-512 is two cores of 256.
        self.family, self._cores = (
            f"Ethos{family.upper()}",
            2 if (family, macs) == ("u65", "512") else 1,
        )
        self._macs = int(macs) // self._cores
        limit = options.arena_cache_size
        if limit is None and "arena_cache_size" in mode:
            limit = int(_number(mode, "arena_cache_size", int))
        limits = (limit, options.sram_bytes, 2 ** (32 if family == "u55" else 40))
        self.tactic = Tactic(options.optimise, min(each for each in limits if each is not None))

    def system_text(self) -> str:
        """In the form that Vela's command gives to its compiler core."""
        options = self.options
        return (
            f"[architecture]\nmacs={self._macs}\ncores={self._cores}\n[vela]\n"
            f"system_config_name={options.system_config}\nmemory_mode_name={options.memory_mode}\n"
            f"{self._text}\n"
        )

    def options_text(self, tactic: Tactic) -> str:
        return (
            "[compiler]\nenable_db=true\noutput_format=TFLite\ncop_format=COP1\n"
            f"[scheduler]\noptimize={tactic.optimise}\narena_size_limit={tactic.sram_limit}\n"
            f"cpu_tensor_alignment={self.options.cpu_tensor_alignment}\n"
            f"tensor_allocator={self.options.tensor_allocator}\n"
        )

    def _section(self, kind: str, name: str) -> dict[str, str]:
        """With what it inherits."""
        section: str | None = f"{kind}.{name}"
        values: dict[str, str] = {}
        seen = []
        while section:
            if section in seen or section not in self._ini:
                known = [each for each in self._ini.sections() if each.startswith(kind)]
                fault = "inherits from itself" if section in seen else "is not in the config"
                raise ValueError(f"[{section}] {fault}{suggest(section, known)}")
            seen.append(section)
            values = {**self._ini[section], **values}
            section = self._ini[section].get("inherit")
        return values


def _text_of(config: str) -> str:
    if not is_path(config) and config != STOCK_VELA_CONFIG:
        return config
    path = Path(config)
    if config == STOCK_VELA_CONFIG:
        package = find_spec("ethosu.vela")
        assert package and package.origin
        path = Path(package.origin).parents[1] / "config_files" / config
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as cause:
        raise ValueError(f"cannot read the config {config}: {cause}") from cause


def _choice(section: dict[str, str], key: str, allowed: Collection[str]) -> str:
    if section.get(key) not in allowed:
        raise ValueError(f"the config must give {key} as one of {', '.join(allowed)}")
    return section[key]


def _number(section: dict[str, str], key: str, kind: type[int | float]) -> float:
    with suppress(KeyError, ValueError):
        if 0 < (number := kind(section[key])) < math.inf or (kind is int and number == 0):
            return number
    raise ValueError(f"the config must give {key} as a positive number, not {section.get(key)!r}")
