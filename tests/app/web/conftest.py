import os
import shutil

import pytest

from tests.app.service.serving import Server
from tests.app.web.cases import TOKEN

_NAMES = ("chromium", "chromium-browser", "google-chrome")
# Otherwise Chromium calls its maker as it starts.
_OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
]
# Only so that a broken test ends: a busy machine is slow.
_PATIENCE_MS = 60_000


# Not for the session: Playwright keeps an event loop running, and other tests start their own.
@pytest.fixture(scope="module")
def browser():
    chosen = os.environ.get("HETPLAN_BROWSER")
    path = next(filter(None, map(shutil.which, [chosen] if chosen else _NAMES)), None)
    if path is None:
        stop = pytest.fail if os.environ.get("HETPLAN_REQUIRE_BROWSER") == "1" else pytest.skip
        stop("the page's tests need Chromium: put it on PATH, or set HETPLAN_BROWSER")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_OFFLINE)


@pytest.fixture
def page(browser):
    """The test fails on any script error or breach of the security policy."""
    context = browser.new_context(viewport={"width": 1360, "height": 800})
    context.set_default_timeout(_PATIENCE_MS)
    page, faults = context.new_page(), []

    def note(message):
        # The browser logs the service's refusals too, which tests provoke.
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    page.on("console", note)
    page.on("pageerror", lambda error: faults.append(error.stack))
    yield page
    context.close()
    assert not faults


@pytest.fixture(scope="module")
def server(browser, tmp_path_factory):
    flags = "--planners", 1, "--runners", 1
    with Server(tmp_path_factory.mktemp("page"), *flags, env={"HETPLAN_TOKEN": TOKEN}) as started:
        started.http.headers["Authorization"] = f"Bearer {TOKEN}"
        yield started


@pytest.fixture
def visit(page, server):
    """Opens the start page or a plan, as someone who has given the token."""
    page.add_init_script(f"sessionStorage.setItem('hetplanToken', '{TOKEN}')")
    return lambda plan=None: page.goto(f"{server.url}/#/{f'plans/{plan}' if plan else ''}")
