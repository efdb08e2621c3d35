"""Reading and writing files, and JSON or YAML into schemas, with errors that name the place."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from partitioner.errors import InvalidInput, UserError, suggest
from partitioner.graph.dtypes import parse_dtype

Dtype = Annotated[str, AfterValidator(parse_dtype)]
DocumentSource = str | os.PathLike[str] | bytes | Mapping[str, Any]
Error = Callable[[str], UserError]


class Schema(BaseModel):
    """A misspelt key is an error, never ignored."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        protected_namespaces=(),
        defer_build=True,
        # By default NaN and the infinities in free-form data all dump as null, and so hash alike.
        ser_json_inf_nan="constants",
    )


SchemaT = TypeVar("SchemaT", bound=BaseModel)


def read_file(path: str | os.PathLike[str], error: Error) -> bytes:
    try:
        return Path(path).read_bytes()
    except (OSError, ValueError) as cause:
        reason = getattr(cause, "strerror", None) or cause
        raise error(f"cannot read {os.fspath(path)}: {reason}") from cause


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write a file whole or not at all."""
    is_special = path.exists() and not path.is_file()
    target = path if is_special else Path(os.path.realpath(path))
    scratch = target if is_special else target.with_name(f".{target.name}.{os.getpid()}.tmp")
    try:
        with scratch.open("wb") as file:
            yield file
        if not is_special:
            scratch.replace(target)
    except OSError as cause:
        raise InvalidInput(f"cannot write {path}: {cause.strerror}") from cause
    finally:
        if not is_special:
            with suppress(OSError):
                scratch.unlink()


def parse_json(content: bytes | str, error: Error) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        unique = dict(pairs)
        if len(unique) < len(pairs):
            seen: set[str] = set()
            repeated = next(key for key, _ in pairs if key in seen or seen.add(key))  # type: ignore[func-returns-value]
            raise error(f"the key {repeated!r} appears twice in one object; keep one")
        return unique

    try:
        return json.loads(content, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as cause:
        place = f"line {cause.lineno}, column {cause.colno}"
        raise error(f"not valid JSON at {place}: {cause.msg}") from cause
    except UnicodeDecodeError as cause:
        raise error(f"byte {cause.start} is not valid text; save the file as UTF-8") from cause
    except RecursionError as cause:
        raise error("the JSON is nested too deeply") from cause
    except ValueError as cause:
        raise error(f"not valid JSON: {cause}") from cause


def validate(schema: type[SchemaT], document: Any, error: Error) -> SchemaT:
    try:
        return schema.model_validate(document)
    except ValidationError as cause:
        # A misspelt key also shows as a missing one; the misspelling says more.
        faults = sorted(cause.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        raise error(_describe(faults, schema, document)) from cause


def load_document(schema: type[SchemaT], source: DocumentSource, what: str) -> SchemaT:
    """From a JSON file's path or bytes, or from the parsed document. Raises InvalidInput."""
    label = os.fspath(source) if isinstance(source, str | os.PathLike) else what

    def error(message: str) -> InvalidInput:
        return InvalidInput(f"{label}: {message}")

    if isinstance(source, str | os.PathLike):
        source = read_file(source, InvalidInput)
    document = parse_json(source, error) if isinstance(source, bytes) else source
    return validate(schema, document, error)


def only_version(current: int) -> AfterValidator:
    """For a `format_version` field."""

    def check(version: int) -> int:
        if version != current:
            raise ValueError(f"this hetplan reads version {current}, not {version}")
        return version

    return AfterValidator(check)


def digest_of(document: BaseModel, error: Error) -> str:
    """A hash of the content that does not depend on how the file was laid out or encoded."""
    try:
        content = document.model_dump_json(exclude_defaults=True)
    except ValueError as cause:
        raise error(f"it holds a value that JSON cannot express: {cause}") from cause
    return hashlib.sha256(content.encode()).hexdigest()


def _describe(faults: list[ErrorDetails], schema: type[BaseModel], document: Any) -> str:
    fault = faults[0]
    location = fault["loc"]
    if fault["type"] == "extra_forbidden":
        key = str(location[-1])
        message = f"unknown field {key!r}{suggest(key, _fields_at(schema, location[:-1]))}"
        location = location[:-1]
    elif fault["type"] == "missing":
        message, location = f"the field {location[-1]!r} is missing", location[:-1]
    elif fault["type"] == "value_error":
        message = fault["msg"].removeprefix("Value error, ")
    else:
        expected = "Input should be an object" if fault["type"] == "model_type" else fault["msg"]
        message = f"{expected.replace('Input should be', 'expected')}, not {fault['input']!r:.60}"
    place = place_of(document, location)
    return f"{place}: {message}" if place else message


def place_of(document: Any, location: Sequence[int | str]) -> str:
    """`operations[3] ('conv').inputs`, leaving out the names that pydantic gives union members."""
    place = ""
    for key in location:
        if isinstance(document, list | tuple) and isinstance(key, int):
            document = document[key]
            name = document.get("name") if isinstance(document, Mapping) else None
            place += f"[{key}]" + (f" ({name!r})" if isinstance(name, str) else "")
        elif isinstance(document, Mapping) and key in document:
            document = document[key]
            place += f".{key}"
    return place.lstrip(".")


def _fields_at(schema: type[BaseModel], location: Sequence[int | str]) -> list[str]:
    for key in location:
        if key in schema.model_fields:
            schema = _schema_in(schema.model_fields[str(key)].annotation) or schema
    return list(schema.model_fields)


def _schema_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_schema_in, getattr(annotation, "__args__", ()))), None)
