"""The systems on offer, and what a client's own system may hold."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from devices.systems import (
    DEFAULT_SYSTEM,
    SELF_CONTAINED_DRIVERS,
    SIMULATING_DRIVERS,
    DeviceSpec,
    SystemKind,
    SystemSpec,
    build_system,
    built_in_specs,
    chip_format,
    far_reaching_options,
    float16_devices,
    install_command,
    read_system,
    system_kind,
)
from partitioner.documents import digest_of
from partitioner.errors import suggest
from partitioner.plan import Record

from ..errors import InvalidSystem

if TYPE_CHECKING:
    from .store import Store

MAX_THREADS = 16
# Listed one by one, so that a field or a driver added later is refused until known to be safe.
_HARMLESS_FIELDS = frozenset(
    {"name", "driver", "description", "ops", "constraints", "performance", "op_performance"}
    | {
        "launch_us",
        "transfer_gb_s",
        "memory_bytes",
        "capacity_bytes",
        "max_steps",
        "fail",
        "options",
        "speed",
    }
)

Source = Literal["operator", "built-in", "uploaded"]


class SystemInfo(Record):
    name: str
    source: Source
    default: bool
    description: str
    host: str
    devices: list[str]
    simulated: list[str]
    kind: SystemKind = Field(
        description="A `chip` is a real one, which its vendor's compiler speaks for. An "
        "`illustrative` system has speeds that were made up to show the planner at work."
    )
    format: str | None = Field(description="All that a chip's NPU takes: `onnx` or `tflite`.")
    needs_relaxed: list[str] = Field(description="Devices that take float32 only under `relaxed`.")
    install: str | None = Field(description="The command that adds an extra which it lacks here.")


def digest(spec: SystemSpec) -> str:
    return digest_of(spec, InvalidSystem)


def document_of(spec: SystemSpec) -> dict[str, Any]:
    try:
        document = spec.model_dump(mode="json", exclude_unset=True)
        json.dumps(document, allow_nan=False, ensure_ascii=False).encode()
    except ValueError as cause:
        raise InvalidSystem(
            f"the system holds a value that JSON cannot express: {cause}"
        ) from cause
    return document


def read_clients_system(source: bytes | Mapping[str, Any]) -> SystemSpec:
    """Never a string, which `read_system` would take as a path."""
    spec = read_system(source)
    check_harmless(spec)
    return spec


def check_harmless(spec: SystemSpec) -> None:
    for device in spec.devices:
        if fault := _fault(device, device.name == spec.host):
            raise InvalidSystem(
                f"device {device.name!r} {fault}. A client's system may hold only simulated, "
                "ethos-u or qnn devices and the plain CPU host; the operator offers others with "
                "`hetplan serve --system FILE`"
            )


def _fault(device: DeviceSpec, is_host: bool) -> str | None:
    if device.driver not in (SELF_CONTAINED_DRIVERS if is_host else SIMULATING_DRIVERS):
        return f"has the driver {device.driver!r}"
    if fields := device.model_fields_set - _HARMLESS_FIELDS:
        return f"has the field {min(fields)!r}"
    if options := far_reaching_options(device):
        for_qnn = ", ".join(map(repr, sorted(SELF_CONTAINED_DRIVERS["qnn"])))
        allowed = {
            "ethos-u": "it may name no file",
            "qnn": f"only {for_qnn} are allowed",
        }.get(device.driver, "only 'threads' is allowed")
        return f"has the option {options[0]!r}, and {allowed}"
    threads = device.options.get("threads")
    if threads is not None and not (type(threads) is int and 0 <= threads <= MAX_THREADS):
        return f"must have from 0 to {MAX_THREADS} threads, not {threads!r:.40}"
    return None


class Catalogue:
    def __init__(self, configured: Sequence[str], store: Store) -> None:
        self._store = store
        self._fixed: dict[str, tuple[Source, SystemSpec]] = {}
        # Only its driver knows that a provider is emulated here, or absent.
        self._simulated: dict[str, list[str]] = {}
        for spec in map(read_system, configured):
            if spec.name in self._fixed:
                raise InvalidSystem(f"two of the systems given are named {spec.name!r}")
            # Built now, so that a wrong driver or option stops the start, not a request.
            self._simulated[spec.name] = build_system(spec).simulated
            self._fixed[spec.name] = ("operator", spec)
        self.default = next(iter(self._fixed), DEFAULT_SYSTEM)
        self.trusted = [digest(spec) for _, spec in self._fixed.values()]
        self.configured = self._fixed[self.default][1] if configured else None
        for spec in built_in_specs():
            with suppress(InvalidSystem):
                check_harmless(spec)
                self._fixed.setdefault(spec.name, ("built-in", spec))

    def is_fixed(self, name: str) -> bool:
        return name in self._fixed

    def find(self, name: str) -> dict[str, Any] | None:
        if name in self._fixed:
            return document_of(self._fixed[name][1])
        record = self._store.find("systems", name)
        return None if record is None else json.loads(record)

    def unknown(self, name: str) -> str:
        known = [info.name for info in self.page(1000, None)[0]]
        return f"no system named {name!r:.100} is on offer{suggest(name, known)}"

    def page(self, limit: int, before: int | None) -> tuple[list[SystemInfo], int | None]:
        """The fixed systems come first, and a negative cursor counts those already given."""
        given = 0 if before is None else -before if before < 0 else len(self._fixed)
        fixed = [self.info(spec, source) for source, spec in self._fixed.values()][given:]
        if len(fixed) >= limit:
            more = len(fixed) > limit or self._store.page("systems", 1, None)[0]
            return fixed[:limit], -(given + limit) if more else None
        start = before if before is not None and before >= 0 else None
        records, following = self._store.page("systems", limit - len(fixed), start)
        specs = map(SystemSpec.model_validate_json, records)
        return fixed + [self.info(s) for s in specs if s.name not in self._fixed], following

    def info(self, spec: SystemSpec, source: Source = "uploaded") -> SystemInfo:
        stated = [device.name for device in spec.devices if device.driver in SIMULATING_DRIVERS]
        return SystemInfo(
            name=spec.name,
            source=source,
            default=spec.name == self.default,
            description=spec.description,
            host=spec.host,
            devices=[device.name for device in spec.devices],
            simulated=self._simulated[spec.name] if source == "operator" else stated,
            kind=system_kind(spec),
            format=chip_format(spec),
            needs_relaxed=float16_devices(spec),
            install=install_command(spec),
        )
