"""`calibrate`: from timings and a system to a system file with fitted speeds."""

from __future__ import annotations

import math
import os
import platform
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from devices import built_in_systems, load_system
from devices.registry import create_driver
from devices.systems import LOCAL_SYSTEM, DeviceSpec, SystemSpec, read_system
from devices.systems.system_files import SystemSource
from partitioner.costs.compiler import CompilesWholeModels
from partitioner.documents import read_file
from partitioner.driver import System
from partitioner.errors import InvalidInput, InvalidSystem, UserError, suggest
from partitioner.formats import DEFAULT_LIMITS, ModelLimits
from partitioner.formats.hub import is_hub_address
from partitioner.formats.loading import load_model
from partitioner.graph import Graph
from partitioner.plan.options import Progress
from partitioner.tuning.calibration import (
    CLASSES,
    MAX_ROWS,
    ClassFit,
    DeviceFit,
    ModelTiming,
    fit_device,
    sample_of,
)
from partitioner.tuning.probing_devices import DEFAULT_SECONDS, time_probes

from .files.timings_table import TimingRow, read_timings

_DIGITS = 4


@dataclass(frozen=True)
class Calibration:
    # The system file.
    document: Mapping[str, Any]
    devices: Sequence[DeviceFit]
    # What a reader should know before relying on it.
    notes: Sequence[str]

    @cached_property
    def system(self) -> System:
        return load_system(self.document)

    def to_yaml(self) -> str:
        return yaml.dump(
            self.document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100
        )

    def to_dict(self) -> dict[str, Any]:
        fits = [
            {
                "device": device.device,
                "precision": fit.precision,
                "performance_class": fit.performance_class,
                "terms": dict(fit.terms),
                "free_terms": fit.free_terms,
                "error": fit.error,
                "rows": [asdict(each) for each in fit.predictions],
            }
            for device in self.devices
            for fit in device.classes
        ]
        return {"system": self.document, "fits": fits, "notes": list(self.notes)}


class _Dumper(yaml.SafeDumper):
    """A term to a line, for editing, and a list of names on few lines."""

    def represent_sequence(self, tag: str, sequence: Any, flow_style: bool | None = None) -> Any:
        is_flat = not any(isinstance(item, dict) for item in sequence)
        return super().represent_sequence(tag, sequence, is_flat)


def calibrate(
    timings: str | os.PathLike[str] | Sequence[ModelTiming] | None,
    system: System | SystemSource = LOCAL_SYSTEM,
    device: str | None = None,
    *,
    source: str | None = None,
    relaxed: bool = False,
    seconds: float = DEFAULT_SECONDS,
    limits: ModelLimits = DEFAULT_LIMITS,
    progress: Progress | None = None,
) -> Calibration:
    """Fit one device's speed to timings: a table's path, or the rows themselves.

    With None, generated models are timed for about `seconds` on that device, or on every real one;
    `relaxed` then times them in float16 as well. `source` is where the times are from.
    """
    spec = read_system(system.document if isinstance(system, System) else system)
    if timings is None:
        rows = _measured(spec, device, relaxed, seconds, progress)
        source = source or f"generated models, timed on {platform.machine()} {platform.system()}"
    elif isinstance(timings, str | os.PathLike):
        rows = {_chosen(spec, device).name: list(_table(Path(timings), limits))}
        source = source or Path(timings).name
    else:
        rows = {_chosen(spec, device).name: list(timings)}
    document, fits = spec.model_dump(mode="json", exclude_unset=True), []
    notes: list[str] = []
    for entry, described in zip(document["devices"], spec.devices, strict=True):
        if (own := rows.get(described.name)) or (own is not None and timings is not None):
            fits.append(_fitted(described, own, limits))
            notes += _write_speeds(entry, fits[-1], source)
        elif own is not None:
            notes.append(f"{described.name} ran none of the generated models, and is as it was")
    # A plan that names a built-in system is opened on that one.
    if spec.name in (*built_in_systems(), LOCAL_SYSTEM):
        document["name"] = f"{spec.name}-calibrated"
        fitted = ", ".join(fit.device for fit in fits)
        document["description"] = f"{spec.name}, with the speed of {fitted} fitted."
    return Calibration(document, fits, notes)


def read_rows(content: bytes, table: str) -> list[TimingRow]:
    if len(rows := read_timings(content, table)) > MAX_ROWS:
        raise InvalidInput(f"{table} has {len(rows):,} timings; {MAX_ROWS} is the most")
    return rows


def models_in(table: Path) -> list[Path]:
    rows = read_rows(read_file(table, InvalidInput), str(table))
    return [table.parent / row.model for row in rows]


def _table(path: Path, limits: ModelLimits) -> Iterator[ModelTiming]:
    models: dict[str, Graph] = {}
    for row in read_rows(read_file(path, InvalidInput), str(path)):
        try:
            if row.model not in models:
                models[row.model] = load_model(
                    row.model if is_hub_address(row.model) else path.parent / row.model,
                    limits=limits,
                )
        except UserError as cause:
            raise type(cause)(f"{path}, line {row.line}: {cause}") from cause
        place = f"{path}, line {row.line}"
        yield ModelTiming(models[row.model], row.ms, row.precision, row.shapes, place)


