"""/backup."""

from __future__ import annotations

from contextlib import ExitStack, closing

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from ...service.messages.records import now
from ...service.store.archive import snapshot, zipped
from ...service.store.layout import DataDirectory
from ...service.threads import in_thread
from ..common import service_of
from ..openapi import BINARY

router = APIRouter(tags=["operation"])
_ZIP = "application/zip"


@router.get(
    "/backup", response_class=Response, responses={200: {"content": {_ZIP: {"schema": BINARY}}}}
)
async def backup(request: Request) -> Response:
    """All that is stored, as of one instant, for `hetplan restore`."""
    return _Backup(service_of(request).layout)


class _Backup(Response):
    """Holds the snapshot for just as long as it is being sent, however that ends."""

    def __init__(self, layout: DataDirectory) -> None:
        super().__init__()
        self._layout = layout

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        held = ExitStack()
        try:
            files = await in_thread(lambda: held.enter_context(snapshot(self._layout)))
            pieces = held.enter_context(closing(zipped(files)))
            name = f"hetplan-{now():%Y%m%dT%H%M%SZ}.zip"
            headers = {"Content-Disposition": f'attachment; filename="{name}"'}
            await StreamingResponse(pieces, 200, headers, _ZIP)(scope, receive, send)
        finally:
            await in_thread(held.close)
