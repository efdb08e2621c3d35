import pytest

from app.api import server
from tests.support import hetplan


@pytest.fixture
def started(monkeypatch):
    """The settings that `serve` starts with."""
    settings = []
    monkeypatch.setattr(server, "run_service", lambda given, _: settings.append(given))
    return settings


def service_links(name, protocol, address):
    """What Kubernetes puts in a pod's environment for a Service on port 80."""
    url, port = f"{protocol}://{address}:80", f"PORT_80_{protocol.upper()}"
    links = {"SERVICE_HOST": address, "SERVICE_PORT": "80", "SERVICE_PORT_HTTP": "80", "PORT": url}
    links |= {port: url, f"{port}_PROTO": protocol, f"{port}_PORT": "80", f"{port}_ADDR": address}
    return {f"{name}_{key}": value for key, value in links.items()}


@pytest.mark.parametrize("name", ["HETPLAN", "HETPLAN_ALLOW", "HETPLAN_DATA"])
@pytest.mark.parametrize(
    ("protocol", "address"), [("tcp", "127.0.0.2"), ("udp", "127.0.0.2"), ("sctp", "[::1]")]
)
def test_service_links_are_not_settings(monkeypatch, started, name, protocol, address):
    assert hetplan("serve").status == 0
    for variable, value in service_links(name, protocol, address).items():
        monkeypatch.setenv(variable, value)
    assert hetplan("serve").status == 0
    assert started[1] == started[0]


def test_the_port_is_still_a_variable(monkeypatch, started):
    monkeypatch.setenv("HETPLAN_PORT", "8123")
    assert hetplan("serve").status == 0
    assert started[0].port == 8123
    monkeypatch.setenv("HETPLAN_PORT", "eighty")
    assert hetplan("serve").status == 2
