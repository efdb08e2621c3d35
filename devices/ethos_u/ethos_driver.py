"""The `ethos-u` driver: support, cycles and the deployable file from Vela, results from LiteRT."""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from devices.base import BaseDriver
from devices.engines import Engines
from devices.ethos_u import vela
from devices.ethos_u.configuration import Chip, EthosOptions, Tactic
from devices.ethos_u.disguise import disguised
from devices.ethos_u.firmware import Firmware, firmware_of
from devices.ethos_u.read_back import check_firmware
from devices.ethos_u.support import Support, ask_vela
from devices.ethos_u.vela_schedule import VelaSchedule, schedule_of
from devices.systems.schema import DeviceSpec
from partitioner.costs.compiler import Compilation, CompiledStep
from partitioner.driver import Prepared, PrepareOptions, Refusal
from partitioner.errors import BrokenPlan, InvalidSystem
from partitioner.graph import Graph
from partitioner.lru import LruCache


class EthosUDriver(BaseDriver):
    version = vela.VERSION
    compiler = f"Vela {vela.VERSION}"
    simulated = True
    thread_safe = True
    uses_engines = True

    def __init__(self, spec: DeviceSpec) -> None:
        super().__init__(spec)
        options = self.parse_options(EthosOptions)
        try:
            self._chip = Chip(options)
        except ValueError as cause:
            raise InvalidSystem(f"options of device {self.name!r}: {cause}") from cause
        self.clock_hz = self._chip.clock_hz
        self._engines = Engines(spec.name, options.threads)
        # By the graph's identity. Holding the graph keeps that from being used again.
        self._answers: LruCache[tuple[Graph, Support]] = LruCache(4)
        self._asking = threading.Lock()

    def compiles(self, graph: Graph) -> bool:
        return graph.format == "tflite" and not graph.native.is_body and bool(graph.operations)

    def refusals(self, graph: Graph, options: PrepareOptions) -> Mapping[str, Sequence[Refusal]]:
        if not self.compiles(graph):
            why = "it is in a body" if graph.format == "tflite" else "Vela takes only TFLite models"
            return dict.fromkeys(graph.by_name, (Refusal("compiler", why, why),))
        own, said = super().refusals(graph, options), self._support(graph).refusals
        # Vela's reason goes first, since no change to the system file would get past it.
        return {**own, **{name: [rule, *own.get(name, ())] for name, rule in said.items()}}

    def prepare(self, sub_model: Graph, options: PrepareOptions) -> Prepared:
        return self._engines.prepare(sub_model)

    def operation_cycles(self, graph: Graph) -> Mapping[str, int]:
        return self._support(graph).cycles

    def compile_whole(self, graph: Graph, on_device: Collection[str]) -> Compilation:
        schedule, firmware = self._compiled(graph, on_device)
        return Compilation(schedule.steps, schedule.cycles, firmware.memory)

    def deployable(self, graph: Graph, steps: Sequence[CompiledStep]) -> bytes:
        on_npu = [name for step in steps if step.on_device for name in step.operations]
        schedule, firmware = self._compiled(graph, on_npu)
        for name in sorted(set(on_npu) - schedule.cycles.keys()):
            raise BrokenPlan(f"Vela leaves {name!r} on the CPU")
        for need in (need for need in firmware.memory if not need.fits):
            raise BrokenPlan(f"it needs {need.needed_bytes:,} bytes of {need.memory}")
        if [set(s.operations) for s in schedule.steps] != [set(s.operations) for s in steps]:
            raise BrokenPlan("Vela cuts this placement into other steps")
        check_firmware(firmware.content, graph, steps)
        return firmware.content

    def _support(self, graph: Graph) -> Support:
        with self._asking:
            known = self._answers.get(id(graph))
            return (known or self._answers.put(id(graph), (graph, ask_vela(self._chip, graph))))[1]

    def _compiled(self, graph: Graph, on_npu: Collection[str]) -> tuple[VelaSchedule, Firmware]:
        """By the fastest tactic that fits the memories, or else by the most frugal."""
        tactic, taken = self._chip.tactic, set(on_npu)
        while True:
            shown = disguised(graph, taken)
            schedule = schedule_of(shown, vela.run_vela(self._chip, tactic, shown.file))
            if left := {*schedule.refused, *schedule.astray}:
                # From the start, so that the result follows from the final placement alone.
                tactic, taken = self._chip.tactic, taken - left
                continue
            firmware = firmware_of(self._chip, graph, shown, schedule)
            if (frugal := self._more_frugal(tactic, firmware)) is None:
                return schedule, firmware
            tactic = frugal

    def _more_frugal(self, tactic: Tactic, firmware: Firmware) -> Tactic | None:
        """Vela's limit leaves out what else lies in SRAM, so it is first lowered by that."""
        over = {need.memory: need for need in firmware.memory if not need.fits}
        if tactic.optimise == "Size" or not over.keys() & {"sram", self._chip.arena}:
            return None
        if (sram := over.get("sram")) and tactic == self._chip.tactic:
            lower = min(tactic.sram_limit, sram.limit_bytes or 0) - firmware.bytes_beside_vela
            if 0 < lower < tactic.sram_limit:
                return replace(tactic, sram_limit=lower)
        return replace(tactic, optimise="Size")
