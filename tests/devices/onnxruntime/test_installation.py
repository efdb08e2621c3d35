"""Finding plug-in providers, and builds of ONNX Runtime that were installed over each other."""

import json
import sys

import pytest

from devices import load_system
from devices.onnxruntime.builds import build_clash
from devices.onnxruntime.plugins import installed_plugins
from partitioner.errors import InvalidSystem
from tests.support import hetplan, system_of


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder of installed packages."""
    monkeypatch.syspath_prepend(tmp_path)
    for known in (installed_plugins, build_clash):
        known.cache_clear()
    yield tmp_path
    for known in (installed_plugins, build_clash):
        known.cache_clear()
    sys.modules.pop("onnxruntime_ep_acme", None)


def with_provider(**options):
    return system_of({"name": "ep", "driver": "onnxruntime", "options": options})


def test_a_package_is_found_by_its_name_beside_a_broken_one(site):
    (site / "onnxruntime_ep_a_broken_one.py").write_text("raise OSError")
    (site / "onnxruntime_ep_acme.py").write_text(
        "def get_ep_names(): return ['AcmeExecutionProvider']\n"
        "def get_library_path(): return __file__\n"
    )
    assert installed_plugins()["AcmeExecutionProvider"] == str(site / "onnxruntime_ep_acme.py")
    with pytest.raises(InvalidSystem, match=r"onnxruntime_ep_acme\.py cannot be loaded"):
        with_provider(provider="acme")


def test_a_library_that_is_not_there_is_named(tmp_path):
    with pytest.raises(InvalidSystem, match=r"there is no file .*acme\.so\. To plan"):
        with_provider(provider="Acme", library=str(tmp_path / "acme.so"))


def install(site, name, file):
    folder = site / f"{name.replace('-', '_')}-9.1.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text(f"Name: {name}\nVersion: 9.1\n")
    (folder / "RECORD").write_text(f"{file},,\n")


def test_a_plug_in_is_no_clash(site):
    install(site, "onnxruntime-ep-acme", "onnxruntime_ep_acme/__init__.py")
    assert build_clash() is None


def test_a_clash_is_reported_with_its_remedy(site):
    install(site, "onnxruntime-gpu", "onnxruntime/__init__.py")
    remedy = "pip uninstall -y onnxruntime onnxruntime-gpu && pip install onnxruntime-gpu==9.1"
    assert remedy in hetplan("devices").out
    assert remedy in json.loads(hetplan("devices", "--json").out)["drivers"][0]["warning"]
    with pytest.raises(InvalidSystem, match=remedy):
        with_provider(provider="Rknpu")


def test_without_the_extra_a_snapdragon_says_what_to_install(monkeypatch):
    monkeypatch.setattr("devices.registry.find_spec", lambda _: None)
    with pytest.raises(InvalidSystem, match='pip install "onnxruntime-qnn>='):
        load_system("snapdragon-8-gen-3")
