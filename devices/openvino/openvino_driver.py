"""The `openvino` driver."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import openvino

from devices.base import GUESSED_ACCELERATOR, BaseDriver
from devices.engines import CpuOptions, refused_unless
from devices.hardware_limits import needing_dynamic_shapes
from devices.openvino.element_types import dtype_refusals
from devices.openvino.guards import guarded
from devices.openvino.infer_request import BoundStep, OpenVinoPrepared, openvino_message
from devices.openvino.supported import unproven, with_folded_weights_as_inputs
from devices.probing import Prober
from devices.systems.schema import DeviceSpec
from partitioner.costs.roofline import host_time_us
from partitioner.driver import Prepared, PrepareOptions, Value
from partitioner.errors import DeviceFailed, HetplanError, InvalidSystem, suggest
from partitioner.formats.onnx.writer import write_whole_onnx
from partitioner.graph import Graph
from partitioner.runtime.devices.profiling import scaled_to

_INTEGER_KERNELS = "LP_TRANSFORMS_MODE"


class OpenVinoOptions(CpuOptions):
    device: str = "CPU"
    # The user's word that every int64 value fits in 32 bits, as token ids do.
    int64_fits_32_bits: bool = False
    properties: dict[str, str | bool | int] = {}


@cache
def _core() -> Any:
    return openvino.Core()


class OpenVinoDriver(BaseDriver):
    version = openvino.__version__.partition("-")[0]
    thread_safe = True

    def __init__(self, spec: DeviceSpec) -> None:
        super().__init__(spec)
        self._options = self.parse_options(OpenVinoOptions)
        self._device = self._options.device.upper()
        self._check_options()
        self._precisions = _core().get_property(self._device, "OPTIMIZATION_CAPABILITIES")
        self._prober = Prober(self._query, lambda error: f"OpenVINO: {openvino_message(error)}")

    @classmethod
    def discover(cls) -> Sequence[Mapping[str, Any]]:
        return [
            {
                "name": f"openvino-{device.lower()}",
                "description": f"{_core().get_property(device, 'FULL_DEVICE_NAME').strip()}, "
                "through OpenVINO.",
                "options": {"device": device},
                **({"launch_us": 20} if device == "CPU" else GUESSED_ACCELERATOR),
            }
            for device in _core().available_devices
        ]

    def unsupported(self, graph: Graph, options: PrepareOptions) -> Mapping[str, str]:
        if refused := refused_unless("onnx", graph, "OpenVINO"):
            return refused
        if "FP32" not in self._precisions and not options.relaxed:
            reason = f"OpenVINO's {self._device} has no float32; allow float16 with `relaxed`"
            return dict.fromkeys(graph.by_name, reason)
        refused = unproven(graph) | dtype_refusals(graph, self._options.int64_fits_32_bits)
        if self._device.startswith("NPU"):
            refused |= needing_dynamic_shapes(graph, "OpenVINO's NPU")
        rest = [op for op in graph.operations if op.name not in refused]
        return {**refused, **self._prober.refused(graph, rest)}

    def prepare(self, sub_model: Graph, options: PrepareOptions) -> Prepared:
        return self._compile(sub_model, options)

    def profile(
        self, sub_model: Graph, options: PrepareOptions, inputs: Sequence[Value], runs: int
    ) -> dict[str, float]:
        """A fused kernel's time is shared among its operations by their estimated times."""
        prepared = self._compile(sub_model, options, PERF_COUNT=True)
        if not prepared.computes:
            return dict.fromkeys(sub_model.by_name, 0.0)
        members = _kernel_members(_read(prepared.step.graph), prepared.compiled, sub_model)
        bound = BoundStep(prepared)
        samples: dict[str, list[float]] = defaultdict(list)
        for _ in range(runs + 1):
            bound.run(inputs, [None] * len(sub_model.outputs))
            assert bound.request is not None
            for kernel in bound.request.native.profiling_info:
                samples[kernel.node_name].append(kernel.real_time.total_seconds() * 1e6)
        estimates = {
            op.name: host_time_us(replace(op, cost_us=None), sub_model, "")
            for op in sub_model.operations
        }
        times = dict.fromkeys(estimates, 0.0)
        for kernel, means in samples.items():
            # Its counters are means over all runs so far, from which each run's time follows.
            each = [(n + 1) * means[n] - n * means[n - 1] for n in range(1, len(means))]
            weights = {name: estimates[name] for name in members.get(kernel, ())}
            for name, us in scaled_to(weights, max(0.0, statistics.median(each or means))).items():
                times[name] += us
        return times

    def _check_options(self) -> None:
        place, devices = f"options of device {self.name!r}", _core().available_devices
        # `GPU` stands for `GPU.0`. AUTO and HETERO would move work to the CPU in silence.
        if self._device not in devices and f"{self._device}.0" not in devices:
            raise InvalidSystem(
                f"{place}: OpenVINO finds no {self._device!r} here{suggest(self._device, devices)}"
            )
        if self._options.threads and self._device != "CPU":
            raise InvalidSystem(f"{place}: `threads` is for OpenVINO's CPU only")
        known = [*_core().get_property(self._device, "SUPPORTED_PROPERTIES"), "CACHE_DIR"]
        known.append(_INTEGER_KERNELS)
        for key in self._options.properties:
            if key not in known:
                raise InvalidSystem(f"{place}: unknown property {key!r}{suggest(key, known)}")

    def _properties(self, options: PrepareOptions) -> dict[str, Any]:
        # Left alone, it picks bfloat16 or float16 wherever the hardware has them.
        halved = options.relaxed and "FP16" in self._precisions
        properties: dict[str, Any] = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": "f16" if halved else "f32",
        }
        if self._device == "CPU":
            # Pinned threads would fight those of the other devices for the same cores.
            properties |= {"ENABLE_CPU_PINNING": False, "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
            # Its 8-bit kernels saturate their sums on a processor without VNNI.
            properties[_INTEGER_KERNELS] = False
        if self._options.threads == 1:
            # It then runs on the caller's thread, and raises its errors: see `OpenVinoRequest`.
            properties["NUM_STREAMS"] = 0
        elif self._options.threads:
            properties["INFERENCE_NUM_THREADS"] = self._options.threads
        return properties | self._options.properties

    def _compile(self, graph: Graph, options: PrepareOptions, **more: Any) -> OpenVinoPrepared:
        # A stored plan, or a priced description, comes here without having been asked about.
        for name, reason in (refused_unless("onnx", graph, "OpenVINO") or unproven(graph)).items():
            raise DeviceFailed(f"operation {name!r}: {reason}")
        properties = self._properties(options) | more
        try:
            return OpenVinoPrepared(
                guarded(graph),
                _read,
                lambda model: _core().compile_model(model, self._device, properties),
            )
        except HetplanError:
            raise
        except Exception as error:  # the runtime's errors have no common base
            raise DeviceFailed(f"OpenVINO: {openvino_message(error)}") from error

    def _query(self, graph: Graph) -> dict[str, str]:
        model = _read(with_folded_weights_as_inputs(guarded(graph).graph))
        # The CPU takes every proven form that can be read. Its query would only fold constants.
        if self._device == "CPU":
            return {}
        taken = _core().query_model(model, self._device)
        return {
            owner: f"OpenVINO's {self._device} does not take it"
            for node, owner in _owners(model, graph).items()
            if node not in taken
        }


def _read(graph: Graph) -> Any:
    # No step calls a function, and one that is named like an operator must not stand in for it.
    plain = replace(graph, native=replace(graph.native, functions=()))
    model = _core().read_model(write_whole_onnx(plain))
    _keep_exact(model)
    return model


def _keep_exact(model: Any) -> None:
    varying = set()
    for node in model.get_ordered_ops():
        kind = node.get_type_name()
        varies = [each.get_node().get_instance_id() in varying for each in node.input_values()]
        if kind == "Parameter" or (any(varies) and kind != "ShapeOf"):
            varying.add(node.get_instance_id())
        # It would multiply by the reciprocal, so that 41 / 41 falls short of 1 and rounds down.
        # A constant numerator must go that way: fused into a layer, it would become the divisor.
        if kind == "Divide" and varies != [False, True]:
            node.get_rt_info()["nonconvertable_divide_0"] = True
        elif kind == "TopK":
            # Of equal values, ONNX puts the one with the lower index first.
            node.set_attribute("stable", True)
        elif kind == "If":
            _keep_exact(node.get_then_body())
            _keep_exact(node.get_else_body())


def _owners(model: Any, graph: Graph) -> dict[str, str]:
    """By node of OpenVINO's model, the operation that it came from. One may become several."""
    owners: dict[str, str] = {}
    for node in reversed(model.get_ordered_ops()):
        if node.get_type_name() in ("Parameter", "Constant", "Result"):
            continue
        ports = node.outputs()
        written = sorted(n for port in ports for n in port.get_names() if n in graph.producers)
        readers = [
            owners.get(reader.get_node().get_friendly_name())
            for port in ports
            for reader in port.get_target_inputs()
        ]
        candidates = [graph.producers[name].name for name in written] + sorted(
            filter(None, readers)
        )
        if candidates:
            owners[node.get_friendly_name()] = candidates[0]
    return owners


def _kernel_members(model: Any, compiled: Any, graph: Graph) -> dict[str, list[str]]:
    """By kernel, the operations fused into it. A kernel of OpenVINO's own joins its reader's."""
    owners = _owners(model, graph)
    nodes = compiled.get_runtime_model().get_ordered_ops()
    members: dict[str, list[str]] = {}
    for node in nodes:
        kernel = node.get_friendly_name()
        fused = [kernel, *node.get_rt_info()["originalLayersNames"].astype(str).split(",")]
        members[kernel] = sorted({owners[name] for name in fused if name in owners})
    # A MatMul and its bias become one kernel that names only the Add.
    kernel_of = {name: kernel for kernel, names in members.items() for name in names}
    for op in reversed(graph.operations):
        readers = [reader.name for name in op.writes for reader in graph.consumers.get(name, ())]
        if op.name not in kernel_of and readers and readers[0] in kernel_of:
            kernel_of[op.name] = kernel_of[readers[0]]
            members[kernel_of[op.name]].append(op.name)
    for node in reversed(nodes):
        own = members[node.get_friendly_name()]
        for port in () if own else node.outputs():
            for reader in port.get_target_inputs():
                own += members[reader.get_node().get_friendly_name()]
        own[:] = sorted(set(own))
    return members
