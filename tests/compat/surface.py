"""What a program can rely on: names, keywords, members, flags and routes, as lines of text.

To pin a release, run this file in a checkout of it, and save the lines beside the others:

    python -m tests.compat.surface > tests/compat/released-0.3.txt
"""

import dataclasses
import importlib
import inspect
import itertools
import tempfile
import typing
from pathlib import Path

import typer

# Besides these, every module that defines one of their names, or a type in one's signature.
PUBLIC_MODULES = (
    *("hetplan", "hetplan.errors", "hetplan.drivers", "hetplan.memory", "hetplan.types"),
    *("hetplan.backend", "devices", "devices.conformance", "partitioner", "partitioner.driver"),
    *("partitioner.errors", "partitioner.graph", "partitioner.memory", "partitioner.tuning"),
    *("partitioner.formats.onnx_whole", "partitioner.runtime.profiling"),
)
OURS = ("hetplan", "partitioner", "devices")
# Their docstrings say which function gives one.
NOT_CONSTRUCTED = ("CompiledModel", "Controller")


def public_names(module):
    if hasattr(module, "__all__"):
        return list(module.__all__)
    return [
        name
        for name, value in vars(module).items()
        if name[0] != "_" and getattr(value, "__module__", None) == module.__name__
    ]


def parameters(function):
    """Each as a line's tail: a position if it has one, and a default if that is plain."""
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind is each.VAR_KEYWORD:
            unpacked = typing.get_args(typing.get_type_hints(function).get(each.name))
            yield from (f"{name}=…" for keys in unpacked for name in keys.__annotations__)
            continue
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{position}:{each.name}"
        yield f"{each.name}{'' if each.default is each.empty else '=…'}"
        if isinstance(each.default, int | float | str):
            yield f"{each.name}={each.default!r}"


def members(cls):
    """Those that we define, in base classes too."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith(OURS)]
    names = {n for base in ours for n in (*vars(base), *vars(base).get("__annotations__", ()))}
    return sorted(n for n in names if n[0] != "_" and n not in ("model_config", "model_post_init"))


def describe(path, value):
    yield path
    if inspect.isfunction(value):
        yield from (f"{path}({tail})" for tail in parameters(value))
    elif inspect.isclass(value) and value.__module__.startswith(OURS):
        yield from (f"{path} is {base.__name__}" for base in value.__mro__[1:] if is_error(base))
        has_own_init = dataclasses.is_dataclass(value) or "__init__" in vars(value)
        if has_own_init and not is_protocol(value) and value.__name__ not in NOT_CONSTRUCTED:
            yield from (f"{path}({tail})" for tail in parameters(value))
        for name in members(value):
            member = inspect.getattr_static(value, name, None)
            yield from describe(f"{path}.{name}", member if inspect.isfunction(member) else None)


def is_error(cls):
    return issubclass(cls, Exception)


def is_protocol(cls):
    return getattr(cls, "_is_protocol", False)


def types_in(value):
    """Our classes that a function's signature, or a class's fields and methods, mention."""
    owners = [value]
    if inspect.isclass(value):
        owners += [m for n, m in vars(value).items() if inspect.isfunction(m) and n[0] != "_"]
    hints = []
    for owner in owners:
        try:
            hints += typing.get_type_hints(owner).values()
        except (NameError, TypeError):  # an alias, or a name that only a type checker imports
            continue
    while hints:
        hint = hints.pop()
        hints += hint if isinstance(hint, list) else typing.get_args(hint)
        if inspect.isclass(hint) and hint.__module__.startswith(OURS):
            yield hint


def library():
    pending, seen = [], set()
    for name in PUBLIC_MODULES:
        try:
            module = importlib.import_module(name)
        except ModuleNotFoundError:  # it came after the release that is being pinned
            continue
        for each in public_names(module):
            yield f"{name}:{each}"
            pending.append(getattr(module, each))
    while pending:
        value = pending.pop()
        is_ours = inspect.isfunction(value) or inspect.isclass(value)
        if is_ours and value.__module__.startswith(OURS) and value not in seen:
            seen.add(value)
            yield from describe(f"{value.__module__}:{value.__name__}", value)
            pending += types_in(value)


def commands():
    from hetplan.cli.main import command_line

    for name, command in typer.main.get_command(command_line()).commands.items():
        positions = itertools.count()
        for parameter in command.params:
            if parameter.param_type_name == "argument":
                yield f"hetplan {name} argument {next(positions)}"
                continue
            takes = "" if parameter.is_flag else " VALUE"
            for flag in (*parameter.opts, *parameter.secondary_opts):
                yield f"hetplan {name} {flag}{takes}"
            if parameter.envvar:
                yield f"hetplan {name} ${parameter.envvar}"


def fields(schema, components, within=()):
    """The paths to all that a JSON schema's documents may hold."""
    if (name := schema.get("$ref", "").rpartition("/")[2]) and name not in within:
        yield from fields(components[name], components, (*within, name))
    for key, inner in schema.get("properties", {}).items():
        yield f".{key}"
        # A plan's own fields are pinned with its class, and by the stored files.
        if key not in ("plan", "bodies"):
            yield from (f".{key}{tail}" for tail in fields(inner, components, within))
    inner = [schema.get("items"), schema.get("additionalProperties"), *schema.get("anyOf", ())]
    for each in inner:
        if isinstance(each, dict):
            yield from fields(each, components, within)


def routes():
    from hetplan.api.application import create_api
    from hetplan.service.service import Service
    from hetplan.service.settings import Settings

    with tempfile.TemporaryDirectory() as folder:
        document = create_api(Service(Settings(), Path(folder)), True).openapi()
    components = document["components"]["schemas"]
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            route = f"{method.upper()} {path}"
            yield route
            yield from (f"{route} {p['in']} {p['name']}" for p in operation.get("parameters", ()))
            bodies = {"takes": operation.get("requestBody", {})}
            bodies |= {c: body for c, body in operation["responses"].items() if c[0] == "2"}
            for label, body in bodies.items():
                for kind, content in body.get("content", {}).items():
                    yield f"{route} {label} {kind}"
                    found = fields(content.get("schema", {}), components)
                    yield from (f"{route} {label} {each}" for each in found if each.count(".") < 2)


if __name__ == "__main__":
    print(*sorted({*library(), *commands(), *routes()}), sep="\n")
