"""Listens, serves, and drains on SIGTERM."""

from __future__ import annotations

import asyncio
import ipaddress
import math
import signal
import socket
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import uvicorn

from ..errors import InvalidInput
from ..service.service import Service
from ..service.settings import Settings
from .application import create_api
from .logs import configure_logs


def run_service(settings: Settings, announce: Callable[[str], None]) -> None:
    """`announce` is told the service's address once it is ready."""
    configure_logs(settings.log_level)
    with ExitStack() as stack:
        listener, loopback = _listen(settings)
        stack.enter_context(listener)
        folder = settings.data_dir or stack.enter_context(tempfile.TemporaryDirectory("-hetplan"))
        asyncio.run(_serve(Service(settings, Path(folder)), listener, loopback, announce))


async def _serve(
    service: Service, listener: socket.socket, loopback: bool, announce: Callable[[str], None]
) -> None:
    config = uvicorn.Config(
        create_api(service, loopback),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        # Longer than clients and proxies keep a connection, so that they are the ones to close it.
        timeout_keep_alive=75,
        timeout_graceful_shutdown=math.ceil(service.settings.drain_timeout),
    )
    server = uvicorn.Server(config)

    def stop(*_: object) -> None:
        server.should_exit = True

    # Having drained, uvicorn raises the signal again, which must not cut short the rest.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    async with service.running():
        host, port = listener.getsockname()[:2]
        announce(f"http://{f'[{host}]' if ':' in host else host}:{port}")
        await server.serve([listener])


def _listen(settings: Settings) -> tuple[socket.socket, bool]:
    """The socket, and whether only this machine can reach it."""
    try:
        found = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        loopback = ipaddress.ip_address(address[0]).is_loopback
        if not (loopback or settings.token or settings.no_token):
            raise InvalidInput(
                f"other machines can reach {settings.host}, so set HETPLAN_TOKEN or --token; or "
                "pass --no-token if something else guards the port"
            )
        listener = socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as cause:
        reason = getattr(cause, "strerror", None) or cause
        raise InvalidInput(f"cannot listen on {settings.host}:{settings.port}: {reason}") from cause
    # Connections inherit this. Without it a small answer waits for the last one's acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener, loopback
