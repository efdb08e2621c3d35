"""Compiles a model whole, until Vela gives a sound file for as much of a placement as it can."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from devices.ethos_u.configuration import Chip, Tactic
from devices.ethos_u.disguise import disguised, without_names
from devices.ethos_u.firmware import Firmware, firmware_of
from devices.ethos_u.read_back import check_firmware
from devices.ethos_u.vela import VelaFailed, run_vela
from devices.ethos_u.vela_schedule import VelaSchedule, schedule_of
from partitioner.errors import BrokenPlan, InvalidModel
from partitioner.graph import Graph


@dataclass(frozen=True)
class WholeModel:
    schedule: VelaSchedule
    firmware: Firmware
    # By operation that was wanted on the NPU: why Vela fails with it there.
    failures: dict[str, str]


def compiled_whole(chip: Chip, graph: Graph, on_npu: Collection[str]) -> WholeModel:
    """By the fastest tactic that fits the memories, or else by the most frugal.

    After any change of placement it starts again, so the file follows from the final one alone.
    """
    tactic, failures = chip.tactic, {}
    names = [op.name for op in graph.operations if op.name in on_npu]

    def attempt(taken: Sequence[str]) -> tuple[VelaSchedule, Firmware | None]:
        shown = disguised(graph, set(taken))
        schedule = schedule_of(shown, run_vela(chip, tactic, shown.file))
        if schedule.refused or schedule.astray:
            return schedule, None
        firmware = firmware_of(chip, graph, shown, schedule)
        try:
            check_firmware(firmware.content, graph, schedule.steps)
        except BrokenPlan as cause:
            raise VelaFailed(f"the file would be wrong: {cause}") from cause
        return schedule, firmware

    while True:
        try:
            schedule, firmware = attempt(names)
        except VelaFailed as failure:
            culprit, cause = first_to_fail(names, attempt, failure)
            failures[culprit], left = cause, {culprit}
        else:
            if firmware and (frugal := _more_frugal(chip, tactic, firmware)):
                tactic = frugal
                continue
            if firmware:
                return WholeModel(schedule, firmware, failures)
            left = {*schedule.refused, *schedule.astray}
        tactic, names = chip.tactic, [name for name in names if name not in left]


def first_to_fail(
    names: Sequence[str], attempt: Callable[[Sequence[str]], object], failure: VelaFailed
) -> tuple[str, str]:
    """The end of the shortest prefix that fails, and why. So a pair that fails is parted too."""
    try:
        attempt([])
    except VelaFailed as cause:
        raise InvalidModel(
            f"Vela fails on this model and configuration even with nothing on the NPU: {cause}"
        ) from cause
    passing, failing = 0, len(names)
    while failing - passing > 1:
        middle = (passing + failing) // 2
        try:
            attempt(names[:middle])
            passing = middle
        except VelaFailed as cause:
            failing, failure = middle, cause
    return names[failing - 1], without_names(str(failure))


def _more_frugal(chip: Chip, tactic: Tactic, firmware: Firmware) -> Tactic | None:
    """Vela's limit leaves out what else lies in SRAM, so it is first lowered by that."""
    over = {need.memory for need in firmware.memory if not need.fits}
    if tactic.optimise == "Size" or over.isdisjoint({"sram", chip.arena}):
        return None
    lower = tactic.sram_limit - firmware.bytes_beside_vela
    if "sram" in over and tactic == chip.tactic and 0 < lower < tactic.sram_limit:
        return replace(tactic, sram_limit=lower)
    return replace(tactic, optimise="Size")
