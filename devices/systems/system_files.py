"""From a built-in name, a file or a document to a System."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from devices.registry import create_driver
from devices.systems.included_files import include_files
from devices.systems.lint import lint
from devices.systems.local import LOCAL_SYSTEM, local_system
from devices.systems.revisions import revisions
from devices.systems.schema import SystemSpec
from partitioner.costs.compiler import CompilesWholeModels
from partitioner.documents import Error, digest_of, parse_json, read_file, validate
from partitioner.driver import System
from partitioner.errors import InvalidSystem, suggest

DEFAULT_SYSTEM = "phone"
_BUILT_IN_FOLDER = Path(__file__).parent / "built_in"
# Aliases let a few lines of YAML stand for billions of values.
_MAX_YAML_VALUES = 1_000_000

_log = logging.getLogger("hetplan")

SystemSource = str | os.PathLike[str] | bytes | Mapping[str, Any]


def built_in_systems() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN_FOLDER.glob("*.yaml"))


def load_system(source: SystemSource = DEFAULT_SYSTEM) -> System:
    """Take a built-in name, `local`, a JSON or YAML file's path or bytes, or a parsed document."""
    system = build_system(read_system(source))
    if isinstance(source, str) and source in built_in_systems():
        return replace(system, find_revision=partial(_revision, source))
    return system


def _revision(name: str, sha256: str) -> System | None:
    document = revisions().get(sha256)
    if document is None or document["name"] != name:
        return None
    return replace(load_system(document), find_revision=partial(_revision, name))


def build_system(spec: SystemSpec) -> System:
    drivers = tuple(create_driver(device) for device in spec.devices)
    for driver in drivers:
        if hasattr(driver, "is_host"):
            driver.is_host = driver.name == spec.host
    _check_compilers(spec, drivers)
    return System(
        name=spec.name,
        host=spec.host,
        drivers=drivers,
        sha256=digest_of(spec, InvalidSystem),
        document=spec.model_dump(mode="json", exclude_unset=True),
        findings=lint(spec),
    )


def _check_compilers(spec: SystemSpec, drivers: Sequence[object]) -> None:
    names = [each.name for each in drivers if isinstance(each, CompilesWholeModels)]
    if len(names) > 1 or spec.host in names:
        raise InvalidSystem(
            f"device {names[-1]!r} gets one compiled file for the whole model, so a system can "
            "have only one such device, and needs another as its host"
        )


def read_system(source: SystemSource) -> SystemSpec:
    """Check a system without starting any of its drivers. A file's warnings are logged."""
    is_named = isinstance(source, str | os.PathLike)
    label = os.fspath(source) if isinstance(source, str | os.PathLike) else "system"

    def error(message: str) -> InvalidSystem:
        return InvalidSystem(f"{label}: {message}")

    path = None
    if source == LOCAL_SYSTEM:
        source = local_system()
    elif source in built_in_systems():
        # Ours need no checking, and PyYAML's own parser would take longer than a small plan.
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        content = (_BUILT_IN_FOLDER / f"{label}.yaml").read_bytes()
        return validate(SystemSpec, yaml.load(content, loader), error)
    elif isinstance(source, str | os.PathLike):
        source = read_file(path := _locate(source), InvalidSystem)
    document = _parse(source, error) if isinstance(source, bytes) else source
    spec = validate(SystemSpec, document, error)
    if path:
        include_files(spec, Path(path).parent, error)
    # Not a document's, or any client of the service could fill its log.
    for finding in lint(spec) if is_named else ():
        if not finding.only_for_format:
            _log.warning("warning: %s: %s", label, finding.warning)
    return spec


def _locate(source: str | os.PathLike[str]) -> str | os.PathLike[str]:
    if isinstance(source, str) and not os.path.exists(source):
        nearest = suggest(source, [*built_in_systems(), LOCAL_SYSTEM])
        raise InvalidSystem(f"{source!r} is neither a built-in system nor a file{nearest}")
    return source


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    problem = f"the key {key.value!r} appears twice; keep one"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def _parse(content: bytes, error: Error) -> Any:
    try:
        return parse_json(content, error)
    except InvalidSystem:
        pass
    try:
        loader = _Loader(content)
        root = loader.get_single_node()
        if root is None:
            raise error("the file is empty")
        _check_expanded_size(root, error)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as cause:
        mark = cause.problem_mark
        place = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise error(f"not valid JSON or YAML{place}: {cause.problem}") from cause
    except yaml.YAMLError as cause:
        raise error("not JSON or YAML text; save the file as UTF-8") from cause
    except (RecursionError, ValueError) as cause:
        raise error(f"not valid JSON or YAML: {cause}") from cause


def _check_expanded_size(root: yaml.Node, error: Error) -> None:
    pending, count = [root], 0
    while pending:
        node = pending.pop()
        if isinstance(node, yaml.SequenceNode):
            pending += node.value
        elif isinstance(node, yaml.MappingNode):
            pending += [value for _, value in node.value]
        count += 1
        if count + len(pending) > _MAX_YAML_VALUES:
            raise error(f"the document holds more than {_MAX_YAML_VALUES:,} values")
