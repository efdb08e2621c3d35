import pytest

from tests.app.service.serving import Server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Started as `make run` starts it, among packages that it must not import."""
    folder = tmp_path_factory.mktemp("server")
    for package in ("app", "numpy", "path/app"):
        (folder / package).mkdir(parents=True)
        (folder / package / "__init__.py").write_text("raise SystemExit('the wrong package')")
    env = {"PYTHONPATH": str(folder / "path")}
    flags = ["--example", "--planners", 2, "--runners", 1]
    with Server(folder, *flags, cwd=folder, env=env) as started:
        yield started


@pytest.fixture(scope="session")
def tiny(server):
    return server.plan()
