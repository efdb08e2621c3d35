"""An Ethos-U device's options, which are Vela's own, and what follows from them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from devices.engines import CpuOptions
from devices.ethos_u.vela_ini import MEMORIES, Section, parse_ini, section_of
from devices.systems.included_files import STOCK_VELA_CONFIG
from devices.systems.schema import Name

Accelerator = Literal[
    "ethos-u55-32", "ethos-u55-64", "ethos-u55-128", "ethos-u55-256", "ethos-u65-256",
    "ethos-u65-512", "ethos-u85-128", "ethos-u85-256", "ethos-u85-512", "ethos-u85-1024",
    "ethos-u85-2048",
]  # fmt: skip
Bytes = Annotated[int, Field(ge=0, le=2**40)]


class EthosOptions(CpuOptions):
    accelerator_config: Accelerator
    system_config: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]+$")]
    memory_mode: Name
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
        self.options, ini = options, parse_ini(options.config)
        self._system = system = section_of(ini, "System_Config", options.system_config)
        self._mode = mode = section_of(ini, "Memory_Mode", options.memory_mode)
        self.clock_hz = float(system["core_clock"])
        ports = (str(mode[f"{area}_mem_area"]).lower() for area in ("const", "arena", "cache"))
        # The memory that each lies in.
        self.constants, self.arena, self.cache = (MEMORIES[str(system[f"{p}_port"])] for p in ports)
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
            limit = int(mode["arena_cache_size"])
        # The size of its own SRAM, if the arena is elsewhere.
        self.cache_bytes = limit if self.cache != self.arena else None
        limits = (limit, options.sram_bytes, 2 ** (32 if family == "u55" else 40))
        self.tactic = Tactic(options.optimise, min(each for each in limits if each is not None))

    def system_text(self) -> str:
        """In the form that Vela's command gives to its compiler core."""
        # The name counts: Vela takes the bus to be 8 bytes wide only if it starts with `Ethos_U55`.
        name = self.options.system_config
        sections: dict[str, Section] = {
            "architecture": {"macs": self._macs, "cores": self._cores},
            "vela": {"system_config_name": name, "memory_mode_name": "chosen"},
            f"System_Config.{name}": self._system,
            "Memory_Mode.chosen": self._mode,
        }
        return "".join(
            f"[{title}]\n" + "".join(f"{key}={value}\n" for key, value in section.items())
            for title, section in sections.items()
        )

    def options_text(self, tactic: Tactic) -> str:
        return (
            "[compiler]\nenable_db=true\noutput_format=TFLite\ncop_format=COP1\n"
            f"[scheduler]\noptimize={tactic.optimise}\narena_size_limit={tactic.sram_limit}\n"
            f"cpu_tensor_alignment={self.options.cpu_tensor_alignment}\n"
            f"tensor_allocator={self.options.tensor_allocator}\n"
        )
