"""Reads Vela's configuration file.

Vela's compiler core has a parser of its own, which takes a key in another case for a missing one,
and `0,125` for 0. So it is given only values that have been checked here, plainly written.
"""

from __future__ import annotations

import configparser
import math
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from devices.systems.included_files import STOCK_VELA_CONFIG, is_path
from partitioner.errors import suggest

Section = Mapping[str, str | int | float]
# Vela's names for the memories, and a plan's.
MEMORIES = {"Sram": "sram", "Dram": "dram", "OnChipFlash": "flash", "OffChipFlash": "flash"}
_COUNTS = ("burst_length", "read_latency", "write_latency", "ports_used", "max_reads", "max_writes")
# By section and key: the names that it may hold, or the type of its number.
_KEYS: dict[str, dict[str, tuple[str, ...] | type[int | float]]] = {
    "System_Config": {
        "core_clock": float,
        **dict.fromkeys(("axi0_port", "axi1_port"), tuple(MEMORIES)),
        **{f"{memory}_clock_scale": float for memory in MEMORIES},
        **{f"{memory}_{count}": int for memory in MEMORIES for count in _COUNTS},
    },
    "Memory_Mode": {
        **{f"{area}_mem_area": ("Axi0", "Axi1") for area in ("const", "arena", "cache")},
        "arena_cache_size": int,
    },
}


def parse_ini(config: str) -> configparser.ConfigParser:
    """From Vela's name for its own file, a path, or the text. Raises ValueError."""
    ini = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=(";", "#"))
    try:
        if config == STOCK_VELA_CONFIG:
            package = find_spec("ethosu.vela")
            assert package and package.origin
            config = str(Path(package.origin).parents[1] / "config_files" / config)
        ini.read_string(
            Path(config).read_text("utf-8-sig") if is_path(config) else config, "config"
        )
    except (OSError, UnicodeDecodeError) as cause:
        raise ValueError(f"cannot read the config {config}: {cause}") from cause
    except configparser.Error as cause:
        raise ValueError(" ".join(str(cause).split())) from cause
    return ini


def section_of(ini: configparser.ConfigParser, kind: str, name: str) -> Section:
    """With what it inherits. Raises ValueError."""
    keys, place = _KEYS[kind], f"[{kind}.{name}]"
    written = _inherited(ini, kind, name)
    for key in written.keys() - {"inherit", *map(str.lower, keys)}:
        raise ValueError(f"{place} has the unknown key {key!r}{suggest(key, keys)}")
    return {
        key: _value(f"{key} in {place}", written.get(key.lower()), allowed)
        for key, allowed in keys.items()
        if key.lower() in written or key == "core_clock" or isinstance(allowed, tuple)
    }


def _inherited(ini: configparser.ConfigParser, kind: str, name: str) -> dict[str, str]:
    section: str | None = f"{kind}.{name}"
    values: dict[str, str] = {}
    seen = []
    while section:
        if section in seen:
            raise ValueError(f"[{section}] inherits from itself")
        if section not in ini:
            known = [each for each in ini.sections() if each.startswith(kind)]
            raise ValueError(f"[{section}] is not in the config{suggest(section, known)}")
        seen.append(section)
        values = {**ini[section], **values}
        section = ini[section].get("inherit")
    return values


def _value(
    place: str, text: str | None, allowed: tuple[str, ...] | type[int | float]
) -> str | float:
    if isinstance(allowed, tuple):
        if text in allowed:
            return str(text)
        wanted = f"one of {', '.join(allowed)}"
    else:
        with suppress(ValueError):
            number = allowed(text or "")
            if 0 < number < math.inf or (allowed is int and number == 0):
                return number
        wanted = "a whole number" if allowed is int else "a positive number"
    raise ValueError(
        f"{place} must be {wanted}, and is {'missing' if text is None else repr(text)}"
    )
