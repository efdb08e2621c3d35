"""Every error that hetplan raises on purpose. `code` is the name that the service reports."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import ClassVar

# What pyproject.toml's extras bring. hetplan is on no package index, so a message names these.
EXTRAS = {
    "openvino": ("openvino>=2026.5", "openvino-telemetry>=2026.5"),
    "cluster": ("distributed>=2025.4",),
    "llm": ("huggingface-hub>=0.34", "jinja2>=3.1.6", "tokenizers>=0.21.1"),
    "images": ("pillow>=11",),
    "tflite": ("ai-edge-litert>=2.1.6",),
    "ethos-u": ("ai-edge-litert>=2.1.6", "ethos-u-vela>=5.2,<5.3"),
    "qnn": ("onnxruntime-qnn>=2.7",),
}


class HetplanError(Exception):
    """The root of the tree. A message says what is wrong, where, and what to do."""

    code: ClassVar[str] = "internal"

    def __init__(self, *args: object, **details: object) -> None:
        """`details` let a program put it right, as `missing_files` does. They must be JSON."""
        super().__init__(*args)
        self.details = details


class UserError(HetplanError):
    """The caller can put this right by changing what they passed."""

    code = "invalid_input"


class InvalidModel(UserError):
    code = "invalid_model"


class InvalidSystem(UserError):
    code = "invalid_system"


class InvalidInput(UserError):
    """A tensor, an option or a file other than a model or a system is wrong."""

    code = "invalid_input"


class NoPlan(UserError):
    code = "no_plan"


class NotRunnable(UserError):
    """The model can be planned, but lacks the weights or kernels to run."""

    code = "not_runnable"


class BadState(UserError):
    """A controller was asked for something that its state does not allow."""

    code = "bad_state"


class NotFound(UserError):
    code = "not_found"


class TooLarge(UserError):
    code = "too_large"


class DeviceFailed(HetplanError):
    code = "device_failed"


class OutOfMemory(HetplanError):
    code = "out_of_memory"


class BrokenPlan(HetplanError):
    """The verifier rejected a plan."""

    code = "broken_plan"


def describe(error: BaseException) -> str:
    """Drivers raise all kinds of error, and some say nothing without their type."""
    return str(error) if isinstance(error, HetplanError) else f"{type(error).__name__}: {error}"


def install_hint(extra: str) -> str:
    """The command that adds an extra, in any folder and shell, however hetplan was installed."""
    return "pip install " + " ".join(f'"{requirement}"' for requirement in EXTRAS[extra])


def suggest(name: str, known: Iterable[str]) -> str:
    """The tail of a message about an unknown name: the nearest known one, or the choices."""
    choices = list(known)
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(name.lower()[:200], list(by_lower_case)[:5000], n=1)
    if nearest:
        return f"; did you mean {by_lower_case[nearest[0]]!r}?"
    if 0 < len(choices) <= 12:
        return f"; choose from {', '.join(map(repr, choices))}"
    return ""
