"""Options for a command that takes several models. `MODEL:` before a value addresses one."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_type_hints

from partitioner.graph.rewriting import nested_graphs

from ... import Graph
from ...errors import InvalidInput
from .planning_options import PlanFlags

T = TypeVar("T")
_READERS: dict[str, Callable[[str], object]] = {
    "signature": str,
    "context": int,
    "pool_limit": int,
    "deadline_us": float,
    "costs": Path,
}


_HINTS = get_type_hints(PlanFlags, include_extras=True)


def _repeatable(name: str) -> Any:
    """A flag of `PlanFlags`, as text that may be given once for each model."""
    return Annotated[list[str] | None, *_HINTS[name].__metadata__]


# As `PlanFlags`, but each of those that has one value may be given for each model.
AddressedFlags: Any = dataclasses.make_dataclass(
    "AddressedFlags",
    [(name, _repeatable(name), None) for name in _READERS],
    bases=(PlanFlags,),
    frozen=True,
)


def flags_by_model(flags: PlanFlags, paths: Sequence[Path]) -> list[PlanFlags]:
    """From `AddressedFlags`. What names a part of a model is left for `with_names_split`."""
    shared = {field.name: getattr(flags, field.name) for field in dataclasses.fields(PlanFlags)}
    own: dict[str, Any] = {
        name: values_by_model(shared[name], paths, "--" + name.replace("_", "-"), read)
        for name, read in _READERS.items()
    }
    return [
        PlanFlags(**shared | {name: values[index] for name, values in own.items()})
        for index in range(len(paths))
    ]


def values_by_model(
    items: Sequence[str] | None, paths: Sequence[Path], flag: str, read: Callable[[str], T]
) -> list[T | None]:
    """From `VALUE` for all, and `MODEL:VALUE` or `MODEL=VALUE` for one."""
    shared: T | None = None
    addressed: dict[int, T] = {}
    for item in items or ():
        models, text = _addressees(item, paths, ":=")
        try:
            value = read(text)
        except ValueError:
            kind = "whole number" if read is int else "number"
            several = f", or one after a model's name, as in {paths[0].stem}:2" * (len(paths) > 1)
            raise InvalidInput(f"{flag} takes a {kind}{several}, not {item!r}") from None
        addressed |= dict.fromkeys(models, value)
        shared = shared if models else value
    return [addressed.get(index, shared) for index in range(len(paths))]


def with_names_split(
    flags: Sequence[PlanFlags], paths: Sequence[Path], graphs: Sequence[Graph]
) -> list[PlanFlags]:
    """Each model gets what is addressed to it, and otherwise what names a part of it."""
    within = [list(nested_graphs(graph)) for graph in graphs]
    known: dict[str, Sequence[Collection[str]]] = {
        "shape": [{*graph.inputs, *graph.overridable} for graph in graphs],
        "hint": [{name for graph in each for name in graph.operands} for each in within],
        "pin": [{name for graph in each for name in graph.by_name} for each in within],
        "state": [{*graph.inputs, "none"} for graph in graphs],
    }
    split: dict[str, Any] = {
        flag: _split(getattr(flags[0], flag) or (), paths, names, flag)
        for flag, names in known.items()
    }
    return [
        replace(each, **{flag: items[index] for flag, items in split.items()})
        for index, each in enumerate(flags)
    ]


def _split(
    items: Sequence[str], paths: Sequence[Path], known: Sequence[Collection[str]], flag: str
) -> list[list[str]]:
    def name_in(item: str) -> str:
        return item.rpartition("=")[0] or item

    shared: list[list[str]] = [[] for _ in paths]
    addressed: list[list[str]] = [[] for _ in paths]
    for item in items:
        takers = [index for index, names in enumerate(known) if name_in(item) in names]
        # A tensor's own name may hold a colon, and that reading comes first.
        models, rest = ([], item) if takers else _addressees(item, paths, ":")
        if not takers and not models and len(paths) > 1:
            raise InvalidInput(f"--{flag}: none of the models has anything named {name_in(item)!r}")
        for index in models:
            addressed[index].append(rest)
        for index in () if models else takers or [0]:
            shared[index].append(item)
    return [
        [*(item for item in common if name_in(item) not in map(name_in, own)), *own]
        for common, own in zip(shared, addressed, strict=True)
    ]


def _addressees(item: str, paths: Sequence[Path], separators: str) -> tuple[list[int], str]:
    """The models that it names, by file or else by place from 1, and the rest of it."""
    by_file = [(i, str(form)) for i, p in enumerate(paths) for form in (p, p.name, p.stem)]
    for labels in (by_file, [(index, str(index + 1)) for index in range(len(paths))]):
        named = [
            (i, label) for i, label in labels for s in separators if item.startswith(label + s)
        ]
        if named:
            longest = max((label for _, label in named), key=len)
            models = dict.fromkeys(index for index, label in named if label == longest)
            return list(models), item[len(longest) + 1 :]
    return [], item
