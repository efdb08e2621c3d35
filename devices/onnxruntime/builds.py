"""Finds builds of ONNX Runtime that were installed over each other."""

from __future__ import annotations

from functools import cache
from importlib.metadata import distributions

_PLAIN = "onnxruntime"


@cache
def build_clash() -> str | None:
    """They all unpack into one folder, so the last one installed takes the others' providers."""
    builds = {
        name: each.version
        for each in distributions()
        if (name := each.name or "").lower().startswith(_PLAIN)
        and "\nonnxruntime/__init__.py," in f"\n{each.read_text('RECORD')}"
    }
    if len(builds) < 2:
        return None
    wanted = min(name for name in builds if name != _PLAIN)
    listed = " and ".join(f"{name} {version}" for name, version in sorted(builds.items()))
    return (
        f"{listed} are installed over each other, and only the later one's providers work. To keep "
        f"{wanted}, run: pip uninstall -y {' '.join(sorted(builds))} && "
        f"pip install {wanted}=={builds[wanted]}"
    )
