"""The `qnn` driver: a Snapdragon's NPU, as Qualcomm's compiler describes it on any machine."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from devices.onnxruntime.ort_driver import OnnxRuntimeDriver, OrtOptions
from devices.qnn.htp import plugin_version
from partitioner.documents import Schema


class QnnOptions(Schema):
    # Qualcomm's numbers for the chip and for its generation of NPU.
    soc_model: Annotated[int, Field(ge=1, le=1000)]
    htp_arch: Annotated[int, Field(ge=68, le=1000)]
    htp_performance_mode: Literal[
        "burst", "sustained_high_performance", "high_performance", "balanced", "power_saver"
    ] = "burst"
    vtcm_mb: Annotated[int, Field(ge=1, le=64)] | None = None


class QnnDriver(OnnxRuntimeDriver):
    """It stands for the chip that it names, so it is never timed, even beside a real NPU."""

    version = plugin_version()
    simulated = True

    @classmethod
    def discover(cls) -> tuple[()]:
        return ()

    @classmethod
    def left_out(cls) -> dict[str, str]:
        return {}

    @classmethod
    def installation_warning(cls) -> None:
        return None

    def _read_options(self) -> OrtOptions:
        given = self.parse_options(QnnOptions).model_dump(exclude_none=True)
        return OrtOptions(provider="QNN", provider_options=given)
