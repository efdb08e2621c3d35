"""hetplan as an `onnx.backend`, for ONNX's test suite and for tools that expect one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from partitioner.formats.onnx.operators import default_opsets, join_type

from . import CompiledModel, System, compile_model, load_model, load_system
from .errors import InvalidInput

_IR_VERSION = 10


class HetplanRep(BackendRep):
    def __init__(self, compiled: CompiledModel) -> None:
        self.compiled = compiled

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` go by name, by position, or as the only array."""
        model = self.compiled.model
        if not isinstance(inputs, Mapping):
            values = [inputs] if isinstance(inputs, np.ndarray) else list(inputs)
            if len(values) > len(model.inputs):
                raise InvalidInput(f"the model takes {len(model.inputs)} inputs, not {len(values)}")
            inputs = dict(zip(model.inputs, values, strict=False))
        outputs = self.compiled.run(inputs, **kwargs)
        return namedtupledict("Outputs", model.outputs)(*(outputs[name] for name in model.outputs))


class HetplanBackend(Backend):
    @classmethod
    def prepare(
        cls, model: ModelProto, device: str = "CPU", system: System | str = "cpu", **kwargs: Any
    ) -> HetplanRep:
        """Further keywords go to `compile_model`."""
        if not cls.supports_device(device):
            raise InvalidInput(
                f"tensors live on the CPU, not {device!r}; pass `system` for devices"
            )
        devices = system if isinstance(system, System) else load_system(system)
        # ONNX's test runner passes its tolerances along.
        keywords = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
        return HetplanRep(compile_model(load_model(model.SerializeToString()), devices, **keywords))

    @classmethod
    def run_model(
        cls, model: ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        if isinstance(inputs, Mapping) and "plan" not in kwargs:
            # An initializer that the caller feeds is to be planned as an input.
            fed = {tensor.name: None for tensor in model.graph.initializer if tensor.name in inputs}
            kwargs["shapes"] = fed | dict(kwargs.get("shapes") or {})
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in arrays.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opsets = default_opsets({join_type(node.domain, node.op_type)})
        opsets[""] = kwargs.pop("opset_version", opsets[""])
        model = helper.make_model(
            helper.make_graph([node], "node", declared, results),
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid(*entry) for entry in opsets.items()],
        )
        return cls.run_model(model, arrays, device, **kwargs)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"


is_compatible = HetplanBackend.is_compatible
prepare = HetplanBackend.prepare
run_model = HetplanBackend.run_model
run_node = HetplanBackend.run_node
supports_device = HetplanBackend.supports_device
