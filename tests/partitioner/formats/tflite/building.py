"""Builds TFLite files straight from the schema, and runs them in plain LiteRT."""

import struct

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from partitioner import compile_model, load_model, load_plan, plan_model
from partitioner.formats import specialise
from tests.support import HOST, device, system_of


class Subgraph:
    def __init__(self, file):
        self.file, self.index = file, len(file.model.subgraphs)
        self.own = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        file.model.subgraphs.append(self.own)

    def tensor(self, name, shape=(), dtype="float32", scale=None, zero=0, axis=0, **fields):
        """A dimension of -1 is resizable, and starts at 1."""
        tensor = schema.TensorT(name=name, type=getattr(schema.TensorType, dtype.upper()), **fields)
        tensor.shape, tensor.hasRank = [abs(dim) for dim in shape], True
        if -1 in shape:
            tensor.shapeSignature = list(shape)
        if scale is not None:
            scales = np.atleast_1d(scale).tolist()
            tensor.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=[zero] * len(scales), quantizedDimension=axis
            )
        self.own.tensors.append(tensor)
        return len(self.own.tensors) - 1

    def input(self, *arguments, **keywords):
        self.own.inputs.append(index := self.tensor(*arguments, **keywords))
        return index

    def constant(self, name, values, **keywords):
        values = np.asarray(values)
        buffer = self.file.buffer(values.tobytes())
        return self.tensor(name, values.shape, values.dtype.name, buffer=buffer, **keywords)

    def ints(self, *values):
        return self.constant(f"ints{len(self.own.tensors)}", np.int32(values))

    def op(self, kind, inputs, outputs, options=None, version=1, custom=None, **settings):
        """`options` names their table, as in `Conv2D`. Gives the outputs back."""
        builtin = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
        name = kind if builtin == schema.BuiltinOperator.CUSTOM else None
        codes = self.file.model.operatorCodes
        codes.append(schema.OperatorCodeT(min(builtin, 127), name, version, builtin))
        results = outputs if isinstance(outputs, list) else [outputs]
        operator = schema.OperatorT(len(codes) - 1, inputs, results)
        operator.customOptions = None if custom is None else list(custom)
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")(**settings)
        self.own.operators.append(operator)
        return outputs

    def gives(self, *outputs):
        self.own.outputs = list(outputs)
        return self.file


class File:
    def __init__(self):
        self.model = schema.ModelT(3, [], [], "built by a test", [schema.BufferT()], metadata=[])

    def buffer(self, content):
        self.model.buffers.append(schema.BufferT(np.frombuffer(content, "u1")))
        return len(self.model.buffers) - 1

    def metadata(self, name, content):
        self.model.metadata.append(schema.MetadataT(name, self.buffer(content)))
        return self

    def signature(self, key, graph):
        inputs, outputs = (
            [schema.TensorMapT(f"{kind}{n}", index) for n, index in enumerate(indices)]
            for kind, indices in (("in", graph.own.inputs), ("out", graph.own.outputs))
        )
        definition = schema.SignatureDefT(inputs, outputs, key, graph.index)
        self.model.signatureDefs = [*(self.model.signatureDefs or ()), definition]

    def content(self):
        return packed(self.model)


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def unpacked(content):
    return schema.ModelT.InitFromPackedBuf(content)


def with_buffers_outside(content):
    """As the converter writes a model of more than 2 GiB."""
    model, end, tail = unpacked(content), 1 << 16, b""
    for buffer in model.buffers:
        if buffer.data is not None and len(buffer.data):
            buffer.offset, buffer.size = end + len(tail), len(buffer.data)
            tail, buffer.data = tail + buffer.data.tobytes() + bytes(-buffer.size % 16), None
    return packed(model).ljust(end, b"\0") + tail


class Plain:
    """LiteRT on the file as it is. It keeps its state from one call to the next."""

    def __init__(self, content):
        self.interpreter = Interpreter(model_content=content)
        self.interpreter.allocate_tensors()

    def __call__(self, inputs):
        interpreter = self.interpreter
        pairs = list(zip(interpreter.get_input_details(), inputs.values(), strict=True))
        if any(tuple(details["shape"]) != value.shape for details, value in pairs):
            for details, value in pairs:
                interpreter.resize_tensor_input(details["index"], value.shape)
            interpreter.allocate_tensors()
        for details, value in pairs:
            interpreter.set_tensor(details["index"], value)
        interpreter.invoke()
        outputs = interpreter.get_output_details()
        return {each["name"]: interpreter.get_tensor(each["index"]) for each in outputs}


def random_inputs(graph, seed=0):
    """Integers take their whole range."""
    rng, inputs = np.random.default_rng(seed), {}
    for operand in map(graph.operands.get, graph.inputs):
        dtype, shape = np.dtype(operand.dtype), operand.estimated_shape
        low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-1, 1)
        inputs[operand.name] = np.asarray(rng.uniform(low, high, shape)).astype(dtype)
    return inputs


def units_of(graph):
    units = {}
    for op in graph.operations:
        units.setdefault(op.group or op.name, []).append(op.name)
    return list(units.values())


def cut_everywhere(content, shapes=None, host=HOST, **settings):
    """Compiled with a step for each operation or group, each on a device of its own."""
    model = load_model(content, signature=settings.pop("signature", None))
    units = units_of(specialise(model, shapes))
    system = system_of(*(device(f"d{n}", **settings) for n in range(len(units))), host=host)
    pins = {name: f"d{n}" for n, unit in enumerate(units) for name in unit}
    plan = plan_model(model, system, shapes=shapes, pins=pins, strategy="priority")
    assert len(plan.steps) == len(units)
    return compile_model(model, system, plan=load_plan(plan.to_dict()), fallback="fail" in settings)


def text_buffer(*texts):
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([4 * (len(texts) + 2), *map(len, encoded)])
    return struct.pack(f"<{len(texts) + 2}i", len(texts), *offsets) + b"".join(encoded)
