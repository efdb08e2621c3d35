"""`hetplan serve`."""

from __future__ import annotations

import os

from ...errors import InvalidInput
from ...service.settings import Settings
from ..terminal import say


def serve(settings: Settings) -> None:
    """Serve the HTTP API and the web page."""
    require_posix()
    # Imported here, so that no other command waits for the web framework.
    from ...api.server import run_service
    from ...service.examples import CHIP_EXAMPLE

    def announce(address: str) -> None:
        say(f"hetplan is serving at {address} (API documentation: {address}/docs)", "bold")
        if settings.example:
            say("The page there opens on an example.")
            if command := CHIP_EXAMPLE.install:
                say(f"For one on a real chip, {CHIP_EXAMPLE.system}, run: {command}")
        if settings.data_dir is None:
            say("Models and plans last until it stops; pass --data-dir to keep them.", "dim")

    run_service(settings, announce)


def require_posix() -> None:
    if os.name != "posix":
        raise InvalidInput("the service needs Linux or macOS; on Windows, use WSL or Docker")
