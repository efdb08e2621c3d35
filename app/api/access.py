"""Who may call: the bearer token, and the checks that keep other sites' pages out."""

from __future__ import annotations

import hmac
import ipaddress
import socket
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from ..service.service_errors import Forbidden, Unauthorized
from ..service.settings import Settings


def check_token(token: str | None, headers: Headers) -> None:
    if not token:
        return
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        raise Unauthorized("this service needs the header `Authorization: Bearer TOKEN`")
    if not hmac.compare_digest(given.strip().encode("latin-1"), token.encode()):
        raise Unauthorized("the bearer token is wrong")


class SiteCheck:
    """A page can reach a loopback port directly, or under a name of its own that it rebinds."""

    def __init__(self, settings: Settings, loopback: bool) -> None:
        self._loopback = loopback
        # Under whatever name it comes, such a page does not have the token.
        self._any_host = bool(settings.token) and not loopback
        self._proxies = {_hostname(f"//{name}") for name in settings.allow_host or ()} - {""}
        self._names = {"localhost", settings.host.lower(), *self._proxies}
        if not loopback:
            self._names.add(socket.gethostname().lower())

    def check(self, headers: Headers) -> None:
        host, origin = headers.get("host"), headers.get("origin")
        if host is not None and not (self._any_host or self._is_ours(_hostname(f"//{host}"))):
            raise Forbidden(
                f"this service does not go by the name {host!r:.100}; its operator can add one "
                "with --allow-host"
            )
        if origin is not None:
            is_own = origin.partition("://")[2].lower() == str(host).lower()
            if not is_own and _hostname(origin) not in self._proxies:
                raise Forbidden(f"pages from {origin!r:.100} may not use this service")
        # Images and scripts are fetched without an Origin. Following a link here is fine.
        elif headers.get("sec-fetch-site") in ("cross-site", "same-site") and (
            headers.get("sec-fetch-mode") != "navigate"
        ):
            raise Forbidden("pages from other sites may not use this service")

    def _is_ours(self, name: str) -> bool:
        if name in self._names:
            return True
        try:
            return ipaddress.ip_address(name).is_loopback or not self._loopback
        except ValueError:
            return False


def _hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
