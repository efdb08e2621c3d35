"""Every error that hetplan raises on purpose."""

from partitioner.errors import (
    BadState,
    BrokenPlan,
    DeviceFailed,
    HetplanError,
    InvalidInput,
    InvalidModel,
    InvalidSystem,
    NoPlan,
    NotFound,
    NotRunnable,
    OutOfMemory,
    TooLarge,
    UserError,
)

__all__ = [
    "BadState",
    "BrokenPlan",
    "DeviceFailed",
    "HetplanError",
    "InvalidInput",
    "InvalidModel",
    "InvalidSystem",
    "NoPlan",
    "NotFound",
    "NotRunnable",
    "OutOfMemory",
    "TooLarge",
    "UserError",
]
