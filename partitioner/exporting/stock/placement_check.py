"""Opens a deployable file as an application will, and compares the assignment with the plan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from partitioner.errors import InvalidInput
from partitioner.exporting.stock.layout import Layout
from partitioner.exporting.stock.provider import StockProvider
from partitioner.exporting.stock.sessions import assignment, original_name
from partitioner.graph.rewriting import nested_operations

_MOST_NAMED = 3


def check_placement(layout: Layout, path: Path) -> tuple[bool, list[str]]:
    """Whether it could be checked, and what was not. Raises DeviceFailed unless the file opens."""
    if vendor := next((op for op in nested_operations(layout.graph) if op.vendor), None):
        return False, [f"The file was not checked: it opens only with a kernel for {vendor.type}"]
    if absent := next((each.absent for each in layout.session_providers if each.absent), None):
        present = {name: StockProvider() if p.absent else p for name, p in layout.providers.items()}
        rest = replace(layout, providers=present)
        assignment(path, rest.session_providers, rest.session_options)
        return False, [f"The placement was not checked, since {absent}"]
    # Optimised is how an application opens it. Unoptimised, nearly every node keeps its name.
    _assigned(layout, path, optimise=True)
    found = _assigned(layout, path, optimise=False)
    used = set(found.values())
    unseen = [
        name
        for name, device in layout.placement.items()
        if name not in found and used - {layout.providers[device].name}
    ]
    note = f"Not checked, since ONNX Runtime removes or renames them: {some_of(unseen)}"
    return True, [note] if unseen else []


def some_of(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
    return ", ".join(map(repr, names[:_MOST_NAMED])) + more


def _assigned(layout: Layout, path: Path, *, optimise: bool) -> Mapping[str, str]:
    """Each node's provider. Raises InvalidInput if any is not the plan's."""
    nodes = assignment(path, layout.session_providers, layout.session_options, optimise=optimise)
    found = {original_name(node, layout.placement): provider for node, provider in nodes}
    wanted = {name: layout.providers[device].name for name, device in layout.placement.items()}
    if strays := [name for name in wanted if found.get(name, wanted[name]) != wanted[name]]:
        alike = [name for name in strays if found[name] == found[strays[0]]]
        remedy = "Pin them there, or try a newer ONNX Runtime"
        if not layout.is_annotated:
            remedy = "QNN allows no layer annotations, so plan without the other providers"
        raise InvalidInput(
            "this placement cannot be forced, so the file was not written: ONNX Runtime gives "
            f"{some_of(alike)} to {found[strays[0]]} instead. {remedy}, or export a bundle"
        )
    return found
