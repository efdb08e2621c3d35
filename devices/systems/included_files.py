"""Copies a vendor's configuration into the system that names it, whose hash then covers it."""

from __future__ import annotations

from pathlib import Path

from devices.systems.schema import SystemSpec
from partitioner.documents import Error

# Vela's name for the configuration that it ships.
STOCK_VELA_CONFIG = "Arm/vela.ini"


def is_path(config: object) -> bool:
    """A configuration's own text has several lines."""
    return isinstance(config, str) and "\n" not in config and config != STOCK_VELA_CONFIG


def include_files(spec: SystemSpec, folder: Path, error: Error) -> None:
    """Only for a system that was read from a file, in this folder."""
    for device in spec.devices:
        if device.driver == "ethos-u" and is_path(config := device.options.get("config")):
            try:
                text = (folder / str(config)).read_text(encoding="utf-8-sig")
            except (OSError, ValueError) as cause:
                raise error(f"cannot read the config of device {device.name!r}: {cause}") from cause
            device.options["config"] = f"{text}\n"
