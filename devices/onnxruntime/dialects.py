"""How each provider spells its options, and what it does to precision unless it is told not to."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

SUFFIX = "ExecutionProvider"
# The others read digits. Core ML takes any other spelling for false, without a word.
_READ_WORDS = ("Tensorrt", "OpenVINO")
_OPENVINO_DEVICES = ("GPU", "NPU")

Given = Mapping[str, str | bool | int | float]


def short_name(provider: str) -> str:
    return provider.removesuffix(SUFFIX)


@dataclass(frozen=True)
class Dialect:
    """One provider with the user's options, which outrank ours."""

    provider: str
    given: Given

    def at_index(self, index: int) -> Dialect:
        """For a provider that is built in. Raises ValueError."""
        name = short_name(self.provider)
        if name == "OpenVINO":
            if self._openvino_device not in _OPENVINO_DEVICES:
                raise ValueError("`device_index` needs the provider option `device_type: GPU`")
            choice: Given = {"device_type": f"{self._openvino_device}.{index}"}
        elif name in ("CoreML", "Nnapi", "Xnnpack"):
            if index:
                raise ValueError(f"{name} chooses its own hardware, and takes no `device_index`")
            choice = {}
        else:
            choice = {"device_id": index}
        return Dialect(self.provider, {**self.given, **choice})

    def options(self, relaxed: bool) -> dict[str, str]:
        words = short_name(self.provider) in _READ_WORDS
        return {
            key: str(int(value) if isinstance(value, bool) and not words else value)
            for key, value in {**self._defaults(relaxed), **self.given}.items()
        }

    @property
    def qnn_backend(self) -> str | None:
        if short_name(self.provider) != "QNN":
            return None
        named = str(self.given.get("backend_type") or self.given.get("backend_path") or "htp")
        file = named.replace("\\", "/").rpartition("/")[2].lower()
        return next((kind for kind in ("htp", "gpu", "cpu") if kind in file), file)

    @property
    def lacks_float32(self) -> bool:
        """Whether it computes float32 as float16, whatever else it is told."""
        if short_name(self.provider) == "CoreML":
            untyped = self.given.get("ModelFormat") == "NeuralNetwork"
            return untyped and self.given.get("MLComputeUnits") != "CPUOnly"
        return self.qnn_backend == "htp" or self._is_openvino_npu

    @property
    def needs_static_shapes(self) -> bool:
        return self._is_openvino_npu

    @property
    def narrows_int64(self) -> bool:
        return short_name(self.provider) in ("QNN", "OpenVINO", "WebGpu", "CoreML")

    @property
    def takes_one_call_at_a_time(self) -> bool:
        """Whatever the session: WebGPU's all write into one command encoder."""
        return short_name(self.provider) in ("WebGpu", "Dml")

    @property
    def _is_openvino_npu(self) -> bool:
        return short_name(self.provider) == "OpenVINO" and self._openvino_device.startswith("NPU")

    @property
    def _openvino_device(self) -> str:
        return str(self.given.get("device_type", "CPU"))

    def _defaults(self, relaxed: bool) -> Given:
        match short_name(self.provider):
            case "CUDA":
                return {"use_tf32": relaxed}
            case "Tensorrt":
                return {"trt_fp16_enable": relaxed}
            case "CoreML" if not relaxed:
                # Only a program's tensors are typed. The older format runs in float16 if it can.
                return {"ModelFormat": "MLProgram"}
            case "OpenVINO" if not relaxed and self._openvino_device.partition(".")[0] == "GPU":
                return {"precision": "FP32"}
            case "QNN":
                backend = {} if "backend_path" in self.given else {"backend_type": "htp"}
                # It does not start if it is asked for float16 without being told the chip.
                fp16 = {"enable_htp_fp16_precision": relaxed} if "soc_model" in self.given else {}
                # Left alone, it gives a step's first and last quantisation to the CPU.
                return {**backend, **fp16, "offload_graph_io_quantization": False}
        return {}
