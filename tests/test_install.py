"""The wheel works away from the checkout, even beside a user's own `app` package."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tomllib
import zipfile

import pytest

from partitioner.errors import EXTRAS, install_hint
from tests.support import ROOT

PACKAGES = {"app": "hetplan", "devices": "devices", "partitioner": "partitioner"}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    for folder in PACKAGES:
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, source)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", "dist"]
    subprocess.run(build, cwd=source, check=True, capture_output=True)
    return next(source.glob("dist/*.whl"))


def test_the_wheel_holds_every_file_and_no_package_named_app(wheel):
    expected = {
        f"{installed}/{path.relative_to(ROOT / folder).as_posix()}"
        for folder, installed in PACKAGES.items()
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


def test_the_command_runs_in_a_folder_with_its_own_app_package(wheel, tmp_path):
    site, project = tmp_path / "site", tmp_path / "project"
    install = ["install", "--no-deps", "--no-index", "--no-compile", "--target", site, wheel]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
    (project / "app").mkdir(parents=True)
    (project / "app/__init__.py").write_text("raise SystemExit('the wrong app was imported')")
    shutil.copy(ROOT / "examples/tiny.json", project)

    def output(*command):
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(project), str(site)])}
        return subprocess.check_output([sys.executable, *command], cwd=project, env=environment)

    assert str(site) in output("-c", "import hetplan; print(hetplan.__file__)").decode()
    report = json.loads(output(site / "bin/hetplan", "run", "tiny.json", "--json"))
    assert len({step["device"] for step in report["steps"]}) > 1


def test_a_message_names_exactly_the_packages_of_each_extra():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]

    def packages(extra):
        for requirement in extras[extra]:
            if requirement.startswith("hetplan["):
                yield from packages(requirement.removeprefix("hetplan[").removesuffix("]"))
            else:
                yield requirement

    assert set(EXTRAS) == set(extras) - {"test", "dev"}
    for extra in EXTRAS:
        assert shlex.split(install_hint(extra)) == ["pip", "install", *packages(extra)]
