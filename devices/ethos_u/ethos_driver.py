"""The `ethos-u` driver: support, cycles and the deployable file from Vela, results from LiteRT."""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping, Sequence

from devices.base import BaseDriver
from devices.engines import Engines
from devices.ethos_u import vela
from devices.ethos_u.compiling_whole import compiled_whole
from devices.ethos_u.configuration import Chip, EthosOptions
from devices.ethos_u.read_back import check_firmware
from devices.ethos_u.support import Support, ask_vela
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
        self.clock_hz, self.cache_bytes = self._chip.clock_hz, self._chip.cache_bytes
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
        whole = compiled_whole(self._chip, graph, set(on_device))
        return Compilation(whole.schedule.steps, whole.schedule.cycles, whole.firmware.memory)

    def deployable(self, graph: Graph, steps: Sequence[CompiledStep]) -> bytes:
        on_npu = {name for step in steps if step.on_device for name in step.operations}
        whole = compiled_whole(self._chip, graph, on_npu)
        for name in sorted(on_npu - whole.schedule.cycles.keys()):
            raise BrokenPlan(f"Vela leaves {name!r} on the CPU")
        for need in (need for need in whole.firmware.memory if not need.fits):
            raise BrokenPlan(f"it needs {need.needed_bytes:,} bytes of {need.memory}")
        if [set(s.operations) for s in whole.schedule.steps] != [set(s.operations) for s in steps]:
            raise BrokenPlan("Vela cuts this placement into other steps")
        check_firmware(whole.firmware.content, graph, steps)
        return whole.firmware.content

    def _support(self, graph: Graph) -> Support:
        with self._asking:
            known = self._answers.get(id(graph))
            return (known or self._answers.put(id(graph), (graph, ask_vela(self._chip, graph))))[1]
