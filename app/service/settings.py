"""The operator's settings. Each is a flag of `hetplan serve` and a `HETPLAN_*` variable."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from .. import ModelLimits


def _setting(panel: str, name: str, text: str, **rules: Any) -> Any:
    variable = "HETPLAN_" + name.upper().replace("-", "_")
    return typer.Option(f"--{name}", help=text, envvar=variable, rich_help_panel=panel, **rules)


def _count(name: str, text: str, least: int = 1) -> Any:
    return _setting("Limits", name, text, min=least, metavar="N")


def _seconds(name: str, text: str) -> Any:
    return _setting("Limits", name, text, min=0.01, max=1e9, metavar="SECONDS")


@dataclass(frozen=True)
class Settings:
    host: Annotated[str, _setting("Service", "host", "The address to listen on.")] = "127.0.0.1"
    port: Annotated[
        int, _setting("Service", "port", "The port; 0 takes any free one.", min=0, max=65535)
    ] = 8000
    data_dir: Annotated[
        Path | None,
        _setting("Service", "data-dir", "Where models and plans persist. Default: nothing does."),
    ] = None
    system: Annotated[
        list[str] | None,
        _setting(
            "Service",
            "system",
            "Also offer this system, which may have real drivers. The first is the default.",
            metavar="NAME|FILE",
        ),
    ] = None
    example: Annotated[
        bool, _setting("Service", "example", "Start with the plans `example` and `chip-example`.")
    ] = False
    log_level: Annotated[
        str, _setting("Service", "log-level", "debug, info, warning or error.", metavar="LEVEL")
    ] = "info"

    token: Annotated[
        str | None, _setting("Access", "token", "The bearer token that clients must send.")
    ] = None
    no_token: Annotated[
        bool, _setting("Access", "no-token", "Listen beyond loopback without a token.")
    ] = False
    allow_host: Annotated[
        list[str] | None,
        _setting("Access", "allow-host", "Another name that the service goes by.", metavar="NAME"),
    ] = None

    planners: Annotated[int, _count("planners", "Worker processes that load and plan.")] = 3
    runners: Annotated[int, _count("runners", "Worker processes that run plans.")] = 2
    worker_memory_bytes: Annotated[
        int | None,
        _count("worker-memory-bytes", "For each worker. Default: half of the machine's.", 1 << 28),
    ] = None
    plan_timeout: Annotated[float, _seconds("plan-timeout", "To load or plan.")] = 300
    job_timeout: Annotated[float, _seconds("job-timeout", "For a job.")] = 3600
    run_timeout: Annotated[float, _seconds("run-timeout", "To prepare and run.")] = 120
    queue_timeout: Annotated[float, _seconds("queue-timeout", "To wait for a worker.")] = 120
    body_timeout: Annotated[float, _seconds("body-timeout", "Between parts of a body.")] = 60
    drain_timeout: Annotated[float, _seconds("drain-timeout", "To finish after SIGTERM.")] = 30
    idle_timeout: Annotated[
        float, _seconds("idle-timeout", "Until an unused prepared plan, execution or session ends.")
    ] = 900
    job_retention: Annotated[
        float, _seconds("job-retention", "How long a job is kept once it has ended.")
    ] = 86400
    max_queue: Annotated[int, _count("max-queue", "Requests that wait for a worker.", 0)] = 256
    max_jobs: Annotated[int, _count("max-jobs", "Jobs that have not ended.")] = 64
    max_executions: Annotated[
        int, _count("max-executions", "Open executions; and open sessions.")
    ] = 256
    max_prepared: Annotated[int, _count("max-prepared", "Prepared plans in each runner.")] = 8
    max_body_bytes: Annotated[
        int, _count("max-body-bytes", "A request's body, also once decompressed.")
    ] = 8 << 30
    max_operations: Annotated[int, _count("max-operations", "Operations in a model.")] = (
        ModelLimits().max_operations
    )
    max_nesting: Annotated[int, _count("max-nesting", "Bodies within bodies.", 0)] = (
        ModelLimits().max_nesting
    )
    max_tensor_bytes: Annotated[int, _count("max-tensor-bytes", "What one shape may imply.")] = (
        1 << 40
    )
    max_folded_bytes: Annotated[
        int, _count("max-folded-bytes", "What constant folding may compute.", 0)
    ] = ModelLimits().max_folded_bytes
