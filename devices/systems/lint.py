"""What is legal in a system file, but is probably not what its author meant."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import Any

from devices.systems.misspellings import attributes_of, is_known, onnx_type_for, types_meant
from devices.systems.schema import Constraints, DeviceSpec, Form, OperandRules, SystemSpec
from partitioner.documents import place_of
from partitioner.driver import SystemWarning
from partitioner.errors import suggest

_MOST_DOUBTS = 100
# A client of the service may send any number of names, and each is compared with every known one.
_MOST_UNKNOWN_TYPES = 1000
# Of the built-in drivers, which are not started to check a file.
NUMERIC_OPTIONS = (
    "threads",
    "device_index",
    *(f"{what}_timeout_s" for what in ("connect", "run", "prepare")),
)


def lint(spec: SystemSpec) -> tuple[SystemWarning, ...]:
    def found() -> Iterator[SystemWarning]:
        document = spec.model_dump(exclude_unset=True)
        for location, value in spec.booleans.items():
            yield _boolean(place_of(document, location), value)
        for index, device in enumerate(spec.devices):
            yield from _about_device(device, place_of(document, ("devices", index)))
        for index, device in enumerate(spec.devices):
            yield from _only_for_tflite(device, place_of(document, ("devices", index)))
        unknown = (
            (place_of(document, ("devices", index, field)), op_type)
            for index, device in enumerate(spec.devices)
            for field in ("ops", "op_performance")
            for op_type in dict.fromkeys(getattr(device, field) or ())
            if not is_known(op_type)
        )
        for place, op_type in islice(unknown, _MOST_UNKNOWN_TYPES):
            if question := _question_about(op_type):
                text = f"{place}: {op_type!r} is not a known type, so it counts as a vendor's"
                yield SystemWarning(f"{text}; {question}", op_type)

    return tuple(islice(found(), _MOST_DOUBTS))


def _about_device(device: DeviceSpec, place: str) -> Iterator[SystemWarning]:
    if device.ops is not None and not device.ops:
        yield SystemWarning(
            f"{place}.ops: it is empty, so the device takes nothing; list its types, "
            "or leave `ops` out to allow all"
        )
    elif device.ops is None and "ops" in device.model_fields_set:
        yield SystemWarning(
            f"{place}.ops: it is empty (null), so the device takes every type; list its types, "
            "or leave `ops` out"
        )
    if device.performance and not device.performance.model_dump(exclude_none=True):
        yield SystemWarning(
            f"{place}.performance: it has no class, so the device takes nothing; give one, "
            "or leave `performance` out for ratios of 1"
        )
    if device.constraints:
        yield from _about_constraints(device.constraints, None, f"{place}.constraints")
    for op_type, own in device.ops.items() if isinstance(device.ops, dict) else ():
        if own:
            yield from _about_constraints(own, op_type, f"{place}.ops.{op_type}")
    # A `dask` device holds the options of another driver.
    options: Any = device.options
    while isinstance(options, Mapping):
        place += ".options"
        for name in NUMERIC_OPTIONS:
            if isinstance(options.get(name), bool):
                yield _boolean(f"{place}.{name}", options[name])
        options = options.get("options")


def _only_for_tflite(device: DeviceSpec, place: str) -> Iterator[SystemWarning]:
    """`RELU` is TFLite's name. With an ONNX model, it is a misspelling of `Relu`."""
    for field in ("ops", "op_performance"):
        listed = dict.fromkeys(getattr(device, field) or ())
        for op_type in listed:
            if (meant := onnx_type_for(op_type)) and meant not in listed:
                text = f"{place}.{field}: {op_type!r} is TFLite's name, and no type of ONNX's"
                yield SystemWarning(f"{text}; did you mean {meant!r}?", op_type, "onnx")


def _about_constraints(
    rules: Constraints, op_type: str | None, place: str
) -> Iterator[SystemWarning]:
    yield from _about_form(rules, op_type, place)
    for index, form in enumerate(rules.forms or ()):
        yield from _about_form(form, op_type, f"{place}.forms[{index}]")
        if not form.model_dump(exclude_none=True):
            yield SystemWarning(
                f"{place}.forms[{index}]: it is empty, so the other forms limit nothing"
            )


def _about_form(rules: Form, op_type: str | None, place: str) -> Iterator[SystemWarning]:
    yield from _empty_lists(rules, ("dtypes", "spatial_dims"), place)
    for side in ("inputs", "outputs"):
        for index, each in enumerate(getattr(rules, side) or ()):
            yield from _about_operands(each, f"{place}.{side}[{index}]")
    known = attributes_of(op_type) if op_type and rules.attributes else None
    for name, allowed in (rules.attributes or {}).items():
        if known is not None and name not in known:
            yield SystemWarning(
                f"{place}.attributes: {op_type} has no attribute {name!r:.200}, so this limits "
                f"nothing{suggest(name[:200], sorted(known))}"
            )
        for choice in allowed:
            for value in choice if isinstance(choice, list) else [choice]:
                if isinstance(value, str) and re.fullmatch(r"[\w.-]+( +[\w.-]+)+", value):
                    yield SystemWarning(
                        f"{place}.attributes.{name:.200}: {value!r:.200} counts as one value; "
                        "is a comma missing?"
                    )


def _about_operands(rules: OperandRules, place: str) -> Iterator[SystemWarning]:
    yield from _empty_lists(rules, ("dtypes", "shapes", "values"), place)
    if rules.at == []:
        yield SystemWarning(
            f"{place}.at: it is empty, so this limits nothing; leave it out to mean all"
        )
    if rules.min is not None and rules.max is not None and rules.min > rules.max:
        yield SystemWarning(f"{place}: min is above max, so it allows no value")


def _empty_lists(
    rules: Form | OperandRules, fields: tuple[str, ...], place: str
) -> Iterator[SystemWarning]:
    for field in fields:
        if getattr(rules, field) == []:
            yield SystemWarning(
                f"{place}.{field}: it is empty, so it allows nothing; leave it out to allow all"
            )


def _boolean(place: str, value: bool) -> SystemWarning:
    words = "true, yes or on" if value else "false, no or off"
    return SystemWarning(f"{place}: a boolean ({words}) counts as {value:d} here; write a number")


@lru_cache(maxsize=_MOST_UNKNOWN_TYPES)
def _question_about(op_type: str) -> str | None:
    meant = types_meant(op_type)
    if len(meant) > 1:
        return f"did you mean {' and '.join(map(repr, meant))}, with a comma between them?"
    return f"did you mean {meant[0]!r}?" if meant else None
