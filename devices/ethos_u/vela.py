"""Calls Vela, and remembers its answers in memory and on disk."""

from __future__ import annotations

import json
import re
import tempfile
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from devices.disk_cache import DiskCache
from devices.ethos_u.configuration import Chip, Tactic
from partitioner.errors import DeviceFailed, install_hint
from partitioner.formats.tflite.tflite_writer import TfliteFile
from partitioner.isolation import CallFailed, ChildKilled, IsolatedScript

VERSION = version("ethos-u-vela")
_SCRIPT = Path(__file__).with_name("vela_script.py")
_TIMEOUT_S = 1800.0
_WARNING = re.compile(r"^Warning \(supported operators\).* ofm: '(.*)'\n((?:.+\n)*)", re.MULTILINE)
_cache = DiskCache("vela")


class VelaFailed(DeviceFailed):
    """It could not compile the model at all."""


class Pass(NamedTuple):
    """One of the hardware's operations, or one of the CPU's, in the order of Vela's schedule."""

    # The index of the operator that it came from; -1 where Vela lost track.
    operator: int
    kind: str
    output: str
    cycles: int

    @property
    def on_cpu(self) -> bool:
        return self.kind == "Passthrough"


@dataclass(frozen=True)
class VelaOutput:
    model: bytes
    passes: list[Pass]
    # By the name of its output: the lines that say why an operator stays on the CPU.
    refusals: dict[str, list[str]]


def run_vela(chip: Chip, tactic: Tactic, file: TfliteFile) -> VelaOutput:
    """Raises VelaFailed."""
    settings = chip.family, chip.system_text(), chip.options_text(tactic)
    key = json.dumps([VERSION, _SCRIPT.read_text(), *settings, file.digest])
    entry = _cache.get(key)
    if entry is None:
        entry = _cache.put(key, _compiled(file.content(), *settings))
    header, _, model = entry.partition(b"\n")
    answer = json.loads(header)
    if "failure" in answer:
        raise VelaFailed(answer["failure"])
    refusals = {name: lines.splitlines() for name, lines in _WARNING.findall(answer["log"])}
    return VelaOutput(model, [Pass(*each) for each in answer["passes"]], refusals)


def _compiled(content: bytes, family: str, system: str, options: str) -> bytes:
    """A line of JSON, then the compiled file. A child compiles once, since Vela keeps state."""
    answer: dict[str, Any]
    with tempfile.TemporaryFile() as log:
        child = IsolatedScript(_SCRIPT, log)
        try:
            answer = child.call(
                "compile_model", family, content, system, options, timeout_s=_TIMEOUT_S
            )
        except ChildKilled as cause:  # no fault of the model, and so not to be remembered
            raise DeviceFailed(f"Vela did not finish: {cause}") from cause
        except CallFailed as cause:
            answer = {"failure": str(cause)[:500]}
        finally:
            child.close()
        log.seek(0)
        answer["log"] = log.read().decode(errors="replace").replace("\r\n", "\n")
    model: bytes = answer.pop("model", b"")
    counted = sum(each[-1] for each in answer.get("passes", ()))
    if counted != answer.get("total_cycles", 0):
        raise DeviceFailed(
            f"Vela {VERSION} reports {answer['total_cycles']:,} cycles, and its operations add up "
            f"to {counted:,}; for a supported version, run: {install_hint('ethos-u')}"
        )
    return json.dumps(answer).encode() + b"\n" + model