def _chosen(spec: SystemSpec, device: str | None) -> DeviceSpec:
    named = {each.name: each for each in spec.devices}
    if device is None and len(named) > 1:
        raise InvalidInput(f"say which device the times are of: {', '.join(named)}")
    if device is not None and device not in named:
        raise InvalidSystem(
            f"system {spec.name!r} has no device {device!r}{suggest(device, named)}"
        )
    return named[device or spec.host]


def _measured(
    spec: SystemSpec, device: str | None, relaxed: bool, seconds: float, progress: Progress | None
) -> Mapping[str, list[ModelTiming]]:
    if not 0 < seconds < math.inf:
        raise InvalidInput(f"the seconds to measure for must be above 0: {seconds}")
    drivers = map(create_driver, spec.devices if device is None else [_chosen(spec, device)])
    if not (real := [driver for driver in drivers if not driver.simulated]):
        subject = device or f"every device of {spec.name}"
        raise InvalidInput(f"{subject} is simulated, so it cannot be timed here; give its timings")
    return time_probes(real, relaxed, seconds, progress)


def _fitted(device: DeviceSpec, timings: Sequence[ModelTiming], limits: ModelLimits) -> DeviceFit:
    compiler = None
    # Any other driver need not be installed.
    if device.driver == "ethos-u":
        driver: object = create_driver(device)
        compiler = driver if isinstance(driver, CompilesWholeModels) else None
    stated = {
        kind: {"launch_us": device.launch_us} | terms.model_dump(exclude_none=True)
        for kind, terms in device.speed or ()
        if terms
    }
    samples = [sample_of(timing, compiler, limits) for timing in timings]
    return fit_device(device.name, samples, stated, device.transfer_gb_s)


def _write_speeds(entry: dict[str, Any], fit: DeviceFit, source: str | None) -> Iterator[str]:
    """Into the device's entry in the system file. Gives the notes."""
    earlier = {kind: terms for kind, terms in (entry.get("speed") or {}).items() if terms}
    speeds = {each.performance_class: _speed(each, source) for each in fit.classes}
    if entry.get("performance") is None and not earlier:
        # It took every class at the host's speed, and goes on taking those that were not timed.
        entry["performance"] = {
            kind: {"time": 1.0, "energy": 1.0} for kind in ("float32", "quant8")
        }
    entry["speed"] = earlier | speeds
    name = fit.device
    overrides = entry.get("op_performance") or {}
    if dropped := [kind for kind, own in overrides.items() if own.pop("time", None) is not None]:
        yield f"The timings cover {', '.join(dropped)}, so their times in `op_performance` are gone"
    if fit.transfer_gb_s:
        yield (
            f"The times are too short for a link of {entry['transfer_gb_s']:g} GB/s to {name}, so "
            f"it is now {fit.transfer_gb_s:g}"
        )
        entry["transfer_gb_s"] = fit.transfer_gb_s
    for each in fit.classes:
        yield from _caveats(name, each)
        if each.like == "stated" and earlier[each.performance_class].get("basis") == "fitted":
            yield f"The {each.precision} error is understated if the earlier fit saw these models"
    # Without a speed of its own, float16 goes by float32's.
    covered = {*speeds, "relaxed"} if "float32" in speeds else set(speeds)
    for precision, kind in CLASSES.items():
        if kind in earlier.keys() - speeds.keys():
            yield f"No {precision} was timed, so {name} keeps its earlier speed for that"
        elif kind not in covered and (entry.get("performance") or {}).get(kind):
            yield f"No {precision} was timed, so {name} has no fitted speed for that"


def _caveats(device: str, fit: ClassFit) -> Iterator[str]:
    if fit.free_terms < len(fit.terms):
        like = {None: "assumed", "stated": "those of its earlier speed"}.get(
            fit.like, f"those of the {fit.like} fit"
        )
        yield (
            f"{len(fit.predictions)} {fit.precision} timing(s) of {device} are too few for all "
            f"{len(fit.terms)} terms, so {fit.free_terms} were fitted; the other proportions "
            f"are {like}"
        )
    if fit.error is None:
        yield f"One model cannot be left out, so the {fit.precision} fit's error is unknown"


def _speed(fit: ClassFit, source: str | None) -> dict[str, Any]:
    def short(value: float) -> float:
        return float(f"{value:.{_DIGITS}g}")

    count = len(fit.predictions)
    seen = {k: v if k == "types" else short(v) for k, v in asdict(fit.seen).items()}
    return {
        **{term: short(value) for term, value in fit.terms.items()},
        "basis": "fitted",
        "source": f"{count} timing{'s' * (count > 1)}" + (f" from {source}" if source else ""),
        **({} if fit.error is None else {"error": round(fit.error, 3)}),
        "seen": seen,
    }
