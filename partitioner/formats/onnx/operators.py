"""What is known about operator types."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

import onnx
from onnx import AttributeProto, helper

from partitioner.formats.onnx.type_protos import text

RANDOM_TYPES = frozenset(
    {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
    | {"Bernoulli", "Multinomial", "Dropout", "com.microsoft:BiasDropout"}
)

NEWEST_OPSET = 10_000
_USUAL_OPSET = 17
_OTHER_DOMAINS = {"ai.onnx.ml": 3}
_PLAIN_ATTRIBUTES = (
    *(AttributeProto.INT, AttributeProto.FLOAT, AttributeProto.STRING),
    *(AttributeProto.INTS, AttributeProto.FLOATS, AttributeProto.STRINGS),
)


def join_type(domain: str, name: str) -> str:
    return name if domain in ("", "ai.onnx") else f"{domain}:{name}"


def split_type(op_type: str) -> tuple[str, str]:
    domain, _, name = op_type.rpartition(":")
    return domain, name


@cache
def known_types() -> Mapping[str, int]:
    """The types that ONNX Runtime knows, each with the first opset that has it."""
    from onnxruntime.capi import onnxruntime_pybind11_state as runtime

    first: dict[str, int] = {}
    for schema in runtime.get_all_operator_schema():
        op_type = join_type(schema.domain, schema.name)
        first[op_type] = min(schema.since_version, first.get(op_type, schema.since_version))
    # It stands for a vendor's compiled blob, and names a file for the runtime to open.
    first.pop("com.microsoft:EPContext", None)
    return dict(sorted(first.items()))


def is_known(op_type: str) -> bool:
    if op_type in known_types():
        return True
    # ONNX may be newer than the installed runtime.
    return op_type.isascii() and op_type.isalnum() and bool(_schema(op_type, NEWEST_OPSET))


def leading_input(op_type: str) -> int:
    # The first input of Where is its condition.
    return 1 if op_type == "Where" else 0


def default_opsets(op_types: set[str]) -> dict[str, int]:
    """The usual opset, or the first one after it that has every one of these types."""
    opsets = {"": _USUAL_OPSET}
    for op_type in sorted(op_types):
        domain = split_type(op_type)[0]
        usual = opsets.get(domain, _OTHER_DOMAINS.get(domain, 1))
        opsets[domain] = max(usual, known_types().get(op_type, 1))
    return opsets


def find_schema(op_type: str, opsets: Mapping[str, int]) -> onnx.defs.OpSchema | None:
    return _schema(op_type, opsets.get(split_type(op_type)[0], 1))


@lru_cache(maxsize=4096)
def _schema(op_type: str, version: int) -> onnx.defs.OpSchema | None:
    domain, name = split_type(op_type)
    try:
        return onnx.defs.get_schema(name, version, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def plain_value(attribute: AttributeProto) -> Any:
    """Numbers, text and lists of them; None for anything else."""
    if attribute.type not in _PLAIN_ATTRIBUTES or attribute.ref_attr_name:
        return None
    value = helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.STRINGS:
        return [text(item) for item in value]
    return text(value) if isinstance(value, bytes) else value


def default_attribute(op_type: str, name: str, opsets: Mapping[str, int]) -> Any:
    schema = find_schema(op_type, opsets)
    if schema is None or name not in schema.attributes:
        return None
    return plain_value(schema.attributes[name].default_value)
